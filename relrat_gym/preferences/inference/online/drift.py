"""Tracking rationalities that change over time, with a hidden Markov model.

Each rater's β follows a random walk with rare jumps on a grid. A Gaussian random walk could either follow a
sudden change or stay steady without one, but not both. Between refits, a forward filter updates β after each
answer. A refit divides each rater's answers into periods of constant β, and smooths over the periods.
"""

from typing import Any, NamedTuple

import numpy as np

from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.inference.online.adf import compute_log_likelihoods
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.config import DriftConfig
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.inference.rationality_posterior import compute_interquartile_means
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, RATER_COLUMN, TAKEN_COLUMN, encode_choice
from relrat_gym.preferences.model.attenuation import attenuate_rationality, compute_softmax_coefficient

# The hidden states: β from −12 to 12, evenly spaced in asinh 2β. The saved "odds" have a column for each.
ASINH_BETA_GRID = 0.15 * np.arange(-26, 27)
BETA_GRID = np.sinh(ASINH_BETA_GRID) / 2


class MarkovChain(NamedTuple):
    """A Markov chain on `BETA_GRID`.

    Attributes:
        initial_probabilities: Shape (n_grid_points,).
        transition_matrix: The probability of each (current, next) pair of grid points.
    """

    initial_probabilities: np.ndarray
    transition_matrix: np.ndarray

    @classmethod
    def from_config(cls, config: DriftConfig) -> "MarkovChain":
        """Return the chain that `config` describes, with one transition per answer."""
        jump_probabilities = _discretize_normal(config.jump_mean, config.jump_std)
        typical_probabilities = _discretize_normal(config.typical_mean, config.typical_std)
        initial_probabilities = (
            config.typical_fraction * typical_probabilities
            + (1 - config.typical_fraction) * jump_probabilities
        )
        adjacency = np.eye(len(BETA_GRID), k=1) + np.eye(len(BETA_GRID), k=-1)
        transition_matrix = config.step_probability * adjacency + config.jump_probability * jump_probabilities
        transition_matrix += np.diag(1 - transition_matrix.sum(axis=1))
        return cls(initial_probabilities, transition_matrix)


class DriftingLearner(OnlineLearner):
    """Updates a rater's β with each answer, and in a refit weights each past answer by the β of its period.

    The unit is the raters' mean β over all periods, so that a fall in one β does not raise the others.

    Attributes:
        scaled_grid: `BETA_GRID` in the unit of the effective rationalities.
        grid_probabilities: The posterior of each rater's current β, shape (n_raters, n_grid_points).
        rationality_history: The effective β of each answer in the log.
    """

    requires_sequential_updates = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Pass `args` and `kwargs` to `OnlineLearner`. Raises `ValueError` if they fix the rationalities."""
        super().__init__(*args, **kwargs)
        if not self.estimates_rationalities:
            raise ValueError("drift can be tracked only with rationality='estimated'")
        self._chain = MarkovChain.from_config(self.config.drift)
        self.scaled_grid = BETA_GRID / (self._chain.initial_probabilities @ BETA_GRID)
        self.grid_probabilities = np.tile(self._chain.initial_probabilities, (self.n_raters, 1))
        self.rationality_history = DynamicArray((), float)
        self._current_estimates: np.ndarray | None = np.ones(self.n_raters)  # None when stale

    @property
    def rationalities(self) -> np.ndarray:
        """The interquartile mean of each rater's current β, shape (n_raters,)."""
        return self._get_current_estimates() / self.rationality_unit

    @property
    def _mean_rationality(self) -> float:
        """Always 1, since the unit is the mean over all periods."""
        return 1.0

    @property
    def answer_rationalities(self) -> np.ndarray:
        """The effective β at the time of each answer in the log, shape (n_answers,)."""
        return self.rationality_history.rows

    def compute_quantiles(self, levels: tuple[float, ...]) -> np.ndarray:
        """Return the quantiles of each current β at `levels`, interpolated within the grid's bins."""
        grid = self.scaled_grid
        bin_edges = np.r_[grid[0], (grid[1:] + grid[:-1]) / 2, grid[-1]]
        cdfs = [np.r_[0, probabilities.cumsum()] for probabilities in self.grid_probabilities]
        return np.array([np.interp(levels, cdf, bin_edges) for cdf in cdfs])

    def observe(self, state_index: int, taken: int, advice: np.ndarray) -> None:
        """Update the β of each rater who gave `advice`, and then call `OnlineLearner.observe`."""
        model = self.utilities
        means, variances = model.predict_moments(
            model.columns.rows[state_index], model.values.rows[state_index], state_index
        )
        attenuation = attenuate_rationality(1.0, variances.sum(), compute_softmax_coefficient(self.n_options))
        predicted_utilities = attenuation * means[None]
        for rater in np.flatnonzero(advice != NO_ADVICE).tolist():
            chosen = encode_choice(advice[rater], taken, self.n_options)
            answer = np.array([[state_index, rater, chosen, taken]], np.int32)
            (log_likelihood,) = compute_log_likelihoods(
                predicted_utilities, answer, self.rater_model.response_biases, BETA_GRID
            )
            self._apply_forward_step(rater, log_likelihood)
        super().observe(state_index, taken, advice)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays of `OnlineLearner.get_state`, and those of the hidden Markov model."""
        return {
            **super().get_state(),
            "grid": self.scaled_grid,
            "odds": self.grid_probabilities,
            "current_estimates": self._get_current_estimates(),
            "history": self.rationality_history.rows,
        }

    def set_state(self, state: SavedState) -> None:
        """Load `state`, which `get_state` returned, into a new learner with the same states."""
        super().set_state(state)
        self.scaled_grid = state.get_array("grid", self.scaled_grid.shape, finite=True)
        self.grid_probabilities = state.get_array("odds", self.grid_probabilities.shape, finite=True)
        self._current_estimates = state.get_array("current_estimates", (self.n_raters,), finite=True)
        self.rationality_history.extend(state.get_array("history", (len(self.answers),), finite=True))

    def _get_current_estimates(self) -> np.ndarray:
        """Return `rationalities` in the unit of the effective rationalities."""
        if self._current_estimates is None:
            cdfs = self.grid_probabilities.cumsum(axis=1)
            self._current_estimates = compute_interquartile_means(cdfs, self.scaled_grid)
        return self._current_estimates

    def _apply_forward_step(self, rater: int, log_likelihood: np.ndarray) -> None:
        """Filter the β of `rater` with one answer's `log_likelihood` on the grid, and record the result."""
        rater_model = self.rater_model
        predicted = self.grid_probabilities[rater] @ self._chain.transition_matrix
        joint = predicted * np.exp(log_likelihood - log_likelihood.max())
        self.grid_probabilities[rater] = joint / joint.sum()
        self._current_estimates = None
        rater_model.effective_rationalities[rater] = self.grid_probabilities[rater] @ self.scaled_grid
        self.rationality_history.append(rater_model.effective_rationalities[rater])

    def _fit_utilities(self, advice_counts: AdviceCounts, n_steps: int) -> None:
        """Smooth each β over its periods, and take `n_steps` Newton steps on the utilities.

        `advice_counts` merges answers from different periods, so the log is counted again.
        """
        answers = self.answers.rows
        periods, period_offsets = assign_periods(
            answers[:, RATER_COLUMN], self.n_raters, self.config.drift.period_length
        )
        self._set_smoothed_rationalities(self._smooth_periods(periods, period_offsets), periods)
        period_counts = AdviceCounts.from_answers(
            answers, periods * self.n_options + answers[:, TAKEN_COLUMN]
        )
        rationalities = self.rationality_history.rows[period_counts.first_indices]
        self.rater_model.fit_utilities(self.utilities, period_counts, rationalities, n_steps)

    def _smooth_periods(self, periods: np.ndarray, period_offsets: np.ndarray) -> list[np.ndarray]:
        """Return each rater's posteriors, shape (n_rater_periods, n_grid_points).

        `periods` and `period_offsets` are the results of `assign_periods` for the log.
        """
        answer_log_likelihoods = compute_log_likelihoods(
            self.held_out_utilities.rows, self.answers.rows, self.rater_model.response_biases, BETA_GRID
        )
        log_likelihoods = np.zeros((period_offsets[-1], len(BETA_GRID)))
        np.add.at(log_likelihoods, periods, answer_log_likelihoods)
        period_chain = MarkovChain(
            self._chain.initial_probabilities,
            np.linalg.matrix_power(self._chain.transition_matrix, self.config.drift.period_length),
        )
        return [
            run_forward_backward(rater_log_likelihoods, period_chain)
            for rater_log_likelihoods in np.split(log_likelihoods, period_offsets[1:-1])
        ]

    def _set_smoothed_rationalities(self, posteriors: list[np.ndarray], periods: np.ndarray) -> None:
        """Set the unit, and the mean, current and past β, from `posteriors` and each answer's `periods`."""
        rater_model = self.rater_model
        raters = self.answers.rows[:, RATER_COLUMN]
        mean_rationalities = np.array([(posterior @ BETA_GRID).mean() for posterior in posteriors])
        has_answers = np.bincount(raters, minlength=self.n_raters) > 0
        unit = compute_rationality_unit(mean_rationalities[has_answers])
        self.scaled_grid = BETA_GRID / unit
        self.grid_probabilities = np.array([posterior[-1] for posterior in posteriors])
        self._current_estimates = None
        rater_model.rationalities = np.where(has_answers, mean_rationalities / unit, 1)
        rater_model.effective_rationalities = self.grid_probabilities @ self.scaled_grid
        self.rationality_history.rows[:] = (np.concatenate(posteriors) @ self.scaled_grid)[periods]


def run_forward_backward(log_likelihoods: np.ndarray, chain: MarkovChain) -> np.ndarray:
    """Return each period's posterior given all periods, under `chain` with one transition per period.

    `log_likelihoods` and the result have shape (n_periods, n_grid_points).
    """
    transition_matrix = chain.transition_matrix
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
    posteriors = np.empty_like(likelihoods)
    predicted = chain.initial_probabilities
    for period, likelihood in enumerate(likelihoods):
        posteriors[period] = predicted * likelihood / (predicted @ likelihood)
        predicted = posteriors[period] @ transition_matrix
    for period in reversed(range(len(likelihoods) - 1)):
        predicted = posteriors[period] @ transition_matrix
        posteriors[period] *= transition_matrix @ (posteriors[period + 1] / predicted)
    return posteriors


def assign_periods(raters: np.ndarray, n_raters: int, period_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Divide each rater's answers into periods of `period_length`. A rater with none has one empty period.

    Args:
        raters: The rater of each answer, in time order.
        n_raters: The number of raters.
        period_length: The number of answers in a full period.

    Returns:
        The period of each answer, and the offsets, shape (n_raters + 1,), at which the raters' periods start.
    """
    answer_counts = np.bincount(raters, minlength=n_raters)
    period_counts = np.maximum(-(-answer_counts // period_length), 1)
    period_offsets = np.concatenate([[0], period_counts.cumsum()])
    answer_offsets = answer_counts.cumsum() - answer_counts
    sorted_ranks = np.arange(len(raters)) - np.repeat(answer_offsets, answer_counts)
    ranks_within_rater = np.empty(len(raters), int)
    ranks_within_rater[np.argsort(raters, kind="stable")] = sorted_ranks
    return period_offsets[raters] + ranks_within_rater // period_length, period_offsets


def _discretize_normal(mean: float, std: float) -> np.ndarray:
    """Return the probabilities of N(`mean`, `std`²) on `ASINH_BETA_GRID`."""
    densities = np.exp(-0.5 * ((ASINH_BETA_GRID - mean) / std) ** 2)
    return densities / densities.sum()
