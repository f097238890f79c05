"""Fit a ranking to a study's answers. These functions run in the refit worker's process."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from relrat_gym.collect.tasks.base import RefitResult
from relrat_gym.ranking.active_sampling import PosteriorSummary, select_questions
from relrat_gym.ranking.fitting import fit
from relrat_gym.ranking.report import conclusion, html
from relrat_gym.ranking.result import Fit
from relrat_gym.tables.readers.sqlite import connect_to_study, read_study_answers

TOP_ITEM_COUNT = 15
PLANNED_PAIRS_PER_ANSWER = 0.5
MIN_PLANNED_PAIRS = 100
MAX_PLANNED_PAIRS = 2000
ACCURACY_SAMPLE_SIZE = 2000  # pairs


def refit_ranking(study_path: Path, component_by_name: dict[str, int] | None) -> RefitResult:
    """Fit the answers in `study_path`, and plan the next questions.

    Args:
        study_path: The study's SQLite file.
        component_by_name: For each item, the index of the group of items that it can be compared with.
            None for clips, which are neither ranked nor planned.

    Returns:
        A result whose `task_state` lists the pairs of item names to ask next, most informative first.
    """
    result = _fit_study(study_path)
    if result is None:
        return RefitResult(task_state=[])
    posterior = PosteriorSummary.from_solution(result.model, result.solution, result.groups)
    conclusions = conclusion.build_conclusion(result)
    planned_pairs = []
    top_items = []
    if component_by_name:
        posterior = _prepare_for_planning(posterior, component_by_name)
        planned_pairs = _plan_pairs(posterior, result.diagnostics.answer_count)
        if not any(component_by_name.values()):  # items of different components have no common ranking
            top_items = result.items.head(TOP_ITEM_COUNT).to_dicts()
    else:
        conclusions = conclusions[1:]  # the first sentence names the top item
    accuracy = _estimate_pairwise_accuracy(posterior)
    conclusions.append(f"About {accuracy:.0%} of all pairs are now in the right order; a guess gets 50%.")
    raters = (
        {row["rater"]: row for row in result.raters.to_dicts()}
        if result.solution.has_estimated_rationalities
        else {}
    )
    return RefitResult(conclusions, raters, top_items, planned_pairs)


def render_report(study_path: Path, title: str) -> str | None:
    """Return the HTML report, headed `title`, on the answers in `study_path`; or None if there are none."""
    result = _fit_study(study_path)
    return None if result is None else html.render_report(result, title)


def _fit_study(study_path: Path) -> Fit | None:
    """Return the fit of the counted answers in `study_path`, or None if there are none."""
    with connect_to_study(study_path, verify=False) as database:
        answers = read_study_answers(database)
    return fit(answers) if len(answers) else None


def _prepare_for_planning(posterior: PosteriorSummary, component_by_name: dict[str, int]) -> PosteriorSummary:
    """Return `posterior` with all the items and groups of `component_by_name`, and one average rater.

    The raters are replaced because it is not known which participant will request the next question.
    """
    posterior = posterior.with_items(list(component_by_name)).with_anonymous_rater()
    return replace(posterior, groups=np.array([component_by_name[name] for name in posterior.items]))


def _plan_pairs(posterior: PosteriorSummary, answer_count: float) -> list[tuple]:
    """Return the most informative pairs of item names under `posterior`; more for a larger `answer_count`."""
    pair_count = int(np.clip(PLANNED_PAIRS_PER_ANSWER * answer_count, MIN_PLANNED_PAIRS, MAX_PLANNED_PAIRS))
    return select_questions(posterior, None, pair_count, None)["item_a", "item_b"].rows()


def _estimate_pairwise_accuracy(posterior: PosteriorSummary) -> float:
    """Return the probability under `posterior` that a random pair within a group is correctly ordered."""
    first, second = _sample_pairs_within_groups(posterior.groups)
    differences = np.abs(posterior.utilities[first] - posterior.utilities[second])
    standard_errors = np.sqrt(posterior.covariance.compute_difference_variances(first, second) + 1e-12)
    return float(ndtr(differences / standard_errors).mean())


def _sample_pairs_within_groups(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample pairs of distinct items that have the same value in `groups`, shape (n_items,).

    Returns:
        The indices of the first items and of the second items, each of shape (`ACCURACY_SAMPLE_SIZE`,).
    """
    rng = np.random.default_rng(0)
    order = np.argsort(groups, stable=True)
    group_sizes = np.bincount(groups)
    group_starts = np.cumsum(group_sizes) - group_sizes
    # Positions index `order`, in which each group is contiguous.
    first_positions = rng.choice(np.flatnonzero(group_sizes[groups[order]] > 1), ACCURACY_SAMPLE_SIZE)
    sampled_groups = groups[order[first_positions]]
    starts = group_starts[sampled_groups]
    sizes = group_sizes[sampled_groups]
    # A nonzero cyclic shift within the group gives a different item.
    second_positions = starts + (first_positions - starts + rng.integers(1, sizes)) % sizes
    return order[first_positions], order[second_positions]
