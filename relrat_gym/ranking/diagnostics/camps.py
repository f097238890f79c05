"""Camps: clusters of raters with similar random effects, and each cluster's ranking."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from relrat_gym.preferences.analysis.clustering import find_clusters
from relrat_gym.ranking.data.labels import sort_utilities
from relrat_gym.ranking.estimation.pipeline import EstimationResult


@dataclass(frozen=True)
class Camp:
    """A cluster of raters whose utilities deviate from the average in the same way.

    Attributes:
        share: The cluster's fraction of the raters who neither guess nor are discounted.
        members: The raters who belong to it with high probability.
        utilities: Its utilities by item, in decreasing order within each group, in the fit's unit.
    """

    share: float
    members: list[str]
    utilities: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in JSON output and in saved files."""
        return {"share": self.share, "members": list(self.members), "utilities": dict(self.utilities)}


def find_camps(estimation: EstimationResult) -> list[Camp]:
    """Return the camps in `estimation`, largest first. There are none with fixed β or trusted raters."""
    model, estimate = estimation.fitted
    if estimate.rater_posterior is None or estimation.config.is_trusted is not None:
        return []
    clusters = find_clusters(estimate.posterior, estimate.rater_posterior)
    if clusters is None:
        return []
    solution = estimation.solution
    groups = estimation.graph.groups
    camps = []
    for label, share in enumerate(clusters.mixture_weights.tolist()):
        coefficients = solution.mean[: model.shared_count] + clusters.mean_effects[label]
        utilities = solution.output_scale.item_factors * model.compute_utilities(coefficients)
        group_means = np.bincount(groups, utilities) / np.bincount(groups)
        members = [model.raters[rater] for rater in np.flatnonzero(clusters.labels == label)]
        camps.append(
            Camp(share, members, sort_utilities(model.items, utilities - group_means[groups], groups))
        )
    return camps
