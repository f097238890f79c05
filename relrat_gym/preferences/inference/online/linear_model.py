"""Utilities that are linear in sparse features, and the posterior of their coefficients for given raters.

Each coefficient has an independent normal posterior. If a utility is a sum of several coefficients, each of
them would count all the evidence of a state as its own. The evidence is therefore divided as in Gaussian
belief propagation. Let D be the *site precision* that a utility gets from its state's answers, and V the
variance that it gets from its coefficients. The utility then has the variance V / (1 + D·V), and a
coefficient of variance v receives a message of precision 1 / (1/D + V − v).
"""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.jit import jit_compile
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.online.adf import FilterArrays, replay_answers
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.departures import Departures
from relrat_gym.preferences.inference.online.options import (
    compute_option_utilities,
    compute_option_variances,
)
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.advice_codes import STATE_COLUMN
from relrat_gym.preferences.model.attenuation import attenuate_mean
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import (
    AttenuatedLikelihood,
    Derivatives,
    Likelihood,
    sum_option_variances,
)
from relrat_gym.preferences.model.priors import CoefficientStatistics, StudentPrior
from relrat_gym.preferences.model.terms import Term, Terms


class FeatureConfig(NamedTuple):
    """The prior and the refit rate for one type of features. The defaults are for a table of utilities.

    Attributes:
        prior_scales: The prior standard deviation of each group of coefficients.
        scale_dof: The degrees of freedom of the hyperprior on those; see `StudentPrior`.
        tail_dofs: Those of the coefficients' t distribution below 0, and above 0.
        refit_growth_factor: The factor by which the number of answers grows between two refits.
        is_overlapping: Whether a utility can be a sum of several coefficients.
    """

    prior_scales: tuple[float, ...] = (0.4,)
    scale_dof: float = 30.0
    tail_dofs: tuple[float, float] = (2.0, 2.0)
    refit_growth_factor: float = 1.5
    is_overlapping: bool = False


class LinearUtilityModel:
    """The features of each state, and the posterior of the coefficients.

    States and coefficients are indexed in the order in which they are added.

    Attributes:
        n_options: The number of options in each state.
        config: The prior and the refit rate.
        columns: The coefficient indices of each state, shape (n_states, n_options, n_features).
        values: The feature values, with the same shape.
        site_precision: Shape (n_states, n_options). It stays 0 unless `config.is_overlapping`.
        mean: The posterior mean of each coefficient, shape (n_coefficients,).
        precision: The posterior precision of each coefficient.
        groups: The prior group of each coefficient.
        group_stds: The fitted prior standard deviation of each group.
        relative_precision: Each coefficient's prior precision over that of its group.
    """

    def __init__(self, n_options: int, config: FeatureConfig) -> None:
        """Create a model with `n_options` options, the prior in `config`, and no states or coefficients."""
        self.n_options = n_options
        self.config = config
        self.columns = DynamicArray(None, np.int32)
        self.values = DynamicArray(None, float)
        self.site_precision = DynamicArray((n_options,), float)
        self.mean = DynamicArray((), float)
        self.precision = DynamicArray((), float)
        self.groups = DynamicArray((), np.int32)
        self.group_stds = np.array(config.prior_scales)
        self.relative_precision = DynamicArray((), float)

    def add_coefficients(self, groups: np.ndarray) -> None:
        """Append a coefficient at its prior for each entry of `groups`, which indexes `group_stds`."""
        self.groups.extend(groups)
        self.mean.extend(np.zeros(len(groups)))
        self.relative_precision.extend(np.ones(len(groups)))
        self.precision.extend(self.group_stds[groups] ** -2)

    def add_states(self, columns: np.ndarray, values: np.ndarray) -> None:
        """Append states whose `columns` and `values` have shape (n_new_states, n_options, n_features)."""
        self.columns.extend(columns)
        self.values.extend(values)
        self.site_precision.extend(np.zeros(columns.shape[:2]))

    def predict_moments(
        self, columns: np.ndarray, values: np.ndarray, state_index: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior means and variances of one state's utilities, each of shape (n_options,).

        Args:
            columns: The state's coefficient indices, shape (n_options, n_features).
            values: Its feature values, with the same shape.
            state_index: Its index, or None if it has not been added.
        """
        variances = compute_option_variances(self.precision.rows, columns, values)
        if state_index is not None:
            variances /= 1 + self.site_precision.rows[state_index] * variances
        return compute_option_utilities(self.mean.rows, columns, values), variances

    def predict_means(self, state_indices: np.ndarray) -> np.ndarray:
        """Return the posterior mean utilities in `state_indices`, shape (len(state_indices), n_options)."""
        coefficients = self.mean.rows[self.columns.rows[state_indices]]
        return (self.values.rows[state_indices] * coefficients).sum(axis=2)

    def predict_leave_one_out(
        self, answers: np.ndarray, likelihood: Likelihood, rationalities: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return each answer's utilities without that answer: expectation propagation's cavity mean.

        It requires a table, in which each utility is one coefficient.

        Args:
            answers: Rows of the log, which the posterior has been fitted to.
            likelihood: The likelihood of `answers`.
            rationalities: The effective β of each answer, shape (n_answers,).
            weights: The weight of each answer in that fit.

        Returns:
            The cavity means, attenuated by the cavity variances, shape (n_answers, n_options).
        """
        columns = self.columns.rows[answers[:, STATE_COLUMN], :, 0].T
        mean = self.mean.rows.take(columns)
        precision = self.precision.rows.take(columns)
        logit_variance = rationalities**2 * sum_option_variances(1 / precision)
        derivatives = AttenuatedLikelihood(likelihood, logit_variance).compute_derivatives(
            rationalities * mean
        )
        prior_precision = self.relative_precision.rows.take(columns) / self.group_stds[0] ** 2
        cavity_variance = 1 / np.maximum(
            precision - weights * rationalities**2 * derivatives.curvature, prior_precision
        )
        cavity_mean = mean - weights * rationalities * derivatives.score * cavity_variance
        total_variance = sum_option_variances(cavity_variance)
        return attenuate_mean(cavity_mean, total_variance, likelihood.attenuation_coefficient).T

    def get_filter_arrays(self) -> tuple:
        """Return the fields of `FilterArrays` from `mean` to `site_precision`, as views."""
        site_precision = self.site_precision.rows if self.config.is_overlapping else None
        return self.mean.rows, self.precision.rows, self.columns.rows, self.values.rows, site_precision

    def copy_posterior(self) -> "LinearUtilityModel":
        """Return a model that shares this one's features, and can be refitted without changing this one."""
        model = copy(self)
        model.mean = deepcopy(self.mean)
        model.precision = deepcopy(self.precision)
        model.relative_precision = deepcopy(self.relative_precision)
        model.site_precision = deepcopy(self.site_precision)
        return model

    def reset_to_prior(self) -> None:
        """Discard the posterior and the fitted prior, and keep the states and coefficients."""
        self.group_stds = np.array(self.config.prior_scales)
        self.mean.rows[:] = 0
        self.site_precision.rows[:] = 0
        self.relative_precision.rows[:] = 1
        self.precision.rows[:] = self.group_stds[self.groups.rows] ** -2

    def compute_utility_variance(self, states: np.ndarray) -> float:
        """Return the mean over `states` of the expected variance of their options' utilities."""
        design = self._build_design(states)
        means = design.compute_logits(design.gather_coefficients(self.mean.rows))
        variances = self._compute_state_variances(design, states) / self.n_options
        return float(np.mean(means.var(axis=0, ddof=1) + variances))

    def replay_log(
        self,
        answers: np.ndarray,
        rationalities: np.ndarray,
        response_biases: np.ndarray,
        departures: Departures,
    ) -> np.ndarray:
        """Reset to the prior, and filter `answers` in order.

        The raters have these `rationalities` and `response_biases`. The cells of `departures` are recounted.

        Returns:
            The attenuated utilities before each answer, shape (n_answers, n_options).
        """
        self.reset_to_prior()
        held_out_utilities = np.empty((len(answers), self.n_options))
        departures.answer_counts.rows[:] = 0
        rater_arrays = (rationalities, response_biases, *departures.get_filter_arrays(len(self.columns)))
        arrays = (*self.get_filter_arrays(), *rater_arrays, answers, held_out_utilities)
        replay_answers(FilterArrays._make(arrays))
        return held_out_utilities

    def refit(
        self, advice_counts: AdviceCounts, likelihood: Likelihood, rationalities: np.ndarray, n_steps: int
    ) -> None:
        """Alternate a Newton step on the means with an empirical Bayes update of the prior.

        Args:
            advice_counts: The answers to fit.
            likelihood: The likelihood of `advice_counts.rows`.
            rationalities: The effective β of each of those rows, shape (n_rows,).
            n_steps: The number of alternations.
        """
        states = advice_counts.unique_states
        design = self._build_design(states)
        for _ in range(n_steps):
            prior = self._build_prior()
            state_variances = self._compute_state_variances(design, states)
            logit_variance = rationalities**2 * advice_counts.broadcast_to_rows(state_variances)
            pooled_likelihood = _PooledLikelihood(
                AttenuatedLikelihood(likelihood, logit_variance), advice_counts, rationalities
            )
            self._take_newton_step(replace(design, likelihood=pooled_likelihood), prior)
            utilities = design.compute_logits(design.gather_coefficients(self.mean.rows))
            site_precision = pooled_likelihood.compute_site_precision(utilities)
            data_precision = self._propagate_site_precision(states, site_precision, prior)
            self._update_prior(prior, data_precision)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the posterior's arrays by saved key. The owner saves the states and coefficients."""
        return {
            "mean": self.mean.rows,
            "precision": self.precision.rows,
            "tightness": self.relative_precision.rows,
            "local": self.site_precision.rows,
            "spreads": self.group_stds,
        }

    def set_state(self, state: SavedState) -> None:
        """Load `state`, which `get_state` returned for the same states and coefficients."""
        shape = self.mean.rows.shape
        self.mean.rows[:] = state.get_array("mean", shape, finite=True)
        self.precision.rows[:] = state.get_array("precision", shape, finite=True)
        self.relative_precision.rows[:] = state.get_array("tightness", shape, finite=True)
        self.site_precision.rows[:] = state.get_array("local", self.site_precision.rows.shape, finite=True)
        self.group_stds = state.get_array("spreads", self.group_stds.shape, finite=True)

    def _build_design(self, states: np.ndarray) -> DesignBlock:
        """Return the map from coefficients to the utilities of `states`, with one design row per state."""
        columns = self.columns.rows.take(states, 0).swapaxes(0, 1)
        values = self.values.rows.take(states, 0).swapaxes(0, 1)
        return DesignBlock.from_pooled_entries(columns, values, len(self.mean))

    def _build_prior(self) -> StudentPrior:
        """Return the coefficients' prior, with its current hyperparameters."""
        return StudentPrior(
            self.groups.rows,
            np.array(self.config.prior_scales),
            self.config.scale_dof,
            self.group_stds,
            self.relative_precision.rows,
            self.config.tail_dofs,
        )

    def _compute_state_variances(self, design: DesignBlock, states: np.ndarray) -> np.ndarray:
        """Return the utilities' variance, summed over options, in each of `states`, the rows of `design`."""
        variances = design.compute_logits(design.gather_coefficients(1 / self.precision.rows), squared=True)
        variances /= 1 + variances * self.site_precision.rows[states].T
        return variances.sum(axis=0) if self.config.is_overlapping else sum_option_variances(variances)

    def _take_newton_step(self, design: DesignBlock, prior: StudentPrior) -> None:
        """Update `mean` by one Newton step on the likelihood of `design` times `prior`."""
        terms = Terms([Term("utilities", len(self.mean), prior)])
        unit_rater = RaterParameters.from_fixed(np.ones(1))  # the pooled likelihood applies each β
        posterior = LaplacePosterior.from_coefficients([design], terms, unit_rater, self.mean.rows)
        self.mean.rows[:] = (posterior.take_newton_step() or posterior).mean

    def _propagate_site_precision(
        self, states: np.ndarray, site_precision: np.ndarray, prior: StudentPrior
    ) -> np.ndarray:
        """Return the precision that the answers give each coefficient, shape (n_coefficients,).

        `site_precision` has shape (len(`states`), n_options). With overlapping features it is stored, and the
        messages are computed a second time from the precisions that the first pass and `prior` give.
        """
        sites = states, self.columns.rows, self.values.rows, np.ascontiguousarray(site_precision)
        data_precision = _sum_site_messages(self.precision.rows, *sites)
        if self.config.is_overlapping:
            self.site_precision.rows[states] = site_precision
            data_precision = _sum_site_messages(data_precision + 1 / prior.variance, *sites)
        return data_precision

    def _update_prior(self, prior: StudentPrior, data_precision: np.ndarray) -> None:
        """Re-estimate `prior`, and set `precision` to the new prior precision plus `data_precision`."""
        degrees_of_freedom = data_precision / (data_precision + 1 / prior.variance)
        prior = prior.update_hyperparameters(
            CoefficientStatistics(self.mean.rows, data_precision, degrees_of_freedom)
        )
        self.group_stds = prior.group_stds
        self.relative_precision.rows[:] = prior.local_precision
        self.precision.rows[:] = data_precision + 1 / prior.variance


@dataclass(frozen=True, eq=False)
class _PooledLikelihood:
    """The joint likelihood of all answers in each state, as a function of that state's utilities.

    Attributes:
        row_likelihood: The likelihood of `advice_counts.rows`, already attenuated.
        advice_counts: The answers.
        rationalities: The effective β of each row, shape (n_rows,).
    """

    row_likelihood: Likelihood
    advice_counts: AdviceCounts
    rationalities: np.ndarray
    attenuation_coefficient: ClassVar[float] = 0.0

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return each state's derivatives at the utilities `logits`, shape (n_options, n_unique_states).

        The Hessian is replaced by a bound of the form that `Derivatives` holds: diagonal minus rank one.
        """
        derivatives = self._compute_row_derivatives(logits)
        sum_by_state = self.advice_counts.sum_by_state
        diagonal = sum_by_state(self.rationalities**2 * derivatives.diagonal)
        return Derivatives(
            log_likelihood=sum_by_state(derivatives.log_likelihood),
            score=sum_by_state(self.rationalities * derivatives.score),
            diagonal=diagonal,
            coupling=diagonal / np.sqrt(diagonal.sum(axis=0) + 1e-30),
        )

    def compute_site_precision(self, utilities: np.ndarray) -> np.ndarray:
        """Return the diagonal of the negative Hessian at `utilities`, shape (n_unique_states, n_options)."""
        curvature = self._compute_row_derivatives(utilities).curvature
        return self.advice_counts.sum_by_state(self.rationalities**2 * curvature).T

    def _compute_row_derivatives(self, utilities: np.ndarray) -> Derivatives:
        """Return each row's derivatives in its logits, for `utilities` of shape (n_options, n_states)."""
        logits = self.rationalities * self.advice_counts.broadcast_to_rows(utilities)
        return self.row_likelihood.compute_derivatives(logits)


@jit_compile
def _sum_site_messages(
    precision: np.ndarray,
    states: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    site_precision: np.ndarray,
) -> np.ndarray:
    """Return the total precision of the messages to each coefficient, shape (n_coefficients,).

    Args:
        precision: The coefficients' current posterior precisions.
        states: The indices of the states that send messages.
        columns: The coefficient indices of all states, shape (n_states, n_options, n_features).
        values: The feature values, with the same shape.
        site_precision: Shape (len(`states`), n_options).
    """
    _, n_options, n_features = columns.shape
    data_precision = np.zeros(len(precision))
    for row, state in enumerate(states):
        for option in range(n_options):
            site = site_precision[row, option]
            variance = 0.0
            for feature in range(n_features):
                variance += values[state, option, feature] ** 2 / precision[columns[state, option, feature]]
            for feature in range(n_features):
                column = columns[state, option, feature]
                squared_value = values[state, option, feature] ** 2
                other_variance = variance - squared_value / precision[column]
                data_precision[column] += squared_value * site / (1 + site * other_variance)
    return data_precision
