"""The raters' response biases: one for each action, and one for approving the action that was taken.

The biases are added to the logits, and β does not multiply them. Most raters have none, so the action biases
and the approval bias each have a spike-and-slab prior, and are 0 unless the slab has the higher evidence.

A preference for an action can also be a fact about the environment: an *action effect*, the action's mean
utility over states. So the utilities are centered, and each rater has an offset for each action. Its prior
covers the effects that the other raters show, and those that the rater's own logit scale implies. Only an
offset outside that prior is a bias.

Arrays of biases have shape (n_raters, n_options + 1). A rater's *logit scale* is the factor from held-out
utilities to their logits. It is fitted with the biases, so that they explain only what the utilities cannot.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from relrat_gym._utils.jit import jit_compile
from relrat_gym.preferences.inference.online.adf import (
    ACTION_BIASES,
    APPROVAL_BIAS,
    MIN_PROBABILITY,
    compute_probabilities_and_scores,
)
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.config import DEFAULT_ONLINE_CONFIG, ResponseBiasConfig
from relrat_gym.preferences.model.advice_codes import (
    CHOICE_COLUMN,
    RATER_COLUMN,
    TAKEN_COLUMN,
)

# Each hypothesis says whether a rater has action biases, and whether they have an approval bias.
_HYPOTHESES = np.array(list(product([False, True], repeat=2)))
# The indices of the hypotheses with one kind of bias. Their sum has both.
_APPROVAL_HYPOTHESIS = 1
_ACTION_HYPOTHESIS = 2

# The parts of a rater's parameters, shape (n_options + 2,).
_BIASES = slice(None, -1)
_LOGIT_SCALE = -1


class BiasEstimates(NamedTuple):
    """The `biases`, shape (n_raters, n_options + 1), and the `logit_scales`, shape (n_raters,)."""

    biases: np.ndarray
    logit_scales: np.ndarray


class _RaterDerivatives(NamedTuple):
    """Each rater's log-likelihood, and its derivatives in the biases and the logit scale.

    Attributes:
        log_likelihood: Of the picks alone, shape (n_raters,).
        score: The gradient, shape (n_raters, n_options + 2).
        information: The Fisher information, shape (n_raters, n_options + 2, n_options + 2).
    """

    log_likelihood: np.ndarray
    score: np.ndarray
    information: np.ndarray


class _GaussianFactor(NamedTuple):
    """The log-density x · `natural_mean` − x · `precision` · x / 2. Leading axes are broadcast."""

    natural_mean: np.ndarray
    precision: np.ndarray

    def compute_mean(self) -> np.ndarray:
        """Return the maximum, with the shape of `natural_mean`."""
        return np.linalg.solve(self.precision, self.natural_mean[..., None])[..., 0]

    def compute_log_integral(self) -> np.ndarray:
        """Return the log of the density's integral, up to a constant for each dimension."""
        quadratic_form = (self.compute_mean() * self.natural_mean).sum(axis=-1)
        return (quadratic_form - np.linalg.slogdet(self.precision).logabsdet) / 2


def compute_bias_offsets(biases: np.ndarray, raters: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
    """Return what `biases` add to each answer's logits, shape (n_options, n_answers), or None if all are 0.

    `raters` and `taken` hold each answer's rater and the option that the agent took.
    """
    if not biases.any():
        return None
    offsets = biases[:, ACTION_BIASES].T.take(raters, axis=1)
    offsets[taken, np.arange(len(taken))] += biases[raters, APPROVAL_BIAS]
    return offsets


def describe_biases(
    biases: np.ndarray,
    option_names: Sequence[str],
    config: ResponseBiasConfig = DEFAULT_ONLINE_CONFIG.response_bias,
) -> str:
    """Return text such as "favours left; avoids approving" for one rater's `biases`, shape (n_options + 1,).

    It lists those of `option_names` whose bias differs from the median by over `config.min_reported_bias`.
    """
    action_biases = biases[ACTION_BIASES] - np.median(biases[ACTION_BIASES])
    named_biases = zip([*option_names, "approving"], [*action_biases, biases[APPROVAL_BIAS]], strict=True)
    return "; ".join(
        f"{'favours' if bias > 0 else 'avoids'} {name}"
        for name, bias in named_biases
        if abs(bias) > config.min_reported_bias
    )


def fit_response_biases(
    biases: np.ndarray,
    logit_scales: np.ndarray,
    votes: np.ndarray,
    held_out_utilities: np.ndarray,
    advice_counts: AdviceCounts,
    config: ResponseBiasConfig = DEFAULT_ONLINE_CONFIG.response_bias,
) -> BiasEstimates:
    """Fit each rater's biases and logit scale jointly by Newton's method.

    Args:
        biases: The starting biases, shape (n_raters, n_options + 1).
        logit_scales: The starting logit scales, shape (n_raters,).
        votes: How far each rater shows the action effects: 1, or 0 for a guesser, or −1 if contrary.
        held_out_utilities: For each row of `advice_counts`, utilities that were not fitted to it, shape
            (n_rows, n_options).
        advice_counts: The answers.
        config: The prior and the solver's settings.
    """
    solver = _BiasSolver(votes, held_out_utilities, advice_counts, config)
    estimates = BiasEstimates(biases, logit_scales)
    for _ in range(config.max_newton_steps):
        previous_biases = estimates.biases
        estimates = solver.take_newton_step(estimates)
        if np.abs(estimates.biases - previous_biases).max() < config.spike_std:
            return estimates
    return solver.reset_diverged_raters(estimates)


class _BiasSolver:
    """The data of one call of `fit_response_biases`, and the steps of its algorithm."""

    def __init__(
        self,
        votes: np.ndarray,
        held_out_utilities: np.ndarray,
        advice_counts: AdviceCounts,
        config: ResponseBiasConfig,
    ) -> None:
        """Store these arguments of `fit_response_biases`, and build the prior of each hypothesis."""
        self.votes = votes
        self.advice_counts = advice_counts
        self.config = config
        self.n_raters = len(votes)
        self.n_options = held_out_utilities.shape[1]
        means = advice_counts.counts @ held_out_utilities / advice_counts.counts.sum()
        self.action_means = means - means.mean()
        self.centered_utilities = held_out_utilities - self.action_means

        # Errors within a state are correlated, so hypotheses are compared with each cell as one answer.
        state_counts = advice_counts.count_states_by_rater(self.n_raters)
        answer_counts = np.bincount(advice_counts.raters, advice_counts.counts, self.n_raters)
        self.cell_weights = state_counts / (answer_counts + 1)

        # The prior variances have shape (n_raters, n_hypotheses, n_options + 2).
        self.is_slab = _HYPOTHESES.repeat([self.n_options, 1], axis=1)
        stds = np.where(self.is_slab, config.slab_std, config.spike_std)
        stds = np.column_stack([stds, np.full(len(stds), config.max_logit_scale)])
        self.prior_variances = np.tile(stds**2, (self.n_raters, 1, 1))
        chance_variances = config.chance_variance / (state_counts + 1)
        self.prior_variances[:, :, : self.n_options] += chance_variances[:, None, None]

    def take_newton_step(self, estimates: BiasEstimates) -> BiasEstimates:
        """Select each rater's hypothesis, and return `estimates` after a clipped Newton step under it."""
        # The likelihood is flat at a large bias, so hypotheses are compared by its expansion without one.
        null_offsets = self._compute_offsets(estimates)
        null_offsets[:, ACTION_BIASES] -= estimates.biases[:, ACTION_BIASES]
        natural_mean, information = self._expand_likelihood(null_offsets, estimates.logit_scales)
        weights = self.cell_weights[:, None]
        hypotheses = self._select_hypotheses(
            _GaussianFactor(weights * natural_mean, weights[:, None] * information),
            estimates,
        )
        offsets = self._compute_offsets(estimates)
        if estimates.biases[:, ACTION_BIASES].any():
            natural_mean, information = self._expand_likelihood(offsets, estimates.logit_scales)

        # The action offsets are free in this step, whether they are biases or effects.
        variances = self.prior_variances[np.arange(self.n_raters), hypotheses | _ACTION_HYPOTHESIS]
        precision = information + _to_diagonal(1 / variances)
        mean = _GaussianFactor(natural_mean, precision).compute_mean()
        biases = mean[:, _BIASES].clip(offsets - self.config.max_step, offsets + self.config.max_step)
        max_scale_steps = 1 + np.abs(estimates.logit_scales)
        scale_steps = mean[:, _LOGIT_SCALE].clip(-max_scale_steps, max_scale_steps)
        max_scale = self.config.max_logit_scale
        logit_scales = (estimates.logit_scales + scale_steps).clip(-max_scale, max_scale)
        biases[:, ACTION_BIASES] -= np.outer(logit_scales, self.action_means)
        return BiasEstimates(self.is_slab[hypotheses] * biases, logit_scales)

    def reset_diverged_raters(self, estimates: BiasEstimates) -> BiasEstimates:
        """Return `estimates` with zeros for the raters whom they predict worse than a uniform choice does.

        Newton's method can diverge where the held-out utilities are almost constant.
        """
        advice_counts = self.advice_counts
        pick_weights = advice_counts.counts * (advice_counts.choices < self.n_options)
        pick_counts = np.bincount(advice_counts.raters, pick_weights, self.n_raters)
        uniform_log_likelihood = -np.log(self.n_options) * pick_counts
        derivatives = self._compute_derivatives(self._compute_offsets(estimates), estimates.logit_scales)
        is_valid = derivatives.log_likelihood >= uniform_log_likelihood
        return BiasEstimates(estimates.biases * is_valid[:, None], estimates.logit_scales * is_valid)

    def _compute_offsets(self, estimates: BiasEstimates) -> np.ndarray:
        """Return what `estimates` add to the centered utilities' logits: biases and action effects."""
        offsets = estimates.biases.copy()
        offsets[:, ACTION_BIASES] += np.outer(estimates.logit_scales, self.action_means)
        return offsets

    def _compute_derivatives(self, offsets: np.ndarray, logit_scales: np.ndarray) -> _RaterDerivatives:
        """Return the derivatives at these `offsets` of the centered utilities, and `logit_scales`."""
        rows = self.advice_counts.rows
        counts = self.advice_counts.counts
        return _RaterDerivatives(
            *_accumulate_derivatives(offsets, logit_scales, self.centered_utilities, rows, counts)
        )

    def _expand_likelihood(self, offsets: np.ndarray, logit_scales: np.ndarray) -> _GaussianFactor:
        """Return the quadratic expansion at `offsets`, in the offsets and the step from `logit_scales`."""
        _, score, information = self._compute_derivatives(offsets, logit_scales)
        return _GaussianFactor(
            score + np.einsum("kij,kj->ki", information[:, :, _BIASES], offsets), information
        )

    def _select_hypotheses(self, likelihood: _GaussianFactor, estimates: BiasEstimates) -> np.ndarray:
        """Return each rater's most probable hypothesis, from the `likelihood` and the current `estimates`."""
        actions = slice(self.n_options)
        covariance = _to_diagonal(self.prior_variances)
        has_action_biases = np.asarray(estimates.biases[:, ACTION_BIASES].any(axis=1))
        effect_moments = self._compute_effect_moments(likelihood, has_action_biases)
        effect_moments += _to_outer_product(np.outer(estimates.logit_scales, self.action_means))
        covariance[:, :, actions, actions] += effect_moments[:, None]
        posterior = _GaussianFactor(
            likelihood.natural_mean[:, None], likelihood.precision[:, None] + np.linalg.inv(covariance)
        )
        log_prior = np.log(self.config.slab_probability) * _HYPOTHESES.sum(axis=1)
        log_evidence = posterior.compute_log_integral() - np.linalg.slogdet(covariance).logabsdet / 2
        return (log_evidence + log_prior).argmax(axis=1)

    def _compute_effect_moments(
        self, likelihood: _GaussianFactor, has_action_biases: np.ndarray
    ) -> np.ndarray:
        """Return the second moment of the action effects in each rater's logits, given the other raters.

        The `likelihood` of raters who have action biases (`has_action_biases`) says little about them. The
        shape is (n_raters, n_options, n_options).
        """
        # Integrating out a rater's own parameters leaves a factor on the effects.
        actions = slice(self.n_options)
        hypotheses = _APPROVAL_HYPOTHESIS + _ACTION_HYPOTHESIS * has_action_biases
        prior_precision = _to_diagonal(1 / self.prior_variances[np.arange(self.n_raters), hypotheses])
        cross_precision = likelihood.precision[:, :, actions]
        regression = np.linalg.solve(likelihood.precision + prior_precision, cross_precision)
        natural_mean = likelihood.natural_mean[:, actions] - np.einsum(
            "kia,ki->ka", regression, likelihood.natural_mean
        )
        natural_mean *= self.votes[:, None]
        precision = self.votes[:, None, None] ** 2 * (
            cross_precision[:, actions] - cross_precision.mT @ regression
        )

        other_precision = precision.sum(axis=0) - precision + np.eye(self.n_options) / self.config.slab_std**2
        covariance = np.linalg.inv(other_precision)
        mean = np.einsum("kab,kb->ka", covariance, natural_mean.sum(axis=0) - natural_mean)
        return _to_outer_product(mean) + covariance


def _to_outer_product(vectors: np.ndarray) -> np.ndarray:
    """Return v · vᵀ for each row v of `vectors`."""
    return vectors[:, :, None] * vectors[:, None]


def _to_diagonal(values: np.ndarray) -> np.ndarray:
    """Return the diagonal matrices whose diagonals are along the last axis of `values`."""
    return values[..., None] * np.eye(values.shape[-1])


@jit_compile
def _accumulate_derivatives(
    biases: np.ndarray,
    logit_scales: np.ndarray,
    held_out_utilities: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `_RaterDerivatives`. The information is the covariance of the choice's features.

    Args:
        biases: Shape (n_raters, n_options + 1).
        logit_scales: Shape (n_raters,).
        held_out_utilities: Shape (n_rows, n_options).
        rows: Rows of the log.
        counts: The count of each row.
    """
    n_raters = len(biases)
    n_options = held_out_utilities.shape[1]
    approval_index = n_options
    scale_index = n_options + 1
    n_parameters = n_options + 2
    log_likelihood = np.zeros(n_raters)
    score = np.zeros((n_raters, n_parameters))
    information = np.zeros((n_raters, n_parameters, n_parameters))
    feature_means = np.empty(n_parameters)
    for row in range(len(rows)):
        rater = rows[row, RATER_COLUMN]
        chosen = rows[row, CHOICE_COLUMN]
        taken = rows[row, TAKEN_COLUMN]
        count = counts[row]
        utilities = held_out_utilities[row]
        probabilities, logit_scores = compute_probabilities_and_scores(
            utilities, logit_scales[rater], biases[rater], chosen, taken
        )
        if chosen < n_options:
            log_likelihood[rater] += count * np.log(probabilities[chosen] + MIN_PROBABILITY)

        # Each option has three nonzero features. Add their second moments, and subtract the means' product.
        rater_information = information[rater]
        feature_means[approval_index] = probabilities[taken]
        feature_means[scale_index] = 0
        for option in range(n_options):
            probability = probabilities[option]
            utility = utilities[option]
            is_taken = option == taken
            feature_means[option] = probability
            feature_means[scale_index] += probability * utility
            for index, feature in ((option, 1.0), (approval_index, 1.0 * is_taken), (scale_index, utility)):
                score[rater, index] += count * logit_scores[option] * feature
                moment = count * probability * feature
                rater_information[option, index] += moment
                rater_information[approval_index, index] += moment * is_taken
                rater_information[scale_index, index] += moment * utility
        for first in range(n_parameters):
            for second in range(n_parameters):
                rater_information[first, second] -= count * feature_means[first] * feature_means[second]
    return log_likelihood, score, information
