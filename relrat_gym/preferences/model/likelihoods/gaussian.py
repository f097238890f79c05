"""The likelihood of a continuous action.

With the utility u(a) = −‖a − a*‖² / 2, the choice model P(a) ∝ exp(β · u(a)) is a normal distribution with
the optimal action a* as its mean and β as its precision.
"""

import numpy as np


def sample_actions(
    optimal_actions: np.ndarray, rationalities: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return one action from each rater for each row of `optimal_actions`, shape (batch_size, ...).

    `rationalities` has shape (n_raters,), and the result (batch_size, n_raters, ...).
    """
    action_shape = optimal_actions.shape[1:]
    noise = rng.standard_normal((len(optimal_actions), len(rationalities), *action_shape))
    inverse_stds = np.sqrt(rationalities).reshape(-1, *[1] * len(action_shape))
    return optimal_actions[:, None] + noise / inverse_stds


def compute_log_likelihood(
    counts: np.ndarray, sums_of_squares: np.ndarray, rationalities: np.ndarray, prediction_variance: float
) -> np.ndarray:
    """Return the log-likelihood of a rater's residuals, up to a constant. The arguments broadcast.

    Args:
        counts: The number of scalar residuals.
        sums_of_squares: Their sum of squares.
        rationalities: The rater's precision β.
        prediction_variance: The error variance of the predicted optimal action.
    """
    variances = 1 / rationalities + prediction_variance
    return -0.5 * (counts * np.log(variances) + sums_of_squares / variances)
