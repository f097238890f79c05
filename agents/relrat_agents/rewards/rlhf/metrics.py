"""The metrics that the RLHF loop writes to Stable-Baselines3's logger."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any
from urllib.parse import quote

import numpy as np

from relrat_agents.rewards.learners.answers import get_source
from relrat_agents.rewards.learners.base import RewardLearner
from relrat_gym.preferences.trajectories import Query

ACCURACY_WINDOW = 100  # answers, for a standard error of at most 0.05
UNSAFE_KEY_CHARACTERS = re.compile(r'[%,"\x00-\x1f]')  # SB3 does not quote its CSV header


class FeedbackMetrics:
    """The label count, each rater's β, and the prequential accuracy of `learner`.

    Attributes:
        scores: The accuracy on each of the latest `ACCURACY_WINDOW` answers, or on the whole latest batch if
            that is larger. Each answer is scored before the learner is fitted to it.
    """

    def __init__(self, learner: RewardLearner) -> None:
        """Start with no scored answers for `learner`."""
        self.learner = learner
        self.scores: list[float] = []

    def score_answers(self, answers: Iterable[Query]) -> None:
        """Add `answers`, which the learner has not seen, to `scores`. Ties are skipped."""
        if not self.learner.sources:
            return
        rationalities = self.learner.rationalities
        new_scores = []
        for query in answers:
            if np.ptp(query.targets) == 0:
                continue
            utilities = query.compute_utilities(self.learner.rewards(query.steps))
            if rationalities.get(get_source(query), 1.0) < 0:
                utilities = -utilities
            is_predicted = utilities == utilities.max(axis=0)
            new_scores.append(float(query.targets[is_predicted].mean()))
        self.scores = (self.scores + new_scores)[-max(ACCURACY_WINDOW, len(new_scores)) :]

    def record_metrics(self, logger: Any) -> None:
        """Record the current values in `logger`, an SB3 `Logger`, for its next `dump`."""
        metrics = {
            "labels": self.learner.n_answers,
            "reward_accuracy": float(np.mean(self.scores)) if self.scores else np.nan,
            "reward_accuracy_labels": len(self.scores),
        }
        rater_keys = _format_rater_keys({rater for rater, _ in self.learner.sources})
        for (rater, query_type), rationality in self.learner.rationalities.items():
            metrics[f"beta/{rater_keys[rater]}/{query_type}"] = rationality
        for name, value in metrics.items():
            logger.record(f"feedback/{name}", value)
        # The "stdout" and "log" formats indent each name by 3, truncate it to `max_length`, and raise an
        # error if two names then coincide.
        for output_format in logger.output_formats:
            if hasattr(output_format, "max_length"):
                output_format.max_length = max(output_format.max_length, 3 + max(map(len, metrics)))


def _format_rater_keys(raters: set[Hashable]) -> dict[Hashable, str]:
    """Return a distinct, percent-encoded key for each of `raters`. `repr` separates ids such as 7 and "7"."""
    text_counts = Counter(map(str, raters))
    texts = {rater: str(rater) if text_counts[str(rater)] == 1 else repr(rater) for rater in raters}
    return {
        rater: UNSAFE_KEY_CHARACTERS.sub(lambda match: quote(match[0]), text) for rater, text in texts.items()
    }
