"""Maximum-likelihood β from feedback on tasks whose rewards are known (Ghosal et al. 2023)."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from relrat_gym.preferences.trajectories import Query

# The starting points of the search, one unit apart in asinh 2β. They cover β up to about ±750.
_INITIAL_GRID = np.linspace(-8, 8, 17)


def calibrate(answers: Iterable[Query], per_rater: bool = False) -> dict[Any, float]:
    """Return the maximum-likelihood β of each type of feedback, given the true rewards.

    Args:
        answers: Queries whose steps have `rewards`. Unanswered ones are ignored.
        per_rater: Whether to estimate a separate β for each rater.

    Returns:
        β by query type, or by (rater, query type) if `per_rater`.

    Raises:
        ValueError: If no query is answered, or an answered one has no rewards.
    """
    queries_by_key = defaultdict(list)
    for query in answers:
        if query.answer is not None:
            key = (query.rater, query.query_type) if per_rater else query.query_type
            queries_by_key[key].append(query)
    if not queries_by_key:
        raise ValueError("calibration needs answered queries, and there are none")
    return {key: _maximize_likelihood(queries) for key, queries in queries_by_key.items()}


def _maximize_likelihood(queries: list[Query]) -> float:
    """Return the β that maximizes the likelihood of the answered `queries` under their true rewards."""
    true_rewards = [query.steps.true_rewards for query in queries]

    def compute_loss(asinh_beta: float) -> float:
        """Return the negative log-likelihood at asinh 2β = `asinh_beta`."""
        rationality = float(np.sinh(asinh_beta) / 2)
        return -sum(
            query.compute_log_likelihood(rewards, rationality)
            for query, rewards in zip(queries, true_rewards, strict=True)
        )

    # The likelihood of demonstrations can have several maxima, so a grid search comes first. With error-free
    # answers the loss has a plateau, and the rounding selects the smallest |β| on it.
    start = min(_INITIAL_GRID, key=lambda point: (round(compute_loss(point), 3), abs(point)))
    result = minimize_scalar(
        compute_loss, bounds=(start - 1, start + 1), method="bounded", options={"xatol": 1e-7}
    )
    return float(np.sinh(result.x) / 2)
