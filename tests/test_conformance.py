"""On the same crowds, every learner must do no worse with β estimated than fixed, and often better.

The `advice/conformance` benchmark has longer runs.
"""

from functools import cache

import numpy as np
import pytest
from scipy.stats import norm, sem, wilcoxon

from tests.support.conformance import LEARNERS
from tests.support.crowds import CONFORMANCE_CROWDS

MAX_STANDARD_ERRORS = 2
# Among 100 cases, a few exceed the threshold by chance on the screening seeds. Those get independent seeds.
SCREENING_SEEDS = range(3)
CONFIRMATION_SEEDS = range(3, 15)
PLANNING_GAIN_SEEDS = range(3, 8)  # in addition to the screening seeds
# Episodes, or a third of the comparisons.
DEFAULT_SIZE = 120
SIZES = {"neural": 30, "planning": 12, "NetworkReward": 60}
NEURAL_GAIN_SIZE = 90  # in 30 episodes, the network learns too little for β to matter
HETEROGENEOUS_CROWDS = ["guessers", "contrary", "habits"]
KNOWN_FAILURES = {
    "drift": ("camps", "the tracker follows one camp, at about 9% more regret than fixed β"),
    "neural": ("equal", "worse on these seeds; on 40 others the change is 0.9% ± 0.9%"),
}


@cache
def measure_loss(learner, crowd, rationality, seed, size):
    if (learner, rationality) == ("drift", "fixed"):  # a fixed β does not drift, so this is the table agent
        return measure_loss("table", crowd, rationality, seed, size)
    return LEARNERS[learner](CONFORMANCE_CROWDS[crowd], rationality, seed, size)


def measure_loss_changes(learner, crowd, seeds, size=None):
    """Return, for each of `seeds`, the loss with β estimated minus the loss with β fixed."""
    size = size or SIZES.get(learner, DEFAULT_SIZE)
    estimated = [measure_loss(learner, crowd, "estimated", seed, size) for seed in seeds]
    fixed = [measure_loss(learner, crowd, "fixed", seed, size) for seed in seeds]
    return np.subtract(estimated, fixed)


def is_significantly_positive(values):
    return values.mean() > MAX_STANDARD_ERRORS * sem(values)


def can_become_significant(values, total_count):
    """Return whether any continuation of `values` to `total_count` values is significantly positive.

    For n values with a positive sum S and sum of squares Q, the t statistic exceeds z if and only if
    S² / Q > n z² / (n − 1 + z²). By Cauchy–Schwarz, each further value adds at most 1 to S² / Q.
    """
    ratio = values.sum() ** 2 / (values @ values) if values.sum() > 0 else 0
    threshold = total_count * MAX_STANDARD_ERRORS**2 / (total_count - 1 + MAX_STANDARD_ERRORS**2)
    return ratio + total_count - len(values) > threshold


def is_confirmed_worse(learner, crowd):
    """Test the changes on `CONFIRMATION_SEEDS`, omitting the last seeds if they cannot change the result."""
    for seed_count in range(1, len(CONFIRMATION_SEEDS) + 1):
        changes = measure_loss_changes(learner, crowd, CONFIRMATION_SEEDS[:seed_count])
        if not can_become_significant(changes, len(CONFIRMATION_SEEDS)):
            return False
    return is_significantly_positive(changes)


def test_early_stopping_never_discards_a_significant_result():
    rng = np.random.default_rng(0)
    samples = rng.normal(0.6, 1, (300, 12))
    significant_samples = list(filter(is_significantly_positive, samples))
    assert len(significant_samples) > 100
    for values in significant_samples:
        assert all(can_become_significant(values[:count], 12) for count in range(1, 13))
    assert not can_become_significant(-np.ones(9), 12)


def screen_for_worse_crowds(learner):
    """Return the crowds whose mean change exceeds the threshold, by its own or the pooled standard error."""
    changes = {crowd: measure_loss_changes(learner, crowd, SCREENING_SEEDS) for crowd in CONFORMANCE_CROWDS}
    pooled_error = np.sqrt(np.mean([sem(values) ** 2 for values in changes.values()]))
    return [
        crowd
        for crowd, values in changes.items()
        if values.mean() > MAX_STANDARD_ERRORS * min(sem(values), pooled_error)
    ]


@pytest.fixture(scope="module", params=LEARNERS)
def learner(request):
    """A module's scope runs one learner's tests in succession, so that they share cached measurements."""
    return request.param


def test_estimating_is_not_worse_than_fixing(learner, request):
    worse_crowds = [crowd for crowd in screen_for_worse_crowds(learner) if is_confirmed_worse(learner, crowd)]
    if learner in KNOWN_FAILURES:
        crowd, reason = KNOWN_FAILURES[learner]
        assert set(worse_crowds) <= {crowd}
        request.applymarker(pytest.mark.xfail(strict=True, reason=reason))
    assert worse_crowds == []


def test_loss_increase_is_bounded_on_the_screening_seeds(learner):
    changes = np.array(
        [measure_loss_changes(learner, crowd, SCREENING_SEEDS) for crowd in CONFORMANCE_CROWDS]
    )
    variances = sem(changes, axis=1) ** 2
    errors = np.sqrt(np.maximum(variances, variances.mean()))  # three seeds can underestimate a variance
    assert (changes.mean(axis=1) <= 4 * errors).all()


def measure_heterogeneous_gains(learner, seeds):
    """Return, for each of `seeds`, the loss that estimating β saves over all of `HETEROGENEOUS_CROWDS`."""
    options = {"size": NEURAL_GAIN_SIZE} if learner == "neural" else {}
    return -sum(measure_loss_changes(learner, crowd, seeds, **options) for crowd in HETEROGENEOUS_CROWDS)


def test_estimating_is_better_on_heterogeneous_crowds(learner):
    gains = measure_heterogeneous_gains(learner, SCREENING_SEEDS)
    if learner == "planning":
        # One catch outweighs a run's other regret, so even a large gain lowers the t statistic. Ranks have
        # more power, at the same significance level.
        gains = np.r_[gains, measure_heterogeneous_gains(learner, PLANNING_GAIN_SEEDS)]
        assert wilcoxon(gains, alternative="greater").pvalue < norm.sf(MAX_STANDARD_ERRORS)
    assert gains.mean() > 0
