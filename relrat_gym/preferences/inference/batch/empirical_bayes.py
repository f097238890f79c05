"""Empirical Bayes: estimating each term's prior from the posterior of its coefficients."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.model.priors import CoefficientStatistics, NormalPrior
from relrat_gym.preferences.model.terms import Terms


class _VarianceUpdate(NamedTuple):
    """The change `step` in log variance that MacKay's update proposed, and the `factor` applied to it."""

    step: float = 0.0
    factor: float = 1.0


class PriorEstimator:
    """The fixed-point iteration for the priors, accelerated by the secant method for `NormalPrior`."""

    def __init__(self, config: SolverConfig) -> None:
        """Start an iteration whose acceleration is limited by `config.max_extrapolation_factor`."""
        self._max_factor = config.max_extrapolation_factor
        self._previous_updates: dict[str, _VarianceUpdate] = {}

    def reestimate_terms(self, posterior: LaplacePosterior) -> Terms:
        """Return the terms of `posterior` after one update of each prior."""
        terms = posterior.terms
        data_precision = posterior.data_precision * posterior.overlap
        degrees_of_freedom = _compute_degrees_of_freedom(terms, data_precision, posterior.overlap)
        updated_terms = []
        for term in terms.members:
            columns = terms.slices[term.name]
            statistics = CoefficientStatistics(
                posterior.mean[columns], data_precision[columns], degrees_of_freedom[columns]
            )
            prior = term.prior.update_hyperparameters(statistics)
            if isinstance(prior, NormalPrior):
                step = self._extrapolate_step(term.name, np.log(prior.variance / term.prior.variance))
                prior = prior.with_variance(term.prior.variance * np.exp(step))
            updated_terms.append(replace(term, prior=prior))
        return Terms(updated_terms)

    def _extrapolate_step(self, term_name: str, step: float) -> float:
        """Return the secant method's multiple of `step`, a change in the log variance of `term_name`.

        The multiple at most doubles from one call to the next, and the result is clipped to [−1, 1].
        """
        previous = self._previous_updates.get(term_name, _VarianceUpdate())
        step_ratio = step / previous.step if previous.step else 0
        factor = float(np.clip(previous.factor / max(1 - step_ratio, 0.5), 1, self._max_factor))
        self._previous_updates[term_name] = _VarianceUpdate(step, factor)
        return float(np.clip(factor * step, -1, 1))


def _compute_degrees_of_freedom(terms: Terms, data_precision: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Return the effective number of parameters of each coefficient of `terms`.

    `data_precision` is the precision from the answers, already multiplied by `overlap`.
    """
    prior_precision = terms.prior_precision
    degrees_of_freedom = data_precision / (data_precision + prior_precision) / overlap
    for term in terms.members:
        if term.parents is None:
            continue
        # A parent is measured only through its children, so its degree of freedom is taken from theirs.
        children = terms.slices[term.name]
        parents = term.parents
        child_messages = degrees_of_freedom[children] * prior_precision[children] * overlap[parents]
        parent_data_precision = np.bincount(parents, child_messages, terms.size)[parents]
        parent_precision = parent_data_precision + prior_precision[parents]
        degrees_of_freedom[parents] = parent_data_precision / parent_precision / overlap[parents]
        degrees_of_freedom[children] *= 1 - child_messages / parent_precision
    return degrees_of_freedom
