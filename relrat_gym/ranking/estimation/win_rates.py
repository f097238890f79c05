"""Estimates of pairwise win rates that do not assume transitive preferences.

A match is a pair of items on one criterion. Each match has an independent coefficient.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from relrat_gym.preferences.inference.batch.em import fit_joint_model
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.model.attenuation import LOGISTIC_ATTENUATION, attenuate_mean
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import PairedLikelihood
from relrat_gym.preferences.model.priors import NormalPrior
from relrat_gym.preferences.model.terms import Term, Terms

# With a smaller effective number of raters, the variance between them is too poorly estimated for a cluster
# bootstrap, so single answers are resampled.
MIN_BOOTSTRAP_RATERS = 8


@dataclass(frozen=True, eq=False)
class MatchAnswers:
    """The distinct answers, sorted by rater. Each field has shape (n_answers,).

    Attributes:
        matches: The match index. Every match has at least one answer.
        raters: The rater index.
        scores: The score of the match's first item.
        weights: The total weight of the identical answers.
    """

    matches: np.ndarray
    raters: np.ndarray
    scores: np.ndarray
    weights: np.ndarray

    def sample_rater_weights(self, rng: np.random.Generator) -> np.ndarray | None:
        """Draw each rater's Bayesian bootstrap weight from `rng`, or return None if raters are too few."""
        totals = np.bincount(self.raters, self.weights)
        effective_count = totals.sum() ** 2 / (totals @ totals)  # Kish's effective sample size
        if effective_count < MIN_BOOTSTRAP_RATERS:
            return None
        # With this gamma shape, the percentile interval of a mean is as wide as Student's t interval.
        quantile_ratio = ndtri(0.975) / stdtrit(effective_count - 1, 0.975)
        shape = ((effective_count - 1) * quantile_ratio**2 - 1) / effective_count
        return rng.gamma(shape, 1 / shape, len(totals))


class EmpiricalWinRates:
    """Each match's observed win rate, with all raters weighted equally.

    Attributes:
        rates: The win rate of each match's first item, shape (n_matches,).
    """

    def __init__(self, answers: MatchAnswers) -> None:
        """Compute the win rates of `answers`."""
        self._answers = answers
        self.rates = self._compute_rates(answers.weights, prior_wins=0, prior_losses=0)

    def resample_rates(self, rng: np.random.Generator) -> np.ndarray:
        """Return one Bayesian bootstrap replicate of `rates`, drawn from `rng`."""
        answers = self._answers
        rater_weights = answers.sample_rater_weights(rng)
        weights = (
            rng.gamma(answers.weights)
            if rater_weights is None
            else answers.weights * rater_weights[answers.raters]
        )
        # Without Jeffreys' prior, a match with one answer would have no uncertainty.
        prior_wins, prior_losses = rng.gamma(0.5, size=(2, len(self.rates)))
        return self._compute_rates(weights, prior_wins, prior_losses)

    def _compute_rates(
        self, weights: np.ndarray, prior_wins: np.ndarray | float, prior_losses: np.ndarray | float
    ) -> np.ndarray:
        """Return the win rates for the answers' `weights`, plus `prior_wins` and `prior_losses`."""
        wins = np.bincount(self._answers.matches, weights * self._answers.scores)
        totals = np.bincount(self._answers.matches, weights)
        return (wins + prior_wins) / (totals + (prior_wins + prior_losses))


class RaterWeightedWinRates:
    """Each match's win rate for a rater with the mean β, fitted jointly with all β and random effects.

    Attributes:
        estimate: The joint fit.
        rates: The win rate of each match's first item, shape (n_matches,).
    """

    def __init__(self, answers: MatchAnswers, rater_count: int) -> None:
        """Fit the `answers` of `rater_count` raters."""
        terms = Terms([Term("matches", answers.matches.max() + 1, NormalPrior(), random_effect_scale=1)])
        columns = answers.matches[None, :, None]
        values = np.ones((1, 1, 1))
        design = DesignBlock.from_entries(
            PairedLikelihood(answers.scores), columns, values, answers.raters, answers.weights, terms
        )
        self._answers = answers
        self.estimate = fit_joint_model([design], terms, rater_count, np.zeros(terms.size))
        posterior = self.estimate.posterior
        self._mean_rationality = compute_rationality_unit(posterior.raters.rationality)
        self._random_effect_variance = np.median(posterior.raters.random_effect_variance)
        self.rates = self._compute_rates(posterior.mean, 1 / posterior.precision)

    def resample_rates(self, rng: np.random.Generator) -> np.ndarray:
        """Return one replicate of `rates`, drawn from `rng`.

        It is one Newton step for resampled raters and prior means or, with few raters, a posterior sample.
        """
        posterior = self.estimate.posterior
        rater_weights = self._answers.sample_rater_weights(rng)
        noise = rng.normal(size=len(posterior.mean))
        if rater_weights is None:
            return self._compute_rates(posterior.mean + noise / np.sqrt(posterior.precision), 0)
        (block,) = posterior.blocks
        cell_weights = rater_weights[block.design.cell_raters]
        prior_precision = posterior.terms.prior_precision
        gradient = block.design.sum_by_coefficient((cell_weights - 1) * block.score) + noise * np.sqrt(
            prior_precision
        )
        precision = (
            block.design.sum_by_coefficient(cell_weights * block.effective_precision) + prior_precision
        )
        return self._compute_rates(posterior.mean + gradient / precision, 0)

    def _compute_rates(self, means: np.ndarray, variances: np.ndarray | float) -> np.ndarray:
        """Return the marginal win rates for coefficients with these `means` and `variances`."""
        rationality = self._mean_rationality
        total_variances = variances + self._random_effect_variance
        return expit(
            attenuate_mean(rationality * means, total_variances, LOGISTIC_ATTENUATION * rationality**2)
        )
