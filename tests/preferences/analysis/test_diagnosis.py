"""Diagnosing the raters of an online learner."""

import numpy as np

from relrat_gym.preferences.analysis.classification import (
    CONTRARY,
    GUESSING,
    OTHER_UTILITIES,
    RELIABLE,
    UNKNOWN,
)
from relrat_gym.preferences.analysis.diagnosis import diagnose_raters
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.model.advice_codes import NO_ADVICE
from tests.preferences.inference.online.simulation import build_table, sample_utilities


def test_each_type_of_rater_gets_its_verdict():
    rng = np.random.default_rng(0)
    shared_utilities = sample_utilities(40, seed=1)
    rater_logits = [
        (RELIABLE, 2 * shared_utilities),
        (RELIABLE, 2 * shared_utilities),
        (RELIABLE, 2 * shared_utilities),
        (GUESSING, 0 * shared_utilities),
        (CONTRARY, -2 * shared_utilities),
        (OTHER_UTILITIES, 2 * sample_utilities(40, seed=2)),
    ]
    verdicts, logits = zip(*rater_logits, strict=True)
    learner = OnlineLearner(build_table(40, 4), len(verdicts) + 1)
    for state in np.arange(400) % 40:
        picks = (np.array(logits)[:, state] + rng.gumbel(size=(len(verdicts), 4))).argmax(axis=1)
        learner.observe(state, rng.integers(4), np.append(picks, NO_ADVICE))
    original_mean = learner.utilities.mean.rows.copy()

    diagnoses = diagnose_raters(learner, "abcd")
    assert [diagnosis.verdict for diagnosis in diagnoses] == [*verdicts, UNKNOWN]
    assert [diagnosis.answers for diagnosis in diagnoses] == [400] * 6 + [0]
    np.testing.assert_array_equal(learner.utilities.mean.rows, original_mean)
