"""The joint fit of a linear reward and its raters to answered queries."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from relrat_agents.rewards.learners.answers import (
    FeaturizedAnswer,
    build_position_indicator,
    factorize_rationality,
)
from relrat_agents.rewards.learners.config import MIXED_PRIOR_CONFIG, PRIOR_CONFIG, SOLVER_CONFIG
from relrat_agents.rewards.learners.shared_signs import fit_with_shared_signs
from relrat_gym.preferences.demonstrations import Demonstration, SoftPlan, Task
from relrat_gym.preferences.inference.batch.gauss_newton import ChoiceBlock, fit_weights
from relrat_gym.preferences.inference.estimates import RaterEstimates, WeightPosterior


class _DemonstrationGroup(NamedTuple):
    """Demonstrations that share one plan, because their task, features and source are the same."""

    task: Task
    features: np.ndarray
    source_index: int
    demonstrations: list[Demonstration]


def fit_linear_reward(
    answers: list[FeaturizedAnswer],
    initial_estimates: RaterEstimates,
    *,
    prior_std: float | None = None,
    reference_index: int | None = None,
) -> tuple[WeightPosterior, RaterEstimates]:
    """Fit the weights of the reward `features @ weights`, and the raters' parameters, by Gauss-Newton.

    The utilities of a demonstration are Q-values, which are linearized at each step. Those of the other
    queries are linear in the weights.

    Args:
        answers: The answers to fit.
        initial_estimates: The starting point for each source. Fixed rationalities are kept.
        prior_std: The prior standard deviation of a weight. If None, it is estimated.
        reference_index: The index of a source whose β is positive. If None, the majority determines the sign.

    Returns:
        The posterior of the weights, and the estimates for each source.
    """
    linear_blocks = _merge_by_option_count(
        _build_linear_block(answer) for answer in answers if not isinstance(answer.query, Demonstration)
    )
    groups = _group_demonstrations(answers)

    def linearize_answers(weights: np.ndarray, rationalities: np.ndarray) -> list[ChoiceBlock]:
        """Return all answers as choices that are linear near `weights`, given each source's β."""
        return linear_blocks + _merge_by_option_count(
            block
            for group in groups
            for block in _linearize_group(
                group, weights, rationalities[group.source_index], initial_estimates
            )
        )

    initial_weights = np.zeros(answers[0].features.shape[1])
    source_raters = _index_raters(answers)
    if initial_estimates.posterior and source_raters.max() + 1 < len(source_raters):
        return fit_with_shared_signs(
            linearize_answers,
            initial_weights,
            source_raters,
            prior_std=prior_std,
            reference=reference_index,
            config=SOLVER_CONFIG,
            prior_config=MIXED_PRIOR_CONFIG,
        )
    return fit_weights(
        linearize_answers,
        initial_weights,
        initial_estimates,
        prior_std=prior_std,
        reference=reference_index,
        config=SOLVER_CONFIG,
        prior_config=PRIOR_CONFIG,
    )


def _index_raters(answers: list[FeaturizedAnswer]) -> np.ndarray:
    """Return the index of the rater of each source in `answers`, shape (n_sources,)."""
    raters = {answer.source_index: answer.query.rater for answer in answers}
    rater_indices: dict[Hashable, int] = {}
    return np.array(
        [rater_indices.setdefault(raters[source], len(rater_indices)) for source in sorted(raters)]
    )


def _build_linear_block(answer: FeaturizedAnswer) -> ChoiceBlock:
    """Return the single choice of `answer`, whose utilities are linear in the rewards."""
    query = answer.query
    return ChoiceBlock(
        features=query.compute_utilities(answer.features * query.live[:, None]).astype(float),
        targets=query.targets,
        raters=np.array([answer.source_index]),
        bias_features=build_position_indicator(query)[..., None],
    )


def _group_demonstrations(answers: list[FeaturizedAnswer]) -> list[_DemonstrationGroup]:
    """Return the demonstrations among `answers`, grouped so that each plan is computed once."""
    groups: dict[tuple[Task, int, int], _DemonstrationGroup] = {}
    for query, features, source_index in answers:
        if isinstance(query, Demonstration):
            key = query.task, source_index, id(features)
            group = groups.setdefault(key, _DemonstrationGroup(query.task, features, source_index, []))
            group.demonstrations.append(query)
    return list(groups.values())


def _linearize_group(
    group: _DemonstrationGroup, weights: np.ndarray, rationality: float, estimates: RaterEstimates
) -> Iterator[ChoiceBlock]:
    """Yield a block for each demonstration in `group`, with Q linearized at `weights` and `rationality`."""
    factors = factorize_rationality(rationality, estimates)
    plan = SoftPlan(group.task, factors.reward_scale * (group.features @ weights), factors.choice_rationality)
    plan_jacobian = plan.compute_jacobian(group.features)
    for demonstration in group.demonstrations:
        jacobian = demonstration.gather_visited(plan_jacobian)  # shape (n_actions, n_choices, n_features)
        logits = factors.choice_rationality * demonstration.gather_visited(plan.q_values)
        yield ChoiceBlock(
            features=jacobian,
            targets=demonstration.targets,
            raters=np.full(jacobian.shape[1], group.source_index),
            bias_features=build_position_indicator(demonstration)[..., None],
            offsets=logits - rationality * (jacobian @ weights),
        )


def _merge_by_option_count(blocks: Iterable[ChoiceBlock]) -> list[ChoiceBlock]:
    """Return one block for each number of options, which holds the choices of all such `blocks`."""
    blocks_by_option_count = defaultdict(list)
    for block in blocks:
        blocks_by_option_count[len(block.targets)].append(block)
    return [
        ChoiceBlock(
            features=np.hstack([block.features for block in group]),
            targets=np.hstack([block.targets for block in group]),
            raters=np.hstack([block.raters for block in group]),
            bias_features=np.hstack([block.bias_features for block in group]),
            offsets=np.hstack([np.broadcast_to(block.offsets, block.targets.shape) for block in group]),
        )
        for group in blocks_by_option_count.values()
    ]
