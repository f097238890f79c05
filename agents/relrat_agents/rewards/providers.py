"""Providers of answers to queries: the interface that the RLHF loop uses, and simulated trainers."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from relrat_gym.preferences.trajectories import Query

Trainers = Mapping[Hashable, Callable[[Query], Any]]  # each returns its answer, or None to skip the query


@runtime_checkable
class FeedbackProvider(Protocol):
    """An asynchronous source of answers, such as a `Study`.

    Attributes:
        need_frames: Whether the segments of posted queries must have rendered frames.
    """

    need_frames: bool

    @property
    def names(self) -> Sequence[Hashable]:
        """The raters to whom a query can be assigned. None stands for any rater."""

    def post(self, queries: Sequence[Query]) -> None:
        """Submit `queries` to be answered."""

    def collect(self, wait_for: int = 0) -> list[Query]:
        """Block until there are `wait_for` answers in total, and return those since the last call.

        A retracted answer is returned as a query whose `answer` is None.
        """


class SimulatedProvider:
    """A `FeedbackProvider` whose simulated trainers answer immediately."""

    need_frames = False

    def __init__(self, trainers: Trainers) -> None:
        """Store `trainers`, a mapping from rater name to trainer."""
        self.trainers = trainers
        self.names = _get_trainer_names(trainers)
        self._pending_answers: list[Query] = []

    def post(self, queries: Sequence[Query]) -> None:
        """Answer `queries`, and buffer the answers for `collect`."""
        self._pending_answers += ask(queries, self.trainers)

    def collect(self, wait_for: int = 0) -> list[Query]:
        """Return and clear the buffered answers. `wait_for` is ignored, since no answer is ever delayed."""
        answers = self._pending_answers
        self._pending_answers = []
        return answers


def ask(queries: Sequence[Query], trainers: Trainers) -> list[Query]:
    """Have each query answered by its rater, or by the trainers in round-robin order if it has no rater.

    Args:
        queries: The queries to answer.
        trainers: By rater name, a function that returns the answer to a query, or None to skip it.

    Returns:
        Copies of `queries` with `rater` and `answer` set.

    Raises:
        ValueError: If `trainers` is empty, or lacks the rater of a query.
    """
    trainer_names = _get_trainer_names(trainers)
    answers = []
    for index, query in enumerate(queries):
        rater = trainer_names[index % len(trainer_names)] if query.rater is None else query.rater
        if rater not in trainers:
            raise ValueError(f"a query is for {rater!r}, but the trainers are {trainer_names}")
        answers.append(query.answered(trainers[rater](query), rater))
    return answers


def _get_trainer_names(trainers: Trainers) -> list[Hashable]:
    """Return the keys of `trainers`, which must be a non-empty mapping."""
    if not isinstance(trainers, Mapping) or not trainers:
        raise ValueError(f"trainers must map one or more names to trainers, not {trainers!r}")
    return list(trainers)
