"""The fitted state of a learner of reward weights, and its saved form."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior


class RaterEstimates(NamedTuple):
    """The estimates for each rater.

    Attributes:
        rationalities: The reported β, shape (n_raters,). Their mean is 1 unless they are fixed.
        posterior: The posterior of the β, or None if they are fixed.
        parameters: The rater parameters in the likelihood, in the unit that matches the weights.
        sample_weights: The weight of one of each rater's answers, which is reduced by their random effects
            and by uncertainty about their β.
        response_biases: Shape (n_raters, n_biases).
    """

    rationalities: np.ndarray
    posterior: RationalityPosterior | None
    parameters: RaterParameters
    sample_weights: np.ndarray
    response_biases: np.ndarray

    @classmethod
    def from_prior(
        cls, n_raters: int, n_biases: int, fixed_rationalities: np.ndarray | None
    ) -> "RaterEstimates":
        """Return the estimates for `n_raters` raters with `n_biases` biases each, before any answer.

        If `fixed_rationalities` is None, each β starts at 1 and is to be estimated.
        """
        rationalities = np.ones(n_raters) if fixed_rationalities is None else fixed_rationalities
        return cls(
            rationalities=rationalities,
            posterior=RationalityPosterior.from_prior(n_raters) if fixed_rationalities is None else None,
            parameters=RaterParameters.from_fixed(rationalities),
            sample_weights=np.ones(n_raters),
            response_biases=np.zeros((n_raters, n_biases)),
        )

    @property
    def logit_scales(self) -> np.ndarray:
        """The factor from the weights' utilities to each rater's logits, when the rater does not guess."""
        return self.parameters.logit_scale

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, under the keys of the file format."""
        parameters = self.parameters
        arrays = {
            "rationalities": self.rationalities,
            "raters": np.array(
                [parameters.rationality, parameters.moment_ratio, parameters.random_effect_variance]
            ),
            "say": self.sample_weights,
            "habits": self.response_biases,
        }
        return arrays if self.posterior is None else arrays | self.posterior.get_state()

    @classmethod
    def from_state(cls, state: SavedState, n_raters: int, n_biases: int) -> "RaterEstimates":
        """Return the estimates for `n_raters` raters, with `n_biases` biases each, from the saved `state`."""
        rationality, moment_ratio, random_effect_variance = state.get_array("raters", (3, n_raters))
        was_estimated = "evidence" in state
        return cls(
            rationalities=state.get_array("rationalities", (n_raters,)),
            posterior=RationalityPosterior.from_state(state, n_raters) if was_estimated else None,
            parameters=RaterParameters(rationality, moment_ratio, random_effect_variance),
            sample_weights=state.get_array("say", (n_raters,)),
            response_biases=state.get_array("habits", (n_raters, n_biases)),
        )


@dataclass(frozen=True, eq=False)
class WeightPosterior:
    """A multivariate normal posterior of reward weights.

    Attributes:
        mean: Shape (n_weights,).
        covariance_factor: A matrix L, shape (n_weights, n_weights), such that the covariance is L Lᵀ.
        converged: Whether the fit converged.
    """

    mean: np.ndarray
    covariance_factor: np.ndarray
    converged: bool = False

    @classmethod
    def from_prior(cls, n_weights: int, std: float) -> "WeightPosterior":
        """Return `n_weights` independent weights with mean 0 and the standard deviation `std`."""
        return cls(np.zeros(n_weights), std * np.eye(n_weights))

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, under the keys of the file format."""
        return {"mean": self.mean, "root": self.covariance_factor, "converged": np.array(self.converged)}

    @classmethod
    def from_state(cls, state: SavedState, n_weights: int) -> "WeightPosterior":
        """Return the posterior of `n_weights` weights from the saved `state`."""
        return cls(
            mean=state.get_array("mean", (n_weights,)),
            covariance_factor=state.get_array("root", (n_weights, n_weights)),
            converged=bool(state.get_array("converged", ())),
        )
