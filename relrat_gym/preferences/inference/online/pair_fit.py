"""The fit of each rater's β and departure rate to the composite likelihood, by coordinate ascent.

The raters are updated one at a time. Two opposed raters who were updated together would both change sign.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relrat_gym.preferences.inference.identifiability import determine_sign
from relrat_gym.preferences.inference.online.composite_likelihood import CompositeLikelihood
from relrat_gym.preferences.inference.online.config import DepartureConfig
from relrat_gym.preferences.inference.online.departures import DEPARTURE_RATES, compute_rate_priors
from relrat_gym.preferences.inference.rationality_posterior import (
    EXCLUDED_LOG_LIKELIHOOD,
    RationalityPosterior,
    compute_relative_likelihoods,
    compute_saturating_means,
)
from relrat_gym.preferences.model.grid import RATIONALITY_GRID, RaterClass
from relrat_gym.preferences.model.population import Population

# The departure rate takes the place of this class.
_IS_ECCENTRIC = RATIONALITY_GRID.rater_class == RaterClass.ECCENTRIC
_ASINH_RATIONALITIES = np.arcsinh(RATIONALITY_GRID.rationality)
_GRID_RESOLUTION = RATIONALITY_GRID.rationality[0]  # the smallest positive β, and so a floor on its error
_IS_GUESSER = RATIONALITY_GRID.rater_class == RaterClass.GUESSER


class PairFit(NamedTuple):
    """The result of `fit_raters_to_pairs`.

    Attributes:
        posterior: The posterior of β, with the departure rate marginalized out, for the fitted prior on
            utility differences.
        widened_posterior: The same, allowing for the uncertainty of that prior.
        departure_probabilities: The posterior over `DEPARTURE_RATES`, shape (n_raters, n_rates).
        sign: −1 if the sign rule has negated every β, and otherwise 1.
    """

    posterior: RationalityPosterior
    widened_posterior: RationalityPosterior
    departure_probabilities: np.ndarray
    sign: int


def fit_raters_to_pairs(
    likelihood: CompositeLikelihood,
    rationalities: np.ndarray,
    evidence: np.ndarray,
    population: Population,
    reference: int | None,
    config: DepartureConfig,
) -> PairFit:
    """Fit each rater, the prior of `likelihood`, and the population.

    The departure rates restart from one common value, and the most decisive rater is evaluated first.
    Otherwise a rater who had once been followed would make all the others appear to depart.

    Args:
        likelihood: The picks. Its `log_ratios` are left at the result's.
        rationalities: The current β, shape (n_raters,), in the unit of the grid.
        evidence: The current log-likelihood of each rater on the grid, shape (n_raters, n_points).
        population: The current prior of β.
        reference: The rater whose β is positive by definition, or None if the majority's is.
        config: The prior of ε, and the solver's settings.
    """
    solver = _CoordinateAscent(likelihood, rationalities, evidence, population, config)
    posterior = solver.run_sweeps()
    sign = determine_sign(posterior, reference)
    if sign < 0:
        solver = _CoordinateAscent(likelihood, -solver.rationalities, solver.evidence, population, config)
        posterior = solver.run_sweeps()
    efficiencies = likelihood.compute_efficiencies(solver.rationalities)
    # This prior stays out of the sweeps. Guessers are recognized only against an expert who is trusted there.
    prior_ratios = compute_rate_priors(solver.rationalities, config) / config.rate_probabilities
    probabilities = solver.departure_probabilities * prior_ratios
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return PairFit(posterior, _temper_magnitudes(posterior, efficiencies), probabilities, sign)


def _temper_magnitudes(posterior: RationalityPosterior, exponents: np.ndarray) -> RationalityPosterior:
    """Return `posterior` with each rater's likelihood of |β| raised to their entry of `exponents`.

    The maximum for each sign is kept, and with it the evidence about the sign and against guessing.
    """
    evidence = posterior.evidence
    for rater_class in (RaterClass.TYPICAL, RaterClass.CONTRARY):
        mask = RATIONALITY_GRID.rater_class == rater_class
        maxima = evidence[:, mask].max(axis=1, keepdims=True)
        evidence[:, mask] = maxima + exponents[:, None] * (evidence[:, mask] - maxima)
    return replace(posterior, node_evidence=evidence)


class _CoordinateAscent:
    """The state of the sweeps over the raters.

    Attributes:
        rationalities: The β in each rater's message, shape (n_raters,).
        departure_probabilities: As in `PairFit`.
        evidence: Each rater's log-likelihood on the β grid, shape (n_raters, n_points).
    """

    def __init__(
        self,
        likelihood: CompositeLikelihood,
        rationalities: np.ndarray,
        evidence: np.ndarray,
        population: Population,
        config: DepartureConfig,
    ) -> None:
        """Start every rater at the initial rate in `config`. The rest are as in `fit_raters_to_pairs`."""
        n_raters = len(rationalities)
        self.likelihood = likelihood
        self.population = population
        self.config = config
        self.rationalities = rationalities.copy()
        self.departure_probabilities = np.tile(config.rate_probabilities, (n_raters, 1))
        self.evidence = np.tile(np.where(_IS_ECCENTRIC, EXCLUDED_LOG_LIKELIHOOD, 0), (n_raters, 1))
        self._rate_prior = np.array(config.rate_probabilities)[:, None]
        informative_prior = population.grid_probabilities * ~(_IS_GUESSER | _IS_ECCENTRIC)
        self._informative_prior = informative_prior / informative_prior.sum()
        self._guessing_probabilities = np.ones(n_raters)
        self._guessing_probabilities[likelihood.raters] = self._compute_guessing_probability(
            compute_relative_likelihoods(evidence[likelihood.raters], axis=1)
        )
        likelihood.set_raters(rationalities, config.initial_rate)

    def run_sweeps(self) -> RationalityPosterior:
        """Alternate the raters' updates with that of the prior, and then refit the population."""
        raters = sorted(self.likelihood.raters, key=lambda rater: -abs(self.rationalities[rater]))
        for sweep in range(self.config.max_sweeps):
            changes = [self._update_rater(rater) for rater in raters]
            self.likelihood.fit_prior()
            # The first sweep has evaluated raters against others who still had the initial rate.
            if sweep and max(changes, default=0) < self.config.sweep_tolerance:
                break
        return RationalityPosterior.fit_to_grid(self.evidence, self.population)

    def _update_rater(self, rater: int) -> float:
        """Evaluate `rater` against the others, replace their message, and return the change in their β.

        The change is in posterior standard deviations of asinh β.

        The others' messages are for point estimates of β, which the prior keeps above 0. If they all guess,
        they say nothing about the utilities, and this rater has the likelihood of ε = 1 at every ε. The two
        cases are mixed, so that raters who may be guessing cannot make an expert contrary or departing.
        """
        log_likelihoods = self.likelihood.remove_rater(rater).compute_joint_evidence()
        log_likelihoods[:, _IS_ECCENTRIC] = -np.inf
        joint = compute_relative_likelihoods(log_likelihoods)
        self._guessing_probabilities[rater] = 1
        others_guess_probability = self._guessing_probabilities.prod()
        joint = (1 - others_guess_probability) * joint + others_guess_probability * joint[-1]
        joint *= self._rate_prior
        likelihoods = joint.sum(axis=0)
        self.evidence[rater] = np.log(likelihoods)
        self._guessing_probabilities[rater] = self._compute_guessing_probability(likelihoods)

        joint *= self.population.grid_probabilities
        joint /= joint.sum()
        self.departure_probabilities[rater] = joint.sum(axis=1)
        probabilities = joint.sum(axis=0)
        previous = self.rationalities[rater]
        self.rationalities[rater] = compute_saturating_means(probabilities)
        departure_rate = self.departure_probabilities[rater] @ DEPARTURE_RATES
        self.likelihood.add_rater(rater, self.rationalities[rater], departure_rate)
        estimate = np.arcsinh(self.rationalities[rater])
        variance = probabilities @ (_ASINH_RATIONALITIES - estimate) ** 2
        return abs(estimate - np.arcsinh(previous)) / np.sqrt(variance + _GRID_RESOLUTION**2)

    def _compute_guessing_probability(self, likelihoods: np.ndarray) -> np.ndarray:
        """Return P(β = 0) at even prior odds, from `likelihoods`, whose last axis runs over the grid."""
        guessing = likelihoods @ _IS_GUESSER
        return guessing / (guessing + likelihoods @ self._informative_prior)
