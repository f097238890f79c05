"""The evidence about raters, against quadrature, a reference implementation and closed forms."""

import numpy as np
import pytest
from scipy.special import expit

from relrat_gym.preferences.inference.batch.em import fit_coefficients
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.evidence.cavity import compute_cavity, compute_evidence
from relrat_gym.preferences.inference.evidence.gaussian import estimate_precisions
from relrat_gym.preferences.inference.evidence.held_out import fit_held_out_posterior
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.grid import EVIDENCE_NODES
from relrat_gym.preferences.model.likelihoods import PairedLikelihood
from relrat_gym.preferences.model.population import Population
from relrat_gym.preferences.model.priors import FixedNormalPrior
from relrat_gym.preferences.model.terms import Term, Terms
from tests.preferences.inference import reference_ep
from tests.preferences.inference.designs import build_pair_design, simulate_pair_design

MODERATE_NODES = np.flatnonzero((np.abs(EVIDENCE_NODES.rationality) < 2) & (EVIDENCE_NODES.rationality != 0))


def compute_single_rater_evidence(utilities, first_items, second_items, outcomes, variance):
    """Return the evidence about one rater with this random effect `variance`, for known `utilities`."""
    terms = Terms([Term("items", len(utilities), FixedNormalPrior(1e-6, utilities), random_effect_scale=1)])
    design = build_pair_design(first_items, second_items, outcomes, np.zeros(len(outcomes), int), terms)
    posterior = fit_coefficients([design], terms, RaterParameters.from_fixed(np.ones(1)), utilities).posterior
    return compute_evidence(posterior, np.full(EVIDENCE_NODES.size, variance))


class DisjointPairs:
    """Eight pairs of items, each compared four times, so the evidence is a product of eight 1-D integrals."""

    differences = np.linspace(-1.5, 1.5, 8)
    utilities = np.r_[differences, np.zeros(8)]
    pairs = np.repeat(np.arange(8), 4)
    outcomes = np.random.default_rng(0).random(32) < expit(differences[pairs])

    def compute_evidence(self, variance):
        return compute_single_rater_evidence(
            self.utilities, self.pairs, self.pairs + 8, self.outcomes, variance
        )

    def integrate_evidence(self, rationality, variance):
        nodes, weights = np.polynomial.hermite_e.hermegauss(80)
        wins = np.bincount(self.pairs, self.outcomes)
        probabilities = expit(rationality * (self.differences + np.sqrt(2 * variance) * nodes[:, None]))
        return np.log(
            weights @ (probabilities**wins * (1 - probabilities) ** (4 - wins)) / weights.sum()
        ).sum()


@pytest.mark.parametrize("variance", [0.0, 0.5])
def test_log_evidence_matches_quadrature(variance):
    problem = DisjointPairs()
    log_likelihoods = problem.compute_evidence(variance).log_likelihood[0]
    for node in np.flatnonzero(np.abs(EVIDENCE_NODES.rationality) < 2):
        expected = problem.integrate_evidence(EVIDENCE_NODES.rationality[node], variance)
        assert log_likelihoods[node] == pytest.approx(expected, rel=0.02)


def test_evidence_scores_match_finite_differences_of_quadrature():
    problem = DisjointPairs()
    integrate = problem.integrate_evidence
    evidence = problem.compute_evidence(0.5)
    for node in MODERATE_NODES:
        beta = EVIDENCE_NODES.rationality[node]
        rationality_score = (integrate(beta + 1e-4, 0.5) - integrate(beta - 1e-4, 0.5)) / 2e-4
        variance_score = (integrate(beta, 0.5 + 1e-4) - integrate(beta, 0.5 - 1e-4)) / 2e-4
        assert evidence.rationality_score[0, node] == pytest.approx(rationality_score, rel=0.1, abs=0.15)
        assert evidence.variance_score[0, node] == pytest.approx(variance_score, rel=0.1, abs=0.15)


def test_reference_expectation_propagation_matches_quadrature():
    problem = DisjointPairs()
    design_matrix = np.eye(16)[problem.pairs] - np.eye(16)[problem.pairs + 8]
    log_evidence = reference_ep.compute_log_evidence(
        design_matrix, problem.outcomes, problem.utilities, np.full(16, 0.5)
    )
    assert log_evidence == pytest.approx(problem.integrate_evidence(1.0, 0.5), abs=0.02)


def test_log_evidence_of_round_robin_matches_reference_expectation_propagation():
    utilities = np.linspace(-1, 1, 5)
    first_items, second_items = np.tile(np.triu_indices(5, 1), 2)
    outcomes = np.random.default_rng(1).random(20) < expit(utilities[first_items] - utilities[second_items])
    design_matrix = np.eye(5)[first_items] - np.eye(5)[second_items]
    evidence = compute_single_rater_evidence(utilities, first_items, second_items, outcomes, variance=0.5)
    for node in MODERATE_NODES:
        expected = reference_ep.compute_log_evidence(
            EVIDENCE_NODES.rationality[node] * design_matrix, outcomes, utilities, np.full(5, 0.5), 4
        )
        assert evidence.log_likelihood[0, node] == pytest.approx(expected, rel=0.02)


def test_evidence_does_not_depend_on_tile_size():
    terms = Terms([Term("items", 6, FixedNormalPrior(1.0), random_effect_scale=1)])
    design = simulate_pair_design([1, 2, 0, 1], np.linspace(-1, 1, 6), 25, terms)
    results = []
    for tile_rows in (4096, 30):
        config = SolverConfig(tile_rows=tile_rows)
        raters = RaterParameters.from_fixed(np.ones(4))
        posterior = fit_coefficients([design], terms, raters, np.zeros(6), config=config).posterior
        results.append(np.array(compute_evidence(posterior, np.full(EVIDENCE_NODES.size, 0.2))))
    assert results[1] == pytest.approx(results[0], rel=1e-4, abs=1e-4)


def test_cavity_of_only_rater_is_the_prior():
    terms = Terms([Term("items", 2, FixedNormalPrior(2.0, np.array([0.5, -1.0])))])
    design = build_pair_design([0] * 5, [1] * 5, [1, 0, 0, 0, 0], np.zeros(5, int), terms)
    posterior = fit_coefficients(
        [design], terms, RaterParameters.from_fixed(np.ones(1)), np.zeros(2)
    ).posterior
    mean, variance = compute_cavity(posterior, posterior.blocks[0])
    assert posterior.mean[0] < 0
    assert mean == pytest.approx([0.5, -1.0])
    assert variance == pytest.approx([2.0, 2.0])


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_held_out_logits_in_any_unit_recover_rationality_ratios(unit):
    rng = np.random.default_rng(0)
    rationalities = np.array([2.0, 1.0, 0.0, -1.0])
    raters = np.repeat(np.arange(4), 3000)
    logits = rng.normal(size=len(raters))
    outcomes = 1.0 * (rng.random(len(raters)) < expit(rationalities[raters] * logits))
    posterior = fit_held_out_posterior(
        PairedLikelihood(outcomes), unit * logits[None], raters, 4, Population()
    )
    assert 2 * posterior.rationalities / posterior.rationalities[0] == pytest.approx(rationalities, abs=0.15)


def test_gaussian_precisions_exclude_shared_prediction_error():
    rng = np.random.default_rng(0)
    noise_variances = np.array([1.0, 4.0])
    raters = np.tile([0, 1], 4000)
    queries = np.repeat(np.arange(4000), 2)
    noise = np.sqrt(noise_variances)[raters, None] * rng.normal(size=(8000, 2))
    prediction_errors = rng.normal(size=(4000, 2))
    posterior, weights = estimate_precisions(noise + prediction_errors[queries], raters, queries, 2)
    assert weights == pytest.approx(1 / (noise_variances + 1), rel=0.05)
    assert posterior.rationalities[0] / posterior.rationalities[1] == pytest.approx(4, rel=0.15)
