"""The point estimates of the raters on which the fit of the coefficients is conditioned."""

from typing import NamedTuple

import numpy as np


class RaterParameters(NamedTuple):
    """How each rater's answers enter the likelihood. Each field has shape (n_raters,).

    An uncertain β is replaced by a two-point distribution with the same first two moments: the rater has
    β = `rationality` / `moment_ratio` in a fraction `moment_ratio` of their answers, and guesses in the rest.
    With the mean alone, raters who agree with the utilities by chance would reinforce them.

    Attributes:
        rationality: The posterior mean E[β].
        moment_ratio: E[β]² / E[β²], which is 1 if β is known.
        random_effect_variance: The variance of the rater's deviations from the shared utilities.
    """

    rationality: np.ndarray
    moment_ratio: np.ndarray
    random_effect_variance: np.ndarray

    @classmethod
    def from_fixed(cls, rationalities: np.ndarray) -> "RaterParameters":
        """Return the parameters of raters with known `rationalities` and no random effects."""
        n_raters = len(rationalities)
        return cls(rationalities, moment_ratio=np.ones(n_raters), random_effect_variance=np.zeros(n_raters))

    @property
    def n_raters(self) -> int:
        """The number of raters."""
        return len(self.rationality)

    @property
    def logit_scale(self) -> np.ndarray:
        """The factor from utilities to each rater's logits, in the answers in which they do not guess."""
        return self.rationality / self.moment_ratio
