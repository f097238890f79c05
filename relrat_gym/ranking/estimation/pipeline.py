"""The estimation stage: from a `FitProblem` to its posterior."""

from dataclasses import dataclass, replace

import numpy as np

from relrat_gym.ranking.data.aggregation import sort_by_rater
from relrat_gym.ranking.data.graph import WinGraph
from relrat_gym.ranking.data.labels import format_labels
from relrat_gym.ranking.estimation.estimator import FittedModel, fit_model
from relrat_gym.ranking.estimation.rank_breaking import fit_choice_weights
from relrat_gym.ranking.estimation.rearrangement import rearrange_utilities
from relrat_gym.ranking.estimation.solution import Solution, build_solution
from relrat_gym.ranking.estimation.stacking import build_stacked_solution, fit_stacked
from relrat_gym.ranking.model.config import FitConfig, FitProblem
from relrat_gym.ranking.model.scales import ELO, ELO_POINTS_BY_LINK
from relrat_gym.tables.comparisons import Comparisons

# Only the flat prior constrains an effect that is collinear with other terms. Its variance inflation factor
# then exceeds this by orders of magnitude, or its precision is below the reciprocal.
MAX_VARIANCE_INFLATION = 1e6


@dataclass(frozen=True, eq=False)
class EstimationResult:
    """The posterior of a `FitProblem`, with the data that diagnostics need.

    Attributes:
        config: The problem's configuration.
        comparisons: The fitted rows, with rank-breaking weights. Sorted by rater, unless β is homogeneous.
        graph: Their comparison graph.
        groups: The index of the set of mutually comparable items that each item is in, shape (n_items,).
        fitted: The model after term selection, and the solver's estimate.
        solution: The summary of that estimate.
    """

    config: FitConfig
    comparisons: Comparisons
    graph: WinGraph
    groups: np.ndarray
    fitted: FittedModel
    solution: Solution


def estimate_posterior(problem: FitProblem, scale: str) -> EstimationResult:
    """Solve `problem`, with utilities to be reported on `scale`.

    Raises:
        ValueError: If the model has no prior, and an effect is not identified.
    """
    config = problem.config
    unweighted = problem.comparisons
    if not config.is_homogeneous or config.model.has_rater_position_biases:
        unweighted = sort_by_rater(unweighted)
    comparisons = fit_choice_weights(config, unweighted)
    graph = WinGraph(comparisons)
    groups = graph.groups if config.model.has_item_effects else np.zeros(len(comparisons.items), int)

    if config.is_trusted is None:
        fitted = fit_model(config, comparisons, graph)
        solution = build_solution(fitted, groups)
    else:
        fitted, solution = build_stacked_solution(
            config, fit_stacked(config, comparisons, graph), comparisons
        )
    solution = rearrange_utilities(fitted.model, solution, unweighted)
    _check_identifiability(fitted, solution)

    if scale == ELO:
        elo_factors = solution.output_scale.factors * ELO_POINTS_BY_LINK[config.model.link]
        solution = replace(solution, output_scale=solution.output_scale._replace(factors=elo_factors))
    return EstimationResult(config, comparisons, graph, groups, fitted, solution)


def _check_identifiability(fitted: FittedModel, solution: Solution) -> None:
    """Raise `ValueError` if `fitted` has no prior, and an effect in `solution` is collinear or unobserved."""
    model = fitted.model
    if model.has_prior:
        return
    precisions = fitted.estimate.posterior.precision[model.effect_slice]
    inflation_factors = solution.covariance.variances[model.effect_slice] * precisions
    is_unidentified = (inflation_factors > MAX_VARIANCE_INFLATION) | (precisions < 1 / MAX_VARIANCE_INFLATION)
    if is_unidentified.any():
        names = format_labels(model.effect_names, np.flatnonzero(is_unidentified))
        raise ValueError(
            f"the answers cannot distinguish {names} from the item effects or the other terms; "
            "drop the item effects or a term, or keep the prior"
        )
