"""Answered queries in the form in which both reward learners fit them."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from relrat_gym.preferences.inference.estimates import RaterEstimates
from relrat_gym.preferences.trajectories import BestOf, Query

FeedbackSource = tuple[Hashable, str]  # a rater and a query type; each source has its own β

RESPONSE_BIAS_COUNT = 1  # a source's only response bias is its position bias


class FeaturizedAnswer(NamedTuple):
    """An answered query, the features of its steps, and the index of its `FeedbackSource`."""

    query: Any
    features: np.ndarray  # shape (n_steps, n_features); demonstrations of one task share this array
    source_index: int


class RationalityFactors(NamedTuple):
    """A β as the product of a scale on the rewards and the `rationality` argument of a query's methods."""

    reward_scale: float
    choice_rationality: float


def get_source(query: Query) -> FeedbackSource:
    """Return the rater and the type of `query`."""
    return query.rater, query.query_type


def factorize_rationality(rationality: float, estimates: RaterEstimates) -> RationalityFactors:
    """Return the factors of `rationality`, which depend on whether `estimates` are estimated or fixed.

    Only a `Demonstration` depends on the factorization. Its entropy bonus is in the reward's units, which an
    estimated β leaves undetermined. Each demonstrator then gets the units in which their own β is 1.
    """
    if estimates.posterior:
        return RationalityFactors(reward_scale=rationality, choice_rationality=1.0)
    return RationalityFactors(reward_scale=1.0, choice_rationality=rationality)


def build_position_indicator(query: Query) -> np.ndarray:
    """Return an array shaped like `query.targets` that is 1 for the option that a position bias favours.

    That is the first segment of a `BestOf` or a `Comparison`. Other queries have no such option.
    """
    indicator = np.zeros(query.targets.shape)
    indicator[0] = isinstance(query, BestOf)
    return indicator
