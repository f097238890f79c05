"""The batch learner for a few weights on which every answer depends, such as those of a reward function.

Raters have random effects on the weights, and response biases. `fit_joint_model` approximates the posterior
covariance by its diagonal, so the weights are rotated to the Hessian's eigenvectors, where that is exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from relrat_gym.preferences.inference.batch.em import Estimate, fit_coefficients, fit_joint_model
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.batch.variational import LinearChoices, refine_posterior_mean
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG, SolverConfig
from relrat_gym.preferences.inference.estimates import RaterEstimates, WeightPosterior
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit, determine_sign
from relrat_gym.preferences.inference.misspecification import marginalize_misspecification
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG, PriorConfig
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import PairedLikelihood
from relrat_gym.preferences.model.priors import FixedNormalPrior, NormalPrior, Prior, ScaleMixturePrior
from relrat_gym.preferences.model.rank_breaking import break_choices
from relrat_gym.preferences.model.terms import Term, Terms

# The names of the terms.
WEIGHTS = "weights"
OFFSET = "offset"
RESPONSE_BIASES = "response biases"

# Known offsets enter the design matrix with a coefficient that this prior fixes at 1.
OFFSET_PRIOR = FixedNormalPrior(variance=1e-8, mean=1.0)


class ChoiceBlock(NamedTuple):
    """Choices among equally many options, with the logits β · features · w + bias_features · b + offsets.

    Here w is the weights, and b is the rater's response biases.

    Attributes:
        features: Shape (n_options, n_choices, n_weights).
        targets: The fraction of each choice that went to each option, shape (n_options, n_choices).
        raters: Each choice's rater index, shape (n_choices,).
        bias_features: Properties to which a rater may respond regardless of utility, such as being shown
            first, shape (n_options, n_choices, n_biases).
        counts: How often each choice was made.
        offsets: Known additions to the logits, which broadcast to the shape of `targets`.
    """

    features: np.ndarray
    targets: np.ndarray
    raters: np.ndarray
    bias_features: np.ndarray
    counts: np.ndarray | float = 1.0
    offsets: np.ndarray | float = 0.0

    def compute_logits(self, weights: np.ndarray, estimates: RaterEstimates) -> np.ndarray:
        """Return the logits for `weights` and the rater `estimates`, shape (n_options, n_choices)."""
        biases = (self.bias_features * estimates.response_biases[self.raters]).sum(axis=2)
        return estimates.logit_scales[self.raters] * (self.features @ weights) + biases + self.offsets

    def to_linear_choices(self, weights: np.ndarray, estimates: RaterEstimates) -> LinearChoices:
        """Return the choices expanded around `weights`, with the raters fixed at `estimates`."""
        jacobian = estimates.logit_scales[self.raters, None] * self.features
        return LinearChoices(self.compute_logits(weights, estimates), jacobian, self.counts * self.targets)

    def compute_information(self, probabilities: np.ndarray, second_moments: np.ndarray) -> np.ndarray:
        """Return the Fisher information about the weights, shape (n_weights, n_weights).

        Args:
            probabilities: The probability of each option, with the shape of `targets`.
            second_moments: Each rater's E[β²].
        """
        deviations = self.features - np.einsum("oc,ocw->cw", probabilities, self.features)
        curvatures = probabilities * self.counts * second_moments[self.raters]
        return np.tensordot(curvatures[..., None] * deviations, deviations, axes=([0, 1], [0, 1]))


# Maps the weights and `RaterEstimates.logit_scales` to the choices, linearized around those weights.
Linearization = Callable[[np.ndarray, np.ndarray], Sequence[ChoiceBlock]]


def fit_weights(
    linearize: Linearization,
    mean: np.ndarray,
    estimates: RaterEstimates,
    *,
    prior_std: float | None = None,
    reference: int | None = None,
    initial_signs: np.ndarray | None = None,
    config: SolverConfig = DEFAULT_SOLVER_CONFIG,
    prior_config: PriorConfig = DEFAULT_PRIOR_CONFIG,
) -> tuple[WeightPosterior, RaterEstimates]:
    """Fit weights and raters by the Gauss–Newton method, with a line search.

    Args:
        linearize: Given the weights and `RaterEstimates.logit_scales`, returns the choices with their logits
            linearized around those weights. The choices and their order must not depend on the arguments.
        mean: The initial weights, shape (n_weights,).
        estimates: The initial rater estimates. If their `posterior` is None, the β are fixed.
        prior_std: The prior standard deviation of each weight. By default it is estimated.
        reference: The index of a rater whose β is positive by definition. By default the majority's is.
        initial_signs: The signs of β from which each rater update starts. If given, any number of raters may
            be contrary, and the caller must check the result's orientation.
        config: The solver's settings.
        prior_config: The hyperparameters.

    Returns:
        The posterior of the weights, and the updated rater estimates.
    """
    rater_update_steps = () if estimates.posterior is None else config.rater_update_steps
    needs_rater_update = bool(rater_update_steps)

    blocks = linearize(mean, estimates.logit_scales)
    # The priors are stated in normalized features, so the objective needs one scale for all linearizations.
    blocks_at_zero = linearize(0 * mean, estimates.logit_scales) if mean.any() else blocks
    feature_scale = compute_feature_scale(blocks_at_zero)
    terms = _build_terms(len(mean), estimates, prior_std and prior_std * feature_scale, prior_config)
    for step_index in range(config.max_gauss_newton_steps):
        # Build a linear model of weighted pairs, in normalized and rotated coordinates.
        pairs = _WeightedPairs.from_blocks(blocks, mean, estimates, config.min_pair_weight)
        rotation = pairs.compute_hessian_eigenvectors()
        designs = [pairs.to_design(rotation / feature_scale, terms)]
        initial_weights = feature_scale * mean @ rotation
        coefficients = np.r_[initial_weights, 1, estimates.response_biases.ravel()][: terms.size]

        if step_index in rater_update_steps:
            # Offsets that were linearized at a negative β are valid only for that sign.
            keeps_signs = pairs.offsets.any() & (step_index > 0)
            kept_signs = np.where(keeps_signs & (estimates.logit_scales < 0), -1, 1)
            linear_fit = fit_joint_model(
                designs,
                terms,
                estimates.parameters.n_raters,
                coefficients,
                outliers="minority" if reference is None and initial_signs is None else "any",
                initial_signs=kept_signs if initial_signs is None else initial_signs,
                config=config,
                prior_config=replace(prior_config, camp_odds=prior_config.trainer_camp_odds),
            )
            needs_rater_update = False
        else:
            linear_fit = fit_coefficients(designs, terms, estimates.parameters, coefficients, config=config)
        estimates, unit = _update_estimates(estimates, linear_fit, reference)

        # Step to the linear model's solution, in the original units.
        columns = terms.slices[WEIGHTS]
        solution = unit * linear_fit.posterior.mean[columns] / feature_scale
        precision = linear_fit.posterior.precision[columns] * (feature_scale / unit) ** 2
        step = solution - mean @ rotation
        step_norm = float(np.sqrt(step**2 @ precision))
        min_step_norm = config.gauss_newton_tolerance * np.sqrt(len(mean))
        step_size = 1.0
        if linear_fit.rater_posterior is not None or not mean.any():
            # New rater estimates can change the weights' unit and sign, and zero weights have no direction.
            # In either case the current weights are no baseline for the step.
            blocks = linearize(mean + rotation @ step, estimates.logit_scales)
        elif step_norm >= min_step_norm:
            step_size, blocks = _line_search(
                linearize, blocks, estimates, _Step(mean, rotation @ step, step_norm), min_step_norm, config
            )
        mean = mean + step_size * rotation @ step
        converged = bool(step_norm < min_step_norm)
        if converged and not needs_rater_update:
            break

    posterior = WeightPosterior(mean, rotation / np.sqrt(precision), converged)
    if estimates.posterior is None and config.refines_mean:
        choices = [block.to_linear_choices(mean, estimates) for block in blocks]
        prior_precision = linear_fit.posterior.terms.prior_precision[columns.start] * feature_scale**2
        posterior = refine_posterior_mean(posterior, choices, prior_precision, config)
    return posterior, estimates


class _Step(NamedTuple):
    """The step from the weights `origin` to the linear model's solution, `origin` + `direction`."""

    origin: np.ndarray
    direction: np.ndarray
    norm: float  # in posterior standard errors


def _line_search(
    linearize: Linearization,
    blocks: Sequence[ChoiceBlock],
    estimates: RaterEstimates,
    step: _Step,
    min_step_norm: float,
    config: SolverConfig,
) -> tuple[float, Sequence[ChoiceBlock]]:
    """Return the first halving of `step` that meets the Armijo condition, and the linearization there.

    The objective is the log-posterior of the linear model `blocks`, plus the log-likelihood's linearization
    error under the rater `estimates`. So a linear model always takes the whole step.

    Where the optimal policy changes, the objective has a ridge, and any step across it can fail. If the steps
    down to `min_step_norm` do, the result is a step size of 0 and the average of the two sides'
    linearizations. That is a subgradient, so the next step follows the ridge.
    """
    step_size = 1.0
    while True:
        weights = step.origin + step_size * step.direction
        new_blocks = linearize(weights, estimates.logit_scales)
        linear_increase = (step_size - step_size**2 / 2) * step.norm**2
        increase = linear_increase + _compute_linearization_error(blocks, new_blocks, weights, estimates)
        if increase >= config.armijo_fraction * step_size * step.norm**2:
            return step_size, new_blocks
        if step_size * step.norm < min_step_norm:
            return 0.0, [
                old._replace(
                    features=(old.features + new.features) / 2, offsets=(old.offsets + new.offsets) / 2
                )
                for old, new in zip(blocks, new_blocks, strict=True)
            ]
        step_size /= 2


def _compute_linearization_error(
    blocks: Sequence[ChoiceBlock],
    exact_blocks: Sequence[ChoiceBlock],
    weights: np.ndarray,
    estimates: RaterEstimates,
) -> float:
    """Return the log-likelihood of `weights` under `exact_blocks`, minus that under `blocks`.

    `exact_blocks` are linearized at `weights`. Answers are weighted by the `sample_weights` of `estimates`.
    """
    error = 0.0
    for block, exact_block in zip(blocks, exact_blocks, strict=True):
        exact_log_probabilities = log_softmax(exact_block.compute_logits(weights, estimates), axis=0)
        linear_log_probabilities = log_softmax(block.compute_logits(weights, estimates), axis=0)
        answer_weights = block.counts * block.targets * estimates.sample_weights[block.raters]
        error += (answer_weights * (exact_log_probabilities - linear_log_probabilities)).sum()
    return error


class _WeightedPairs(NamedTuple):
    """The result of rank breaking, with one row for each pair.

    Attributes:
        raters: The rater index.
        weights: The pair's weight in the likelihood.
        curvatures: The weighted negative second derivative with respect to the utility difference.
        features: The winner's features minus the loser's, shape (n_pairs, n_weights).
        offsets: The same difference of the offsets.
        bias_features: The same difference of the bias features, shape (n_pairs, n_biases).
    """

    raters: np.ndarray
    weights: np.ndarray
    curvatures: np.ndarray
    features: np.ndarray
    offsets: np.ndarray
    bias_features: np.ndarray

    @classmethod
    def from_blocks(
        cls, blocks: Sequence[ChoiceBlock], mean: np.ndarray, estimates: RaterEstimates, min_weight: float
    ) -> "_WeightedPairs":
        """Return the pairs of all `blocks`, sorted by rater. The other arguments are as in `from_block`."""
        block_pairs = [cls.from_block(block, mean, estimates, min_weight) for block in blocks]
        pairs = cls(*(np.concatenate(arrays) for arrays in zip(*block_pairs, strict=True)))
        order = pairs.raters.argsort(kind="stable")
        return cls(*(array[order] for array in pairs))

    @classmethod
    def from_block(
        cls, block: ChoiceBlock, mean: np.ndarray, estimates: RaterEstimates, min_weight: float
    ) -> "_WeightedPairs":
        """Return the pairs of `block` above `min_weight`, under the weights `mean` and rater `estimates`."""
        logit_scales = estimates.logit_scales[block.raters]
        offsets = np.broadcast_to(block.offsets, block.targets.shape)
        probabilities = softmax(block.compute_logits(mean, estimates), axis=0)

        pairs = break_choices(block.targets > 0, probabilities, min_weight)
        winners = (pairs.winners, pairs.choices)
        losers = (pairs.losers, pairs.choices)
        weights = (block.counts * block.targets)[winners] * pairs.weights
        curvatures = (
            weights
            * logit_scales[pairs.choices] ** 2
            * probabilities[winners]
            * probabilities[losers]
            / pairs.weights**2
        )
        return cls(
            raters=block.raters[pairs.choices],
            weights=weights,
            curvatures=curvatures,
            features=block.features[winners] - block.features[losers],
            offsets=offsets[winners] - offsets[losers],
            bias_features=block.bias_features[winners] - block.bias_features[losers],
        )

    def compute_hessian_eigenvectors(self) -> np.ndarray:
        """Return the eigenvectors of the log-likelihood's Hessian with respect to the weights, as columns."""
        return np.linalg.eigh(self.features.T * self.curvatures @ self.features).eigenvectors

    def to_design(self, basis: np.ndarray, terms: Terms) -> DesignBlock:
        """Return the design block for `terms`, with the features multiplied by the matrix `basis`."""
        bias_features = self.bias_features[:, : terms.size - terms.n_reported]
        values = np.column_stack([self.features @ basis, self.offsets, bias_features])
        columns = np.tile(np.arange(values.shape[1]), (len(values), 1))
        # Each rater has their own range of bias coefficients.
        columns[:, terms.n_reported :] += bias_features.shape[1] * self.raters[:, None]
        likelihood = PairedLikelihood(np.ones(len(values)))
        return DesignBlock.from_entries(
            likelihood, columns[None], values[None], self.raters, self.weights, terms
        )


def compute_feature_scale(blocks: Sequence[ChoiceBlock]) -> float:
    """Return the divisor that makes the options in `blocks` differ as much as one-hot items do."""
    variances = np.concatenate([block.features.var(axis=0, ddof=1).sum(axis=1) for block in blocks])
    return float(np.sqrt(variances.mean())) or 1.0


def _build_terms(
    n_weights: int, estimates: RaterEstimates, prior_std: float | None, prior_config: PriorConfig
) -> Terms:
    """Return the terms for `n_weights` weights, the offset and, unless β is fixed in `estimates`, the biases.

    The weights have the standard deviation `prior_std`, or one that is estimated under `prior_config`.
    """
    weight_prior: Prior = (
        FixedNormalPrior(prior_std**2) if prior_std else NormalPrior(max_std=prior_config.max_weight_std)
    )
    terms = [
        Term(WEIGHTS, n_weights, weight_prior, random_effect_scale=1),
        Term(OFFSET, 1, OFFSET_PRIOR, is_scaled=False),
    ]
    if estimates.posterior is not None:
        bias_prior = ScaleMixturePrior(prior_config.weak_effect_std**2)
        n_biases = estimates.response_biases.size
        terms.append(Term(RESPONSE_BIASES, n_biases, bias_prior, is_scaled=False, is_nuisance=True))
    return Terms(terms)


def _update_estimates(
    previous: RaterEstimates, linear_fit: Estimate, reference: int | None
) -> tuple[RaterEstimates, float]:
    """Return the `previous` estimates updated from `linear_fit`, and the factor to apply to its weights.

    The factor makes the mean β 1, and gives the `reference` rater, if there is one, a positive β.
    """
    if previous.posterior is None:
        return previous, 1.0
    posterior = linear_fit.posterior
    biases = posterior.mean[posterior.terms.slices[RESPONSE_BIASES]].reshape(previous.response_biases.shape)
    rater_posterior = linear_fit.rater_posterior
    if rater_posterior is None:
        return previous._replace(response_biases=biases), 1.0

    raters = posterior.raters
    sign = 1 if reference is None else determine_sign(rater_posterior, reference)
    unit = sign * compute_rationality_unit(sign * raters.rationality)
    rms_logit = _compute_rms_difference(posterior) / np.exp(rater_posterior.population.location)
    reported = marginalize_misspecification(rater_posterior, sign, rms_logit)
    design_effects = 1 + raters.random_effect_variance * posterior.mean_information
    estimates = RaterEstimates(
        rationalities=reported.rationalities / compute_rationality_unit(reported.rationalities),
        posterior=reported,
        parameters=RaterParameters(
            raters.rationality / unit, raters.moment_ratio, raters.random_effect_variance * unit**2
        ),
        sample_weights=raters.moment_ratio / design_effects,
        response_biases=biases,
    )
    return estimates, unit


def _compute_rms_difference(posterior: LaplacePosterior) -> float:
    """Return the weighted root mean square of the utility differences of the pairs in `posterior`."""
    design = posterior.blocks[0].design
    weights = posterior.mean * posterior.terms.is_scaled
    differences = design.compute_logits(design.gather_coefficients(weights))[0]
    return float(np.sqrt(np.average(differences**2, weights=design.weights)))
