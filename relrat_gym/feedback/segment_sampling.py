"""Random sampling of fixed-length segments from trajectories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relrat_gym.preferences.trajectories import TERMINATED, Trajectory

TARGET_TERMINAL_FRACTION = 1 / 3  # segments that end in a termination are oversampled toward this fraction


class _SegmentTable(NamedTuple):
    """Candidate segments. Every array has the shape (n_segments,).

    Attributes:
        trajectory_indices: The trajectory that contains the segment.
        starts: The index of its first step.
        stops: The index after its last step, before padding.
        is_terminal: Whether its last step terminates an episode.
    """

    trajectory_indices: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    is_terminal: np.ndarray


class SegmentSampler:
    """Samples segments with replacement: uniformly, except that rare terminal segments are oversampled.

    Args:
        trajectories: The trajectories to sample from. A segment lies within one of them.
        length: The number of steps in a segment.
        rng: The random number generator.

    Raises:
        ValueError: If no trajectory contains a segment.
    """

    def __init__(self, trajectories: Sequence[Trajectory], length: int, rng: np.random.Generator) -> None:
        self._trajectories = trajectories
        self._length = length
        self._rng = rng
        tables = [_list_segments(trajectory, index, length) for index, trajectory in enumerate(trajectories)]
        self._segment_count = sum(len(table.starts) for table in tables)
        if not self._segment_count:
            raise ValueError(
                f"segments of {length} steps do not fit in any trajectory; choose a shorter length"
            )
        self._segments = _SegmentTable(*map(np.concatenate, zip(*tables, strict=True)))
        self._terminal_indices = np.flatnonzero(self._segments.is_terminal)
        terminal_fraction = len(self._terminal_indices) / self._segment_count
        is_oversampled = 0 < terminal_fraction < TARGET_TERMINAL_FRACTION
        self._oversampling_probability = TARGET_TERMINAL_FRACTION - terminal_fraction if is_oversampled else 0

    def sample_segment(self) -> Trajectory:
        """Return a random segment, padded to `length` with steps in the absorbing state."""
        if self._oversampling_probability and self._rng.random() < self._oversampling_probability:
            index = self._rng.choice(self._terminal_indices)
        else:
            index = self._rng.integers(self._segment_count)
        segments = self._segments
        trajectory = self._trajectories[segments.trajectory_indices[index]]
        # Padding also copies the arrays. A view would keep the whole trajectory in memory.
        return trajectory[segments.starts[index] : segments.stops[index]].pad_to_length(self._length)


def _list_segments(trajectory: Trajectory, trajectory_index: int, length: int) -> _SegmentTable:
    """Return the segments of `trajectory` that have `length` steps or stop earlier at a termination.

    `trajectory_index` is stored in each row of the result.
    """
    starts = np.arange(len(trajectory))
    termination_stops = np.flatnonzero(trajectory.ends == TERMINATED) + 1
    sentinel_stop = len(trajectory) + length  # for starts after the last termination
    next_termination_indices = np.searchsorted(termination_stops, starts, "right")
    episode_stops = np.append(termination_stops, sentinel_stop)[next_termination_indices]
    stops = np.minimum(starts + length, episode_stops)
    is_complete = stops <= len(trajectory)
    return _SegmentTable(
        trajectory_indices=np.full(is_complete.sum(), trajectory_index),
        starts=starts[is_complete],
        stops=stops[is_complete],
        is_terminal=(stops == episode_stops)[is_complete],
    )
