"""Learning the exact planner's bias, by stepwise model selection on the evidence."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from relrat_agents.biases.demonstrations import Demonstration
from relrat_agents.biases.evidence import BiasEvaluator
from relrat_agents.biases.exact_planner import fit_rewards, validate_discount
from relrat_agents.biases.joint_model import GRID_BATCH_SIZE
from relrat_agents.biases.result import (
    NEAR_GREEDY_NOTE,
    POOR_FIT_NOTE,
    REWARD_SCALE_NOTE,
    SPARSITY_NOTE,
    BiasFit,
    get_bias_types,
)
from relrat_gym.envs.biased_planning import DEFAULT_DISCOUNT, Bias
from relrat_gym.envs.grid import GridAction
from relrat_gym.preferences.inference.significance import DETECTION_Z

# The log-evidence that a type of bias must gain to be selected, or lose to be ruled out. It grows with the
# number of unknown rewards, since each adds to the error of Laplace's method.
BASE_EVIDENCE_MARGIN = 10.0
EVIDENCE_MARGIN_PER_CELL = 0.05
MIN_IMPROVEMENT = 1.0  # of the penalized log-evidence, for the search to take another step
# A bias has few parameters, so no more grids are used once this many cells have choices. Grids with unknown
# rewards are far slower to evaluate, and only fill the total up to the smaller number.
KNOWN_CELL_BUDGET = 2000
UNKNOWN_CELL_BUDGET = 580
NEAR_GREEDY_FRACTION = 0.95  # if this many choices are their cell's most frequent, any bias can explain them

LossFunction = Callable[[Bias], float]


class _Parameter(NamedTuple):
    """A field of `Bias` that the search optimizes."""

    name: str
    bounds: tuple[float, float]
    probe_values: tuple[float, ...]  # mild biases; the field is optimized only if one lowers the loss
    is_integer: bool = False

    def assign_value(self, bias: Bias, value: float) -> Bias:
        """Return `bias` with this field set to `value`, rounded so that the cache of losses is reused."""
        rounded: Any = round(value) if self.is_integer else float(f"{value:.2g}")
        return replace(bias, **{self.name: rounded})


PARAMETERS = (
    _Parameter("impatience", bounds=(0.03, 10.0), probe_values=(0.2,)),
    _Parameter("horizon", bounds=(2, 40), probe_values=(16, 32), is_integer=True),
    _Parameter("confidence", bounds=(0.15, 30.0), probe_values=(0.7, 1.8)),
)


def learn_bias(
    demonstrations: Sequence[Demonstration],
    known: Sequence[Demonstration] = (),
    discount: float = DEFAULT_DISCOUNT,
) -> BiasFit:
    """Learn one demonstrator's bias, and the rewards of each of `demonstrations`.

    Args:
        demonstrations: Choices on grids whose rewards are unknown. Those rewards are not read.
        known: Optional choices of the same demonstrator on grids whose rewards are known.
        discount: The discount factor γ, which is not learned.

    Returns:
        The bias with the highest penalized evidence, and the rewards under it.

    Raises:
        ValueError: If there are no demonstrations, or `discount` is outside (0, 1).
    """
    if not (len(demonstrations) or len(known)):
        raise ValueError("there are no demonstrations to learn from")
    validate_discount(discount)
    known = _take_within_budget(known, KNOWN_CELL_BUDGET)
    unknown = _take_within_budget(demonstrations, UNKNOWN_CELL_BUDGET - _count_visited_cells(known))
    if _is_near_greedy(unknown):
        unknown = []
    if not (known or unknown):
        rewards = fit_rewards(demonstrations, Bias(), discount)
        return BiasFit(Bias(), rewards, rivals=[], identified=False, notes=[NEAR_GREEDY_NOTE])

    evaluator = BiasEvaluator(known, unknown, discount)
    margin = BASE_EVIDENCE_MARGIN + EVIDENCE_MARGIN_PER_CELL * _count_visited_cells(unknown)
    best_bias = _select_stepwise(evaluator.compute_loss, margin)
    evidence = evaluator.evidence_by_bias[best_bias]
    rivals = _find_rivals(evaluator, best_bias, margin)
    is_poor_fit = _is_deviance_significant(evidence.deviance, _count_visited_cells([*known, *unknown]))

    notes = [POOR_FIT_NOTE] if is_poor_fit else []
    if not known:
        notes += [SPARSITY_NOTE, REWARD_SCALE_NOTE]
    bias = replace(best_bias, rationality=evidence.rationality)
    rewards = fit_rewards(demonstrations, bias, discount)
    return BiasFit(bias, rewards, rivals, identified=not (rivals or is_poor_fit), notes=notes)


def _select_stepwise(compute_loss: LossFunction, penalty: float) -> Bias:
    """Minimize `compute_loss` plus `penalty` for each type of bias, by greedy coordinate descent."""

    def compute_penalized_loss(bias: Bias) -> float:
        """Return the objective at `bias`."""
        return compute_loss(bias) + penalty * len(get_bias_types(bias))

    best_bias = Bias()
    last_parameter = None
    while True:
        moves = [
            (candidate, parameter)
            for parameter in PARAMETERS
            if parameter != last_parameter
            for candidate in _iter_candidates(parameter, best_bias, compute_loss)
        ]
        candidate, last_parameter = min(moves, key=lambda move: compute_penalized_loss(move[0]))
        if compute_penalized_loss(candidate) > compute_penalized_loss(best_bias) - MIN_IMPROVEMENT:
            return best_bias
        best_bias = candidate


def _iter_candidates(parameter: _Parameter, bias: Bias, compute_loss: LossFunction) -> Iterator[Bias]:
    """Yield `bias` with `parameter` at its default, and then optimized if it is in use or a probe helps."""
    reset_bias = replace(bias, **{parameter.name: getattr(Bias(), parameter.name)})
    if not reset_bias.impatience:
        reset_bias = replace(reset_bias, sophisticated=False)
    yield reset_bias

    if reset_bias == bias:
        probe_losses = [compute_loss(parameter.assign_value(bias, value)) for value in parameter.probe_values]
        if min(probe_losses) >= compute_loss(bias):
            return
    optimized = _optimize_parameter(parameter, bias, compute_loss)
    yield optimized

    if parameter.name == "impatience":
        toggled = replace(optimized, sophisticated=not optimized.sophisticated)
        is_better = compute_loss(toggled) < compute_loss(optimized)
        yield _optimize_parameter(parameter, toggled, compute_loss) if is_better else toggled


def _optimize_parameter(parameter: _Parameter, bias: Bias, compute_loss: LossFunction) -> Bias:
    """Return `bias` with the value of `parameter` that minimizes `compute_loss`, searched on a log scale."""
    optimum = minimize_scalar(
        lambda log_value: compute_loss(parameter.assign_value(bias, math.exp(log_value))),
        bounds=np.log(parameter.bounds),
        options={"xatol": 0.1},
    )
    # An integer makes the loss a step function, on which Brent's method can stop one value short.
    offsets = (0, -1, 1) if parameter.is_integer else (0,)
    candidates = (parameter.assign_value(bias, math.exp(optimum.x) + offset) for offset in offsets)
    return min(candidates, key=compute_loss)


def _find_rivals(evaluator: BiasEvaluator, best_bias: Bias, margin: float) -> list[Bias]:
    """Return, for each set of types that contradicts `best_bias`, the best evaluated bias within `margin`.

    A bias contradicts `best_bias` if it lacks one of its types, or has any type where that has none. A weak
    additional type can never be ruled out, so it does not count.
    """
    max_loss = evaluator.compute_loss(best_bias) + margin
    best_types = get_bias_types(best_bias)
    rivals_by_types: dict[frozenset[str], Bias] = {}
    for bias in sorted(evaluator.evidence_by_bias, key=evaluator.compute_loss):
        bias_types = get_bias_types(bias)
        is_contradictory = best_types - bias_types if best_types else bias_types
        if is_contradictory and evaluator.compute_loss(bias) < max_loss:
            rivals_by_types.setdefault(bias_types, bias)
    return list(rivals_by_types.values())


def _is_deviance_significant(deviance: float, cell_count: int) -> bool:
    """Return whether `deviance` is far above its χ² distribution for the choices in `cell_count` cells."""
    degrees_of_freedom = (len(GridAction) - 1) * cell_count
    return bool(deviance > degrees_of_freedom + DETECTION_Z * math.sqrt(2 * degrees_of_freedom))


def _count_visited_cells(demonstrations: Sequence[Demonstration]) -> int:
    """Return the number of cells that have a choice, summed over `demonstrations`."""
    return sum(int(demonstration.counts.any(axis=1).sum()) for demonstration in demonstrations)


def _take_within_budget(demonstrations: Sequence[Demonstration], cell_budget: int) -> list[Demonstration]:
    """Return the shortest prefix of `demonstrations` with `cell_budget` visited cells, up to one batch."""
    prefix: list[Demonstration] = []
    for demonstration in demonstrations[:GRID_BATCH_SIZE]:
        if _count_visited_cells(prefix) >= cell_budget:
            break
        prefix.append(demonstration)
    return prefix


def _is_near_greedy(demonstrations: Sequence[Demonstration]) -> bool:
    """Return whether `NEAR_GREEDY_FRACTION` of the choices in `demonstrations` are their cell's mode."""
    counts_by_grid = [demonstration.open_cell_counts for demonstration in demonstrations]
    modal_count = sum(counts[counts == counts.max(axis=0)].sum() for counts in counts_by_grid)
    return bool(modal_count >= NEAR_GREEDY_FRACTION * sum(counts.sum() for counts in counts_by_grid))
