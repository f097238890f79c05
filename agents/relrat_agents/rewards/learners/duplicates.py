"""Copies of an answer, which would otherwise count as independent evidence of their rater's consistency."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from relrat_agents.rewards.learners.answers import FeaturizedAnswer
from relrat_gym.preferences.demonstrations import Demonstration
from relrat_gym.preferences.trajectories import BestOf


class _ContentKeys(NamedTuple):
    """What was asked and what was answered, regardless of the query's `id` and the order of its segments."""

    question: Hashable
    choice: Hashable


def drop_duplicate_answers(answers: list[FeaturizedAnswer]) -> list[FeaturizedAnswer]:
    """Return `answers` in their order, with only the first of a source's unanimous answers to one question.

    Answers to one question that differ cannot be copies. They are independent samples, and all are kept.
    """
    keys = [_compute_content_keys(answer) for answer in answers]
    groups = defaultdict(list)
    for index, answer in enumerate(answers):
        groups[answer.source_index, keys[index].question].append(index)
    duplicate_indices = set()
    for first_index, *other_indices in groups.values():
        if all(keys[index].choice == keys[first_index].choice for index in other_indices):
            duplicate_indices.update(other_indices)
    return [answer for index, answer in enumerate(answers) if index not in duplicate_indices]


def _compute_content_keys(answer: FeaturizedAnswer) -> _ContentKeys:
    """Return the keys of `answer`. They depend on the raw steps, since different steps can share features."""
    query = answer.query
    if isinstance(query, Demonstration):
        return _ContentKeys((query.task, query.start), tuple(map(tuple, query.answer)))
    segment_hashes = [
        hash(tuple(np.asarray(array).tobytes() for array in segment.reward_inputs))
        for segment in query.segments
    ]
    option_order = np.argsort(segment_hashes, kind="stable") if isinstance(query, BestOf) else slice(None)
    return _ContentKeys(tuple(sorted(segment_hashes)), query.targets[option_order].tobytes())
