"""Reward inference through the exact planner, for a given bias.

A *plan* is the action that the demonstrator expects to take in each state at each delay. For a fixed plan, Q
is linear in the rewards. So the fit alternates between regression and planning, and starts from the plan
that the demonstrator was observed to follow.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relrat_agents.biases.demonstrations import Demonstration
from relrat_agents.biases.joint_model import build_joint_model, iter_grid_batches, split_by_grid
from relrat_agents.biases.regression import RegressionResult, fit_regression
from relrat_gym.envs.biased_planning import DEFAULT_DISCOUNT, Bias, compute_delayed_q_values
from relrat_gym.envs.grid import GridAction
from relrat_gym.envs.model import TabularModel

MAX_OPEN_CELLS = 1024  # the time is cubic in their number
# With this many choices in every cell, the observed plan is nearly right and fewer iterations are needed.
DENSE_VISIT_COUNT = 30
DENSE_ITERATION_COUNT = 3
SPARSE_ITERATION_COUNT = 10
PLANNING_SWEEP_COUNT = 60  # only the plan is needed, and it converges long before the values do


def fit_rewards(
    demonstrations: Sequence[Demonstration], bias: Bias, discount: float = DEFAULT_DISCOUNT
) -> list[np.ndarray]:
    """Infer the rewards of each demonstration's grid, for a demonstrator with a given bias.

    Args:
        demonstrations: The observed choices. The rewards of their grids are not read.
        bias: The demonstrator's bias.
        discount: The discount factor γ.

    Returns:
        For each grid, rewards of shape (n_rows, n_columns), up to a constant. For a greedy `bias` their scale
        is arbitrary.

    Raises:
        ValueError: If `bias` has risk aversion, lapses or β = 0, or a grid has over `MAX_OPEN_CELLS`.
    """
    if bias.risk_aversion or bias.lapse or bias.rationality == 0:
        raise ValueError(f"rewards cannot be fitted with risk aversion, lapses or a rationality of 0: {bias}")
    validate_discount(discount)
    rationality = 1.0 if bias.rationality == math.inf else bias.rationality
    rewards_by_grid = []
    for batch in iter_grid_batches(demonstrations):
        for demonstration, fits in zip(batch, fit_alternating(batch, bias, discount), strict=True):
            fit = fits[-1]
            if _is_dense(demonstration):
                # If `bias` is slightly wrong, the observed plan can fit better than the planner's own.
                fit = min(fits, key=lambda fit: fit.negative_log_evidence)
            rewards = np.zeros(demonstration.grid.walls.shape)
            rewards[~demonstration.grid.walls] = fit.coefficients[:-1] / rationality
            rewards_by_grid.append(rewards)
    return rewards_by_grid


def validate_discount(discount: float) -> None:
    """Raise a ValueError unless `discount` is strictly between 0 and 1."""
    if not 0 < discount < 1:
        raise ValueError(f"discount must be above 0 and below 1, not {discount!r}")


def fit_alternating(
    demonstrations: Sequence[Demonstration], bias: Bias, discount: float
) -> list[list[RegressionResult]]:
    """Alternate between regression and planning with `bias` and `discount`, on each of `demonstrations`.

    Returns:
        For each demonstration, its successive fits. The coefficients are β times each open cell's reward,
        followed by the multiplier of the move cost.
    """
    grids = [demonstration.without_rewards().grid for demonstration in demonstrations]
    counts = [demonstration.open_cell_counts for demonstration in demonstrations]
    open_cell_count = max(grid_counts.shape[1] for grid_counts in counts)
    if open_cell_count > MAX_OPEN_CELLS:
        raise ValueError(
            f"a grid has {open_cell_count:,} open cells; the exact planner's limit is {MAX_OPEN_CELLS:,}"
        )
    joint_model = build_joint_model(grids)
    models = [bias.make_subjective_model(build_joint_model([grid])) for grid in grids]
    iteration_count = DENSE_ITERATION_COUNT if all(map(_is_dense, demonstrations)) else SPARSE_ITERATION_COUNT

    plans = [_compute_observed_plan(grid_counts, len(bias.delay_weights)) for grid_counts in counts]
    coefficients = [np.zeros(model.n_states + 1) for model in models]
    fits: list[list[RegressionResult]] = [[] for _ in grids]
    changed_indices = list(range(len(grids)))
    for iteration in range(iteration_count):
        for index in changed_indices:
            jacobian = compute_q_jacobian(models[index], bias.delay_weights, plans[index], discount)
            fit = fit_regression(jacobian, counts[index], coefficients[index])
            fits[index].append(fit)
            coefficients[index] = fit.coefficients
        if iteration == iteration_count - 1 or not changed_indices:
            break
        previous_plans = plans
        plans = split_by_grid(grids, _compute_plan(joint_model, coefficients, bias, discount))
        changed_indices = [index for index, plan in enumerate(plans) if (plan != previous_plans[index]).any()]
    return fits


def compute_q_jacobian(
    model: TabularModel, delay_weights: np.ndarray, plan: np.ndarray, discount: float
) -> np.ndarray:
    """Differentiate the Q-values at delay 0 with respect to the coefficients, for a fixed plan.

    Args:
        model: The demonstrator's model. The coefficients are a reward for each of its states, followed by a
            multiplier of its own rewards.
        delay_weights: The weight of a reward at each delay. The last applies to all later delays.
        plan: The action for each state and delay, shape (n_states, n_delays).
        discount: The discount factor γ.

    Returns:
        The Jacobian, shape (n_actions, n_states, n_states + 1).
    """
    states = np.arange(model.n_states)
    identity = np.eye(model.n_states)
    discounted_transitions = discount * model.transitions.toarray().reshape(
        model.n_actions, model.n_states, -1
    )

    def compute_reward_jacobian(delay: int) -> np.ndarray:
        """Return the Jacobian of each state's weighted reward for the planned action at `delay`."""
        model_rewards = model.expected_rewards[states, plan[:, delay]]
        return delay_weights[delay] * np.column_stack([identity, model_rewards])

    # Policy evaluation at the last delay, where the plan is stationary; then backward induction to delay 1.
    value_jacobian = compute_reward_jacobian(-1)
    if delay_weights[-1]:
        value_jacobian = np.linalg.solve(
            identity - discounted_transitions[plan[:, -1], states], value_jacobian
        )
    for delay in range(len(delay_weights) - 2, 0, -1):
        planned_transitions = discounted_transitions[plan[:, delay], states]
        value_jacobian = compute_reward_jacobian(delay) + planned_transitions @ value_jacobian

    q_jacobian = (model.transitions @ (discount * value_jacobian)).reshape(
        model.n_actions, model.n_states, -1
    )
    q_jacobian[:, states, states] += 1
    q_jacobian[:, :, -1] += model.expected_rewards.T
    return q_jacobian


def _compute_observed_plan(counts: np.ndarray, delay_count: int) -> np.ndarray:
    """Return the plan with each state's most frequent action in `counts` at all `delay_count` delays."""
    actions = np.where(counts.any(axis=0), counts.argmax(axis=0), GridAction.STAY)
    return np.tile(actions[:, None], delay_count)


def _compute_plan(
    joint_model: TabularModel, coefficients: list[np.ndarray], bias: Bias, discount: float
) -> np.ndarray:
    """Return the plan under `bias`, shape (n_states, n_delays), for each grid's fitted `coefficients`."""
    state_rewards = np.concatenate([values[:-1] for values in coefficients])
    cost_multipliers = np.concatenate([np.full(len(values) - 1, values[-1]) for values in coefficients])
    rewards = state_rewards[:, None, None] + cost_multipliers[:, None, None] * joint_model.rewards
    fitted_model = replace(joint_model, rewards=rewards)
    q_values_by_delay = compute_delayed_q_values(fitted_model, bias, discount, PLANNING_SWEEP_COUNT)
    if bias.sophisticated:  # the demonstrator foresees that every later action is chosen at delay 0
        q_values_by_delay = [q_values_by_delay[0]] * len(q_values_by_delay)
    return np.column_stack([q_values.argmax(axis=1) for q_values in q_values_by_delay])


def _is_dense(demonstration: Demonstration) -> bool:
    """Return whether `demonstration` has at least `DENSE_VISIT_COUNT` choices in every open cell."""
    return bool(demonstration.open_cell_counts.sum(axis=0).min() >= DENSE_VISIT_COUNT)
