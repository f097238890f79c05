"""The online learner's estimates of each rater's β, departure rate and response biases."""

from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import softmax

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.evidence.held_out import fit_held_out_posterior
from relrat_gym.preferences.inference.identifiability import (
    compute_grid_unit,
    compute_rationality_unit,
    compute_sign_probabilities,
    determine_sign,
)
from relrat_gym.preferences.inference.misspecification import marginalize_misspecification
from relrat_gym.preferences.inference.online.adf import APPROVAL_BIAS
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.composite_likelihood import (
    CompositeLikelihood,
    supports_composite_likelihood,
)
from relrat_gym.preferences.inference.online.config import OnlineConfig
from relrat_gym.preferences.inference.online.cross_prediction import (
    CrossPredictor,
    compute_rate_log_likelihoods,
)
from relrat_gym.preferences.inference.online.departures import (
    DEPARTURE_RATES,
    Departures,
    compute_rate_priors,
    discount_rationality,
)
from relrat_gym.preferences.inference.online.difference_prior import (
    compute_prior_weights,
    rescale_mixture_weights,
)
from relrat_gym.preferences.inference.online.linear_model import LinearUtilityModel
from relrat_gym.preferences.inference.online.pair_fit import fit_raters_to_pairs
from relrat_gym.preferences.inference.online.response_biases import compute_bias_offsets, fit_response_biases
from relrat_gym.preferences.inference.rationality_posterior import (
    EXCLUDED_LOG_LIKELIHOOD,
    RationalityPosterior,
    compute_saturating_means,
)
from relrat_gym.preferences.inference.significance import SIGN_CONFIDENCE
from relrat_gym.preferences.model.advice_codes import CHOICE_COLUMN, RATER_COLUMN, TAKEN_COLUMN
from relrat_gym.preferences.model.grid import RATIONALITY_GRID, RaterClass
from relrat_gym.preferences.model.likelihoods import MultinomialLogit
from relrat_gym.preferences.model.population import Population


class OnlineRaterModel:
    """The parameters of the raters in a log of advice. Arrays have shape (n_raters,) unless stated.

    Attributes:
        n_raters: The number of raters.
        n_options: The number of options in each state.
        reference: The rater whose β is positive by definition, or None if the majority's is.
        config: The learner's settings.
        posterior: The reported posterior of each β, in an arbitrary unit.
        rationalities: Its summary, in units of the mean β.
        effective_rationalities: The β with which each rater's answers update the utilities.
        departures: Where each rater departs from the shared utilities.
        response_biases: Shape (n_raters, n_options + 1).
        logit_scales: The factor from held-out utilities to each rater's logits.
        mixture_weights: The composite likelihood's prior on utility differences.
    """

    def __init__(self, n_raters: int, n_options: int, reference: int | None, config: OnlineConfig) -> None:
        """Start each of `n_raters` raters at β = 1, with no biases. The arguments become attributes."""
        self.n_raters = n_raters
        self.n_options = n_options
        self.reference = reference
        self.config = config
        self.posterior = RationalityPosterior.from_prior(n_raters)
        self._evidence = self.posterior.evidence  # without the constraint on the reference rater
        self.rationalities = np.ones(n_raters)
        self.effective_rationalities = np.ones(n_raters)
        self.departures = Departures(n_raters)
        self.response_biases = np.zeros((n_raters, n_options + 1))
        self.logit_scales = np.ones(n_raters)
        self.mixture_weights = compute_prior_weights(config.composite_likelihood)
        self._population = Population.from_prior(config.prior)  # from which the next fit starts

    @property
    def is_precise(self) -> bool:
        """Whether more answers would change little: every β is well known, and no rater departs."""
        means = self.posterior.means
        variances = self.posterior.second_moments - means**2
        limits = self.config.precise_rationality_std * (compute_rationality_unit(means) + np.abs(means))
        return bool((variances < limits**2).all()) and not self.departures.rates.any()

    def compute_quantiles(self, levels: tuple[float, ...]) -> np.ndarray:
        """Return the quantiles of each β at `levels`, shape (n_raters, n_levels), in units of the mean β."""
        return _compute_diffuse_quantiles(self.posterior, levels)

    def to_homogeneous(self) -> "OnlineRaterModel":
        """Return a copy with these response biases, in which all have the largest |β| and nobody departs."""
        model = deepcopy(self)
        model.effective_rationalities[:] = np.abs(self.effective_rationalities).max()
        model.departures.clear_rates()
        return model

    def build_likelihood(self, answers: np.ndarray) -> MultinomialLogit:
        """Return the likelihood of `answers`, which are rows of the log, with their raters' biases."""
        offsets = compute_bias_offsets(
            self.response_biases, answers[:, RATER_COLUMN], answers[:, TAKEN_COLUMN]
        )
        return MultinomialLogit(answers[:, CHOICE_COLUMN], self.n_options, offsets)

    def count_answers(self, answers: np.ndarray) -> AdviceCounts:
        """Merge `answers` of equal likelihood. The option taken matters only under an approval bias."""
        has_approval_bias = self.response_biases[:, APPROVAL_BIAS] != 0
        subgroups = answers[:, TAKEN_COLUMN] * has_approval_bias[answers[:, RATER_COLUMN]]
        return AdviceCounts.from_answers(answers, subgroups)

    def fit_utilities(
        self,
        utilities: LinearUtilityModel,
        advice_counts: AdviceCounts,
        rationalities: np.ndarray,
        n_steps: int,
    ) -> None:
        """Refit `utilities` in `n_steps` Newton steps, with these raters' biases and departures.

        `rationalities` has the effective β of each row of `advice_counts`.
        """
        rationalities, weights = self.departures.discount_answers(advice_counts.rows, rationalities)
        weighted_counts = replace(advice_counts, counts=weights * advice_counts.counts)
        utilities.refit(weighted_counts, self.build_likelihood(advice_counts.rows), rationalities, n_steps)

    def refit(
        self,
        utilities: LinearUtilityModel,
        answers: np.ndarray,
        held_out_utilities: np.ndarray,
        unique_predictions: AdviceCounts,
    ) -> AdviceCounts:
        """Re-estimate the response biases, and then β and the departures.

        Args:
            utilities: The utility model. It is negated in place if the sign rule requires that.
            answers: The log.
            held_out_utilities: Shape (n_answers, n_options). They are changed in place with `utilities`.
            unique_predictions: The log, with answers merged only if their held-out utilities are equal.

        Returns:
            The answers, merged under the new response biases.
        """
        positive, negative = compute_sign_probabilities(self.posterior)
        shared_probabilities = self.departures.compute_shared_probabilities(unique_predictions.rows)
        self.response_biases, self.logit_scales = fit_response_biases(
            self.response_biases,
            self.logit_scales,
            (positive - negative) * (1 - self.departures.rates),
            shared_probabilities[:, None] * held_out_utilities[unique_predictions.first_indices],
            unique_predictions,
            self.config.response_bias,
        )
        advice_counts = self.count_answers(answers)
        if supports_composite_likelihood(
            advice_counts, self.n_options, utilities.config.is_overlapping, self.config.composite_likelihood
        ):
            sign = self._fit_composite_likelihood(advice_counts)
        else:
            rater_utilities = self._fit_held_out_departures(
                utilities, answers, advice_counts, held_out_utilities
            )
            sign = self._fit_held_out_likelihood(answers, rater_utilities)
        if self.reference is None and not self._has_majority():
            self.effective_rationalities = np.ones(self.n_raters)
            self.departures.clear_rates()
        elif sign < 0:
            utilities.mean.rows *= -1
            held_out_utilities *= -1
            self.logit_scales = -self.logit_scales
        return advice_counts

    def normalize_weights(self, raters: np.ndarray) -> None:
        """Rescale the effective β so that its mean over the answers is 1, once it is discounted.

        `raters` has the rater of each answer in the log. The utilities' prior assumes this unit.
        """
        departures = self.departures
        rationalities = self.effective_rationalities
        discounted = discount_rationality(rationalities, 1 - departures.rates, departures.utility_variance)
        unit = compute_rationality_unit(discounted[raters]) if discounted[raters].any() else 1.0
        self.effective_rationalities = rationalities / unit
        departures.utility_variance *= unit**2

    def get_state(self, answers: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays to save with the log `answers`, by key.

        "evidence" and "population" hold the reported posterior. "fitted_population" is the starting point
        of the next fit. It holds the scale rather than its logarithm, so that a load restores every bit.
        """
        population = self._population
        return {
            "trust": self.effective_rationalities,
            "estimates": self.rationalities,
            "habits": self.response_biases,
            "gains": self.logit_scales,
            "gap_shares": self.mixture_weights,
            "fitted_population": np.array([population.location, population.scale, *population.log_odds]),
            **self.posterior.get_state(),
            "evidence": self._evidence,
            **self.departures.get_state(answers),
        }

    def set_state(self, state: SavedState, answers: np.ndarray) -> None:
        """Load `state`, which `get_state` returned for `answers` and the same raters and options."""
        shape = (self.n_raters,)
        self.effective_rationalities = state.get_array("trust", shape, finite=True)
        self.rationalities = state.get_array("estimates", shape, finite=True)
        self.response_biases = state.get_array("habits", self.response_biases.shape, finite=True)
        self.logit_scales = state.get_array("gains", shape, finite=True)
        self.mixture_weights = state.get_array("gap_shares", self.mixture_weights.shape, finite=True)
        self._set_reported_posterior(RationalityPosterior.from_state(state, self.n_raters))
        self.departures.set_state(state, answers)
        location, scale, *log_odds = state.get_array(
            "fitted_population", self._population.parameters.shape, finite=True
        )
        state.require("fitted_population", scale > 0, f"has the scale {scale}, expected a positive number")
        self._population = Population(location, scale, np.array(log_odds), prior_config=self.config.prior)

    def _has_majority(self) -> bool:
        """Return whether the raters who are contrary, or depart nearly everywhere, are outnumbered.

        If not, they are a camp, and all raters are weighted equally, which averages the camps' utilities.
        """
        positive, negative = compute_sign_probabilities(self.posterior)
        is_outlier = (negative > 0.5) | (self.departures.rates > self.config.departure.min_camp_rate)
        return not is_outlier.any() or is_outlier.sum() < np.sum((positive > 0.5) & ~is_outlier)

    def _fit_composite_likelihood(self, advice_counts: AdviceCounts) -> int:
        """Fit β and the departures to the picks in `advice_counts`, and return the sign rule's result."""
        rationalities = self.effective_rationalities / self._compute_grid_unit()
        likelihood = CompositeLikelihood(
            advice_counts,
            rationalities,
            self.response_biases,
            self.mixture_weights,
            self.config.composite_likelihood,
        )
        fit = fit_raters_to_pairs(
            likelihood,
            rationalities,
            self._evidence,
            self._population,
            self.reference,
            self.config.departure,
        )
        self.departures.set_probabilities(fit.departure_probabilities)
        self.departures.set_log_ratios(advice_counts, likelihood.log_ratios)
        unit = self._set_posteriors(fit.posterior, fit.widened_posterior)
        self._set_utility_variance(unit**2 * likelihood.utility_variance)
        # The next fit has another unit of β, and so of the differences.
        factor = unit * self._compute_grid_unit()
        self.mixture_weights = rescale_mixture_weights(likelihood.mixture_weights, factor)
        return fit.sign

    def _compute_grid_unit(self) -> float:
        """Return the effective β that is 1 on the grid. A rater counts as far as they share the utilities."""
        mean_rates = self.departures.probabilities @ DEPARTURE_RATES
        return compute_grid_unit(self.effective_rationalities, (1 - mean_rates) ** 2)

    def _set_utility_variance(self, variance: float) -> None:
        """Set the scale on which cells' answers saturate, from the `variance` of the options' utilities."""
        self.departures.utility_variance = self.config.departure.answer_information * variance

    def _fit_held_out_departures(
        self,
        utilities: LinearUtilityModel,
        answers: np.ndarray,
        advice_counts: AdviceCounts,
        held_out_utilities: np.ndarray,
    ) -> np.ndarray:
        """Fit the departures by cross-prediction, and return the held-out utilities of each answer's rater.

        `advice_counts` merges the log `answers`. `utilities` and `held_out_utilities` are relearned in place
        if the raters have cancelled each other, or if they may have followed a rater who is newly found to
        depart in most states.
        """
        config = self.config.departure
        departures = self.departures
        predictor = CrossPredictor(utilities, answers, self.response_biases, config)
        is_cancelled = predictor.is_cancelled(held_out_utilities)
        if is_cancelled:
            signs = predictor.find_relative_signs()
        else:
            _, negative = compute_sign_probabilities(self.posterior)
            signs = np.where(negative > SIGN_CONFIDENCE, -1.0, 1.0)

        ratios = predictor.compute_cell_ratios(signs)
        log_likelihoods = compute_rate_log_likelihoods(ratios, advice_counts.cell_raters, self.n_raters)
        was_sharing = departures.rates < 0.5
        rate_priors = compute_rate_priors(self.effective_rationalities, config)
        departures.set_probabilities(softmax(log_likelihoods + np.log(rate_priors), axis=1))
        departures.set_log_ratios(advice_counts, np.log(ratios))
        self._set_utility_variance(utilities.compute_utility_variance(advice_counts.unique_states))
        if is_cancelled or (was_sharing & (departures.rates > 0.5)).any():
            held_out_utilities[:] = utilities.replay_log(answers, signs, self.response_biases, departures)

        individual_utilities = signs[answers[:, RATER_COLUMN], None] * predictor.individual_utilities
        probabilities = departures.compute_shared_probabilities(answers)[:, None]
        return probabilities * held_out_utilities + (1 - probabilities) * individual_utilities

    def _fit_held_out_likelihood(self, answers: np.ndarray, held_out_utilities: np.ndarray) -> int:
        """Fit β to the likelihood of `answers` under `held_out_utilities`, and return the sign."""

        def fit_posterior(sign: int) -> RationalityPosterior:
            """Return the posterior of β for the utilities times `sign`."""
            return fit_held_out_posterior(
                self.build_likelihood(answers),
                np.ascontiguousarray(sign * held_out_utilities.T),
                answers[:, RATER_COLUMN],
                self.n_raters,
                self._population,
            )

        posterior = fit_posterior(1)
        sign = determine_sign(posterior, self.reference)
        if sign < 0:
            posterior = fit_posterior(sign)
        unit_logit_scale = np.abs(self.logit_scales).mean() / np.abs(posterior.means).mean()
        rms_difference = np.sqrt(2 * held_out_utilities.var(axis=1, ddof=1).mean())
        self._set_posteriors(
            posterior, marginalize_misspecification(posterior, 1, unit_logit_scale * rms_difference)
        )
        return sign

    def _set_posteriors(self, fitted: RationalityPosterior, reported: RationalityPosterior) -> float:
        """Set the effective β from the posterior `fitted`, and the reported β from `reported`.

        Returns:
            The β of `fitted` that is an effective β of 1.
        """
        self._population = fitted.population
        effective = compute_saturating_means(np.vstack([*fitted.iter_probabilities()]))
        unit = compute_rationality_unit(effective)
        self.effective_rationalities = effective / unit
        self._set_reported_posterior(reported)
        self.rationalities = self.posterior.rationalities / compute_rationality_unit(
            self.posterior.rationalities
        )
        return unit

    def _set_reported_posterior(self, posterior: RationalityPosterior) -> None:
        """Store `posterior`, under the constraint that the reference rater's β is positive."""
        self._evidence = posterior.evidence
        evidence = self._evidence.copy()
        if self.reference is not None and evidence.any():
            evidence[self.reference, RATIONALITY_GRID.rater_class != RaterClass.TYPICAL] = (
                EXCLUDED_LOG_LIKELIHOOD
            )
        self.posterior = RationalityPosterior.from_evidence(evidence, posterior.population.parameters)


@lru_cache(maxsize=1)  # an agent that asks questions needs them on every step
def _compute_diffuse_quantiles(posterior: RationalityPosterior, levels: tuple[float, ...]) -> np.ndarray:
    """Return the quantiles at `levels`, over the mean β, of `posterior` under a diffuse population."""
    posterior = replace(posterior, population=posterior.population.to_diffuse())
    sorted_grid, indices = posterior.compute_quantile_indices(np.array(levels))
    return sorted_grid[indices] / compute_rationality_unit(posterior.rationalities)
