"""The multinomial logit likelihood: a choice, or a veto, of one option among several."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import register_jitable

from relrat_gym.preferences.model.attenuation import compute_softmax_coefficient
from relrat_gym.preferences.model.likelihoods.base import Derivatives

# The logit of an excluded option. It is finite so that its product with a zero probability is 0, not NaN.
MASKED_LOGIT = -1e30


@register_jitable
def allows_option(chosen: Any, option: Any, n_options: int) -> Any:
    """Return whether the answer `chosen` is consistent with the rater having picked `option`.

    A pick c < `n_options` allows only option c. A veto, coded as `n_options` + c, allows every option but c.
    The likelihood of either is the total probability of the options that it allows. The arguments are
    integers or arrays that broadcast, and numba kernels can call this function.
    """
    return (chosen == option) | ((chosen >= n_options) & (chosen - n_options != option))


@dataclass(frozen=True, eq=False)
class MultinomialLogit:
    """Choices with the probabilities P(c) ∝ exp(η_c + offset_c), for logits η.

    A veto is given the Hessian of a pick, which is the bound that the EM algorithm uses.

    Attributes:
        chosen: Each answer's pick or veto, coded as in `allows_option`, shape (n_answers,).
        n_options: The number of options in each choice.
        offsets: Known additions to the logits, shape (n_options, n_answers), or None.
    """

    chosen: np.ndarray
    n_options: int
    offsets: np.ndarray | None = None

    @property
    def attenuation_coefficient(self) -> float:
        """The κ of `attenuate_mean`, for the sum of the options' variances."""
        return compute_softmax_coefficient(self.n_options)

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return the log-likelihood and its derivatives at `logits`, shape (n_options, n_answers)."""
        if self.offsets is not None:
            logits = logits + self.offsets
        options = np.arange(self.n_options)[:, None]
        probabilities, log_normalizer = _compute_softmax(logits)
        # The posterior probability that each option was picked, and the log of the allowed options' odds.
        targets = self.chosen == options
        log_allowed_odds = (targets * logits).sum(axis=0)
        vetoes = np.flatnonzero(self.chosen >= self.n_options)
        if len(vetoes):
            is_allowed = allows_option(self.chosen[vetoes], options, self.n_options)
            allowed_logits = np.where(is_allowed, logits[:, vetoes], MASKED_LOGIT)
            targets = targets.astype(logits.dtype)
            targets[:, vetoes], log_allowed_odds[vetoes] = _compute_softmax(allowed_logits)
        return Derivatives(
            log_likelihood=log_allowed_odds - log_normalizer,
            score=targets - probabilities,
            diagonal=probabilities,
            coupling=probabilities,
        )


def _compute_softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax and the log-sum-exp of `logits` along axis 0, from one pass of exponentials."""
    max_logits = logits.max(axis=0)
    odds = np.exp(logits - max_logits)
    total_odds = odds.sum(axis=0)
    return odds / total_odds, max_logits + np.log(total_odds)
