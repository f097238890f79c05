"""The batch learner, against finite differences, dense linear algebra and a general optimizer."""

import numpy as np
import pytest
from scipy import optimize, special

from relrat_gym.preferences.inference.batch.covariance import compute_covariance
from relrat_gym.preferences.inference.batch.em import fit_coefficients, fit_joint_model
from relrat_gym.preferences.inference.batch.gauss_newton import ChoiceBlock, fit_weights
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.estimates import RaterEstimates
from relrat_gym.preferences.inference.marginal.raters import compute_marginal_scale
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.priors import FixedNormalPrior, NormalPrior
from relrat_gym.preferences.model.terms import Term, Terms
from tests.preferences.inference.designs import (
    build_pair_design,
    simulate_choice_design,
    simulate_pair_design,
)

UTILITIES = np.linspace(-1.5, 1.5, 8)
ITEM_TERMS = Terms([Term("items", 8, NormalPrior(), random_effect_scale=1)])


def fit_simulated_raters(rationalities, answers_per_rater=200, **options):
    """Return the joint fit to comparisons of `UTILITIES` by raters with these `rationalities`."""
    design = simulate_pair_design(rationalities, UTILITIES, answers_per_rater, ITEM_TERMS)
    return fit_joint_model([design], ITEM_TERMS, len(rationalities), np.zeros(8), **options)


def test_gradient_and_covariance_match_finite_differences():
    rng = np.random.default_rng(0)
    terms = Terms([Term("items", 5, FixedNormalPrior(2.0))])
    first_items, second_items = rng.permuted(np.tile(np.arange(5), (40, 1)), axis=1).T[:2]
    design = build_pair_design(first_items, second_items, rng.random(40), np.arange(40) // 20, terms)
    raters = RaterParameters.from_fixed(np.array([2, -0.5]))
    point, direction = rng.normal(size=(2, 5))
    below, centre, above = (
        LaplacePosterior.from_coefficients([design], terms, raters, point + step * direction)
        for step in (-1e-5, 0, 1e-5)
    )
    assert centre.gradient @ direction == pytest.approx((above.log_density - below.log_density) / 2e-5)
    factor = compute_covariance(centre).factor
    assert factor @ factor.T @ (below.gradient - above.gradient) / 2e-5 == pytest.approx(direction)


def test_newton_step_with_random_effects_matches_dense_solution():
    # At the origin every answer has the score y − ½ and the curvature ¼.
    terms = Terms([Term("items", 2, FixedNormalPrior(2.0), random_effect_scale=1)])
    outcomes = np.array([1, 1, 1, 0, 1, 0])
    rater_indices = np.repeat([0, 1], 3)
    design = build_pair_design([0] * 6, [1] * 6, outcomes, rater_indices, terms)
    raters = RaterParameters(np.ones(2), np.ones(2), random_effect_variance=np.full(2, 0.25))
    config = SolverConfig(cg_tolerance=1e-10)
    posterior = LaplacePosterior.from_coefficients([design], terms, raters, np.zeros(2), config=config)

    updated = posterior.take_newton_step()

    matrix = np.kron(np.column_stack([np.ones(6), np.eye(2)[rater_indices]]), [1, -1])
    hessian = matrix.T @ matrix / 4 + np.diag([0.5, 0.5, 4, 4, 4, 4])
    expected = np.linalg.solve(hessian, matrix.T @ (outcomes - 0.5))
    assert np.r_[updated.mean, updated.blocks[0].random_effects] == pytest.approx(expected)


def test_effective_precision_of_one_rater_is_bounded_by_random_effect_variance():
    terms = Terms([Term("items", 2, FixedNormalPrior(1.0), random_effect_scale=1)])
    design = build_pair_design([0] * 400, [1] * 400, [1] * 400, np.zeros(400, int), terms)
    raters = RaterParameters(np.ones(1), np.ones(1), random_effect_variance=np.array([0.5]))
    posterior = LaplacePosterior.from_coefficients([design], terms, raters, np.zeros(2))
    # The difference has the variance 1 / (400 · ¼) from the answers, and 2 · 0.5 from the random effects.
    assert 1 / posterior.data_precision == pytest.approx([1.01, 1.01])


def test_flat_prior_gives_maximum_likelihood_estimate():
    rationalities = np.array([0.5, 1.5])
    design, terms = simulate_choice_design(rationalities, 1, 300, FixedNormalPrior())
    answer_rationalities = rationalities.repeat(np.diff(design.answer_offsets))

    def compute_loss(utilities):
        log_probabilities = special.log_softmax(np.outer(answer_rationalities, utilities), axis=1)
        return -log_probabilities[np.arange(300), design.likelihood.chosen].sum()

    raters = RaterParameters.from_fixed(rationalities)
    actual = fit_coefficients([design], terms, raters, np.zeros(4)).posterior.mean
    expected = optimize.minimize(compute_loss, np.zeros(4)).x
    assert actual - actual.mean() == pytest.approx(expected - expected.mean(), abs=2e-3)


@pytest.mark.parametrize("std", [0.5, 2.0])
def test_empirical_bayes_recovers_standard_deviation_of_utilities(std):
    utilities = std * special.ndtri((np.arange(100) + 0.5) / 100)
    terms = Terms([Term("items", 100, NormalPrior())])
    design = simulate_pair_design([1], utilities, 4000, terms)
    estimate = fit_coefficients([design], terms, RaterParameters.from_fixed(np.ones(1)), np.zeros(100))
    assert np.sqrt(estimate.posterior.terms.members[0].prior.variance) == pytest.approx(std, rel=0.1)


@pytest.mark.parametrize("rationalities", [[0.5, 1, 1.5], [0, 2, 1], [2, 1, 2, 1, -1], [1, 1, 1]])
def test_rationalities_are_recovered_from_five_answers_per_set(rationalities):
    design, terms = simulate_choice_design(rationalities, 2000, 5, NormalPrior())
    estimate = fit_joint_model([design], terms, len(rationalities), np.zeros(terms.size))
    actual = estimate.rater_posterior.rationalities
    assert actual / actual.mean() == pytest.approx(rationalities, abs=0.3)


@pytest.mark.parametrize(
    ("config", "expected_reason"),
    [
        (SolverConfig(), ""),
        (SolverConfig(max_em_iterations=1), "the rater estimates had not converged after 1 EM iterations"),
        (SolverConfig(armijo_fraction=10, max_line_search_steps=5), "the line search stalled"),
    ],
)
def test_failure_reason_names_the_solver_limit(config, expected_reason):
    assert fit_simulated_raters([2, 1, 0], config=config).failure_reason == expected_reason


@pytest.mark.parametrize("rationalities", [[1, 1, -3], [1, 1, 1, -10, -10], [1, 1, 1, 1, -3, -3, -3]])
def test_decisive_contrary_minority_is_reversed(rationalities):
    estimate = fit_simulated_raters(rationalities)
    assert np.sign(estimate.rater_posterior.rationalities).tolist() == np.sign(rationalities).tolist()
    assert np.corrcoef(estimate.posterior.mean, UTILITIES)[0, 1] > 0.98


def test_marginal_scale_reproduces_pooled_log_odds():
    terms = Terms([Term("items", 2, NormalPrior(), random_effect_scale=1)])
    design = simulate_pair_design([2] * 8 + [0] * 2, np.array([0.5, -0.5]), 300, terms)
    estimate = fit_joint_model([design], terms, 10, np.zeros(2))
    scales, _ = compute_marginal_scale(
        estimate.posterior, estimate.rater_posterior, special.expit, np.zeros(10, int), prompt_variance=0.0
    )
    first_utility, second_utility = estimate.posterior.mean
    expected = special.logit(0.8 * special.expit(2) + 0.2 * 0.5)
    assert scales[-1] * (first_utility - second_utility) == pytest.approx(expected, abs=0.1)


def test_gauss_newton_on_pairs_matches_multinomial_logit_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4, 2000, 3))
    chosen = (features @ [1.0, -0.5, 0.0] + rng.gumbel(size=(4, 2000))).argmax(axis=0)
    block = ChoiceBlock(features, np.eye(4)[:, chosen], np.zeros(2000, int), np.zeros((4, 2000, 1)))

    def compute_loss(weights):
        return -special.log_softmax(features @ weights, axis=0)[chosen, np.arange(2000)].mean()

    estimates = RaterEstimates.from_prior(1, 1, fixed_rationalities=np.ones(1))
    posterior, _ = fit_weights(lambda weights, scales: [block], np.zeros(3), estimates, prior_std=10.0)
    assert posterior.converged
    assert posterior.mean == pytest.approx(optimize.minimize(compute_loss, np.zeros(3)).x, abs=5e-3)
