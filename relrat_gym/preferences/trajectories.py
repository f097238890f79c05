"""Trajectories, and the queries that a rater can answer about them.

A query whose `answer` is set is one piece of feedback. Each query type defines how the rewards of its `steps`
give the utilities of its options. The rater picks an option with probability ∝ exp(β · utility).
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from string import ascii_lowercase
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_softmax, softmax

COMPARISON = "comparison"
E_STOP = "e-stop"
DEMONSTRATION = "demonstration"
QUERY_TYPES = (COMPARISON, E_STOP, DEMONSTRATION)

# The values of `Trajectory.ends`, which are part of the saved formats.
RUNNING = 0
TERMINATED = 1
TRUNCATED = 2
ABSORBED = 3  # padding after a termination, in an absorbing state whose reward is 0


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A sequence of transitions, as arrays with one row per step. Slicing returns a segment.

    Attributes:
        observations: The observation before each step.
        actions: The action of each step.
        next_observations: The observation after each step.
        events: The environment's event features, shape (n_steps, n_events). By default there are none.
        rewards: The true rewards, for simulated trainers and calibration. No learner reads them.
        frames: PNG images of the states before and after each step, shape (n_steps, 2).
        ends: `RUNNING` (the default), `TERMINATED`, `TRUNCATED` or `ABSORBED` for each step.
    """

    observations: np.ndarray
    actions: np.ndarray
    next_observations: np.ndarray
    events: np.ndarray | None = None
    rewards: np.ndarray | None = None
    frames: np.ndarray | None = None
    ends: np.ndarray | None = None

    def __post_init__(self) -> None:
        """Convert the fields to arrays. Raise `ValueError` if one has another length or is not finite."""
        if self.events is None:
            object.__setattr__(self, "events", np.zeros((len(self), 0)))
        if self.ends is None:
            object.__setattr__(self, "ends", np.zeros(len(self), np.int8))
        for name, values in self.get_arrays().items():
            array = np.asarray(values)
            object.__setattr__(self, name, array)
            if array.shape[:1] != (len(self),):
                raise ValueError(f"a trajectory of {len(self)} actions has {name} of shape {array.shape}")
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                index = tuple(np.argwhere(~np.isfinite(array))[0])
                raise ValueError(f"{name} must be finite, but step {index[0]} has {array[index]}")

    def __len__(self) -> int:
        """Return the number of steps."""
        return len(self.actions)

    def __getitem__(self, steps: slice | np.ndarray) -> "Trajectory":
        """Return the trajectory of `steps`, which is a slice, a mask or an array of indices."""
        return Trajectory(**{name: array[steps] for name, array in self.get_arrays().items()})

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields that are not None, by name."""
        return {
            field.name: array for field in fields(self) if (array := getattr(self, field.name)) is not None
        }

    @property
    def reward_inputs(self) -> tuple[Any, Any, Any, Any]:
        """The arguments of a learned reward: `observations`, `actions`, `next_observations` and `events`."""
        return self.observations, self.actions, self.next_observations, self.events

    @property
    def live(self) -> np.ndarray:
        """A mask of the steps that are not in the absorbing state."""
        return np.asarray(self.ends != ABSORBED)

    @property
    def true_rewards(self) -> np.ndarray:
        """`rewards`. Raises `ValueError` if they are None."""
        if self.rewards is None:
            raise ValueError("simulated trainers and calibration need trajectories that have `rewards`")
        return self.rewards

    def pad_to_length(self, length: int) -> "Trajectory":
        """Return a copy of `length` steps, padded with absorbing steps in the final state."""
        padding = slice(len(self), None)
        arrays = self[np.minimum(np.arange(length), len(self) - 1)].get_arrays()
        arrays["observations"][padding] = self.next_observations[-1]
        arrays["ends"][padding] = ABSORBED
        for name in arrays.keys() & {"events", "rewards"}:
            arrays[name][padding] = 0
        if self.frames is not None:
            _, final_frame = self.frames[-1]
            arrays["frames"][padding] = final_frame
        return Trajectory(**arrays)

    @staticmethod
    def concatenate(trajectories: Sequence["Trajectory"]) -> "Trajectory":
        """Return the steps of `trajectories` in order, with the optional fields that all of them have."""
        array_dicts = [trajectory.get_arrays() for trajectory in trajectories]
        common_names = set.intersection(*map(set, array_dicts))
        return Trajectory(
            **{name: np.concatenate([arrays[name] for arrays in array_dicts]) for name in common_names}
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Query:
    """The base class of questions. An answer is one or more choices among the same number of options.

    In the methods, `rewards` has a row for each of `steps`, and `rationality` is the rater's β.

    Attributes:
        rater: Who is asked, or who answered.
        answer: The answer, in the form that the subclass defines, or None.
        id: The query's identifier. A learner keeps only a rater's latest answer to each `id`.
        query_type: One of `QUERY_TYPES`. A rater has a separate β for each.
    """

    rater: Hashable = None
    answer: Any = None
    id: str | None = None
    query_type: ClassVar[str]

    def __post_init__(self) -> None:
        """Raise `ValueError` if `answer` is set and invalid."""
        if self.answer is not None:
            _ = self.targets

    def answered(self, answer: Any, rater: Hashable = None) -> Self:
        """Return a copy with this `answer`, and with `rater` unless that is None."""
        return replace(self, answer=answer, rater=self.rater if rater is None else rater)

    @property
    def steps(self) -> Trajectory:
        """The steps whose rewards determine the options' utilities."""
        raise NotImplementedError

    @property
    def live(self) -> np.ndarray:
        """A mask of the `steps` that are not in the absorbing state."""
        return self.steps.live

    @property
    def targets(self) -> np.ndarray:
        """The answer's probabilities, shape (n_options, n_choices). Raises `ValueError` if it is invalid."""
        raise NotImplementedError

    def compute_utilities(self, rewards: np.ndarray, rationality: float = 1.0) -> np.ndarray:
        """Return the utilities, shape (n_options, n_choices, ...), for `rewards` of shape (n_steps, ...)."""
        raise NotImplementedError

    def backpropagate_gradient(
        self, utility_gradient: np.ndarray, rewards: np.ndarray, rationality: float
    ) -> np.ndarray:
        """Return the gradient in `rewards`, from `utility_gradient` of shape (n_options, n_choices)."""
        raise NotImplementedError

    def compute_log_likelihood(self, rewards: np.ndarray, rationality: float = 1.0) -> float:
        """Return the answer's log-likelihood, for `rewards` of shape (n_steps,) and β = `rationality`."""
        logits = rationality * self.compute_utilities(np.asarray(rewards, float), rationality)
        return float((self.targets * log_softmax(logits, axis=0)).sum())

    def compute_gradient(
        self, rewards: np.ndarray, rationality: float = 1.0, logit_offsets: Any = 0.0
    ) -> np.ndarray:
        """Return the log-likelihood's gradient in `rewards`, with `logit_offsets` added to the logits."""
        logits = rationality * self.compute_utilities(rewards, rationality) + logit_offsets
        utility_gradient = rationality * (self.targets - softmax(logits, axis=0))
        return self.backpropagate_gradient(utility_gradient, rewards, rationality)

    def compute_information_gain(
        self, rewards: np.ndarray, rationality: float, rng: np.random.Generator
    ) -> float:
        """Return the mutual information, in nats, between the answer and the true column of `rewards`.

        `rewards` holds equally likely samples, shape (n_steps, n_samples). Subclasses that simulate answers
        use `rng`.
        """
        # The import is local because it loads numba.
        from relrat_gym.preferences.analysis.information_gain import compute_mutual_information

        logits = rationality * self.compute_utilities(rewards).transpose(1, 2, 0)
        return compute_mutual_information(np.ascontiguousarray(logits)).item()


@dataclass(frozen=True, eq=False)
class BestOf(Query):
    """A choice of the best of `segments`, which replaces a demonstration where the dynamics are unknown.

    The answer is an index, or a letter from "a".
    """

    segments: Sequence[Trajectory]
    query_type: ClassVar[str] = DEMONSTRATION

    def __post_init__(self) -> None:
        """Raise `ValueError` unless there are at least two `segments`, all of the same positive length."""
        lengths = [len(segment) for segment in self.segments]
        if len(lengths) < 2 or not min(lengths):
            raise ValueError(f"a choice needs two or more segments with steps in them, not lengths {lengths}")
        if len(set(lengths)) > 1:
            raise ValueError(
                f"segments must be of equal length, or their length would reveal the outcome; these have "
                f"{lengths} steps. Truncate them to one length."
            )
        super().__post_init__()

    @property
    def steps(self) -> Trajectory:
        """The concatenation of `segments`."""
        return Trajectory.concatenate(self.segments)

    @property
    def live(self) -> np.ndarray:
        """A mask of the `steps` that are not in the absorbing state, computed without concatenating them."""
        return np.concatenate([segment.live for segment in self.segments])

    @property
    def targets(self) -> np.ndarray:
        """The chosen segment, one-hot, shape (n_segments, 1)."""
        n_segments = len(self.segments)
        letters = list(ascii_lowercase[:n_segments])
        index = letters.index(self.answer) if self.answer in letters else self.answer
        requirement = (
            f"the answer must be a letter from a to {letters[-1]} or a position from 0 to {n_segments - 1}"
        )
        return _encode_one_hot(index, n_segments, requirement)

    def compute_utilities(self, rewards: np.ndarray, rationality: float = 1.0) -> np.ndarray:
        """Return the sum of `rewards` over each segment, shape (n_segments, 1, ...)."""
        return rewards.reshape(len(self.segments), 1, -1, *rewards.shape[1:]).sum(axis=2)

    def backpropagate_gradient(
        self, utility_gradient: np.ndarray, rewards: np.ndarray, rationality: float
    ) -> np.ndarray:
        """Return each segment's entry of `utility_gradient`, repeated for each of its steps."""
        return np.repeat(utility_gradient, len(self.segments[0]))


@dataclass(frozen=True, eq=False)
class Comparison(BestOf):
    """A choice between two `segments`. The answer is "a", "b", "tie", or the probability that a is better."""

    query_type: ClassVar[str] = COMPARISON

    def __post_init__(self) -> None:
        """Raise `ValueError` unless there are exactly two valid `segments`."""
        if len(self.segments) != 2:
            raise ValueError(f"a comparison has two segments, not {len(self.segments)}")
        super().__post_init__()

    @property
    def targets(self) -> np.ndarray:
        """The probability that the answer gives each segment, shape (2, 1)."""
        probability = {"a": 1.0, "b": 0.0, "tie": 0.5}.get(str(self.answer), self.answer)
        if not isinstance(probability, int | float | np.number) or not 0 <= probability <= 1:
            raise ValueError(
                f"a comparison's answer is 'a', 'b', 'tie' or a probability, not {probability!r}"
            )
        return np.array([[probability], [1 - probability]], float)


@dataclass(frozen=True, eq=False)
class EStop(Query):
    """A choice of when to stop `trajectory`. The answer is the number of steps to allow, from 0 to all."""

    trajectory: Trajectory
    query_type: ClassVar[str] = E_STOP

    def __post_init__(self) -> None:
        """Raise `ValueError` if `trajectory` is empty or the answer is invalid."""
        if not len(self.trajectory):
            raise ValueError("an e-stop needs a trajectory with steps in it")
        super().__post_init__()

    @property
    def segments(self) -> Sequence[Trajectory]:
        """The segments to display: only `trajectory`."""
        return [self.trajectory]

    @property
    def steps(self) -> Trajectory:
        """The steps of `trajectory`."""
        return self.trajectory

    @property
    def targets(self) -> np.ndarray:
        """The stopping time, one-hot, shape (n_steps + 1, 1)."""
        n_steps = len(self.trajectory)
        requirement = f"an e-stop must lie within its trajectory: a whole number of steps from 0 to {n_steps}"
        return _encode_one_hot(self.answer, n_steps + 1, requirement)

    def compute_utilities(self, rewards: np.ndarray, rationality: float = 1.0) -> np.ndarray:
        """Return the sum of each prefix of `rewards`, from the empty one on, shape (n_steps + 1, 1, ...)."""
        return np.concatenate([np.zeros_like(rewards[:1]), rewards.cumsum(axis=0)])[:, None]

    def backpropagate_gradient(
        self, utility_gradient: np.ndarray, rewards: np.ndarray, rationality: float
    ) -> np.ndarray:
        """Return, for each step, the sum of `utility_gradient` over the prefixes that contain it."""
        return utility_gradient[:0:-1, 0].cumsum()[::-1]


def _encode_one_hot(index: Any, n_options: int, requirement: str) -> np.ndarray:
    """Return `index` one-hot, shape (`n_options`, 1), or raise a `ValueError` that states `requirement`."""
    if index not in range(n_options):
        raise ValueError(f"{requirement}, not {index!r}")
    return (np.arange(n_options) == index)[:, None].astype(float)
