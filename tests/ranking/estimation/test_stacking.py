"""Fits with trusted raters."""

import polars as pl
import pytest

from relrat_gym import fit
from tests.ranking.helpers import FIRST_SEED, requires_datasets, simulate_crowd
from tests.support.crowds import Crowd, RaterGroup
from tests.support.pairwise import simulate_votes
from tests.support.ranking_trials import measure_llmbar_accuracy
from tests.support.scores import compute_kendall_tau


def test_trusted_raters_correct_a_shared_bias():
    biased = RaterGroup(6, 1500, 2, shared=lambda utilities, deviations: utilities + 2 * deviations[0])
    bias_only = RaterGroup(2, 1500, 2, shared=lambda utilities, deviations: deviations[0])
    unbiased = RaterGroup(2, 80, 3)
    simulation = simulate_votes(Crowd([biased, bias_only, unbiased], 100), FIRST_SEED)
    result = fit(simulation.votes, trusted=["8", "9"])
    baselines = [fit(simulation.votes), fit(simulation.votes.filter(pl.col("rater") >= 8))]
    best_baseline_tau = max(
        compute_kendall_tau(baseline.utilities, simulation.utilities) for baseline in baselines
    )
    assert compute_kendall_tau(result.utilities, simulation.utilities) > best_baseline_tau + 0.1
    assert result.rationalities["8"] + result.rationalities["9"] == pytest.approx(2)
    assert result.validation.held_out == "trusted pairs"
    assert result.validation.raters_helped is True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trusted": ["nobody"]}, "'nobody' is not a rater"),
        ({"trusted": ["1"], "rationality": "fixed"}, "estimated"),
    ],
)
def test_fit_rejects_invalid_trusted_raters(options, message):
    with pytest.raises(ValueError, match=message):
        fit(simulate_crowd("Equal").votes, **options)


@requires_datasets
def test_few_gold_labels_correct_the_llm_judges_on_llmbar():
    assert measure_llmbar_accuracy(FIRST_SEED) >= 0.85
