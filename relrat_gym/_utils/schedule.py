"""The schedule on which online learners refit."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class GeometricSchedule:
    """Schedules each refit after the sample count has grown by a constant factor.

    If one refit costs time linear in the sample count, all of them together do too. The schedule has no
    state: the learner stores either the next threshold or the sample count of its last refit.

    Attributes:
        growth_factor: The ratio of the next threshold to the sample count of the last refit.
        offset: Added to each threshold. With `round_down`, an offset of 1 makes small thresholds advance.
        min_count: The lowest threshold, and so the sample count of the first refit.
        round_down: Whether thresholds are rounded down to integers.
    """

    growth_factor: float
    offset: int = 0
    min_count: int = 0
    round_down: bool = False

    def compute_threshold(self, last_refit_count: int) -> float:
        """Return the sample count at which to refit next, after a refit on `last_refit_count` samples."""
        threshold = max(self.min_count, self.growth_factor * last_refit_count + self.offset)
        return math.floor(threshold) if self.round_down else float(threshold)

    def is_due(self, sample_count: int, last_refit_count: int) -> bool:
        """Return whether to refit on `sample_count` samples, after a refit on `last_refit_count`."""
        return sample_count >= self.compute_threshold(last_refit_count)
