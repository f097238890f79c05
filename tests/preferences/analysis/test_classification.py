"""Intervals and verdicts from posteriors with a known shape."""

import numpy as np
import pytest

from relrat_gym.preferences.analysis.classification import (
    CONTRARY,
    GUESSING,
    OTHER_UTILITIES,
    RELIABLE,
    UNKNOWN,
    classify_raters,
)
from relrat_gym.preferences.analysis.intervals import compute_rationality_intervals
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.grid import RATIONALITY_GRID, RaterClass
from relrat_gym.preferences.model.population import Population

IS_ECCENTRIC = RATIONALITY_GRID.rater_class == RaterClass.ECCENTRIC


def make_normal_evidence(mean, std):
    """Return a normal log-likelihood of β on the grid, which rules out an eccentric rater."""
    return np.where(IS_ECCENTRIC, -1e6, -0.5 * ((RATIONALITY_GRID.rationality - mean) / std) ** 2)


def make_posterior(evidence):
    return RationalityPosterior.from_evidence(np.array(evidence), Population().parameters)


def test_each_verdict_follows_from_its_evidence():
    evidence = {
        RELIABLE: make_normal_evidence(1, 0.1),
        GUESSING: make_normal_evidence(0, 0.05),
        CONTRARY: make_normal_evidence(-1, 0.1),
        OTHER_UTILITIES: np.where(IS_ECCENTRIC, 0, -100),
        UNKNOWN: make_normal_evidence(0, 100),
    }
    assert classify_raters(make_posterior(list(evidence.values()))).verdict.tolist() == list(evidence)


def test_interval_matches_normal_evidence_if_the_unit_is_known():
    posterior = make_posterior([make_normal_evidence(1, 0.02)] * 50 + [make_normal_evidence(2, 0.1)])
    result = classify_raters(posterior, reference_mask=np.arange(51) < 50)
    assert result.rationality[-1] == pytest.approx(2, abs=0.03)
    assert result.standard_error[-1] == pytest.approx(0.1, rel=0.05)
    # The grid's spacing at β = 2 is 0.08, and each bound is rounded outward to a cell's edge.
    assert [result.lower_bound[-1], result.upper_bound[-1]] == pytest.approx([1.8, 2.2], abs=0.08)


def test_reference_rater_has_no_uncertainty_and_widens_the_other_interval():
    posterior = make_posterior([make_normal_evidence(1, 0.1), make_normal_evidence(1, 0.02)])
    reference_interval, other_interval = compute_rationality_intervals(
        np.ones(2), posterior, 0.95, reference=0
    )
    assert reference_interval == pytest.approx([1, 1])
    assert other_interval == pytest.approx([1 / 1.2, 1 / 0.8], abs=0.04)


def test_fixed_rationalities_have_intervals_of_zero_width():
    assert compute_rationality_intervals(np.array([1.0, 3]), None, 0.9).tolist() == [[1, 1], [3, 3]]


@pytest.mark.parametrize("coverage", [0, 1, 95])
def test_coverage_outside_the_unit_interval_is_rejected(coverage):
    with pytest.raises(ValueError, match=f"between 0 and 1, not {coverage}"):
        compute_rationality_intervals(np.ones(1), None, coverage)


@pytest.mark.parametrize("coverage", [0.5, 0.95])
def test_estimate_is_inside_its_interval_for_skewed_and_bimodal_evidence(coverage):
    rng = np.random.default_rng(0)
    for _ in range(50):
        modes = [make_normal_evidence(rng.normal(1, 3), rng.lognormal(-1, 1.5)) for _ in range(8)]
        result = classify_raters(make_posterior(np.logaddexp(modes[:4], modes[4:])), coverage=coverage)
        assert (result.lower_bound <= result.rationality + 1e-12).all()
        assert (result.rationality <= result.upper_bound + 1e-12).all()
