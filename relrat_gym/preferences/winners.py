"""The best mixture of options under preferences that may be intransitive (Bhatia et al. 2020).

In the preference tensor P, P[i, i′, j] is the probability that option i beats option i′ on criterion j. A
mixture π beats i′ with the win rates z(π, i′) = Σ π_i P[i, i′, :].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import milp

from relrat_gym._utils.validation import validate_finite_array

# The limit on the dense constraint matrix: n_options² × n_criteria, or × the number of half-spaces.
MAX_ENTRIES = 2_000_000
# The rounding error that is accepted in the user's probabilities.
PROBABILITY_TOLERANCE = 1e-6

HalfSpace = tuple[ArrayLike, float]  # (a, b) for a · z ≥ b


@dataclass(frozen=True, eq=False)
class Winner:
    """A mixture of options, and its performance against a target set.

    Attributes:
        weights: The probability π of each option, shape (n_options,).
        win_rates: z against each opponent, shape (n_options, n_criteria).
        margin: The smallest slack of any half-space against any opponent. It is negative outside the set.
    """

    weights: np.ndarray
    win_rates: np.ndarray
    margin: float

    @property
    def distance(self) -> float:
        """v(π), the ℓ∞ distance from the target set against the worst-case opponent."""
        return -self.margin if self.margin < -1e-9 else 0.0

    @property
    def reached(self) -> bool:
        """Whether the win rates against every opponent are in the target set."""
        return not self.distance


@dataclass(frozen=True, eq=False)
class TargetSet:
    """The win rates z that satisfy `normals` @ z ≥ `thresholds`.

    Attributes:
        normals: Shape (n_half_spaces, n_criteria). Each row is non-negative and sums to 1.
        thresholds: Shape (n_half_spaces,).
    """

    normals: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def from_half_spaces(cls, half_spaces: Sequence[HalfSpace], n_criteria: int) -> "TargetSet":
        """Return the intersection of `half_spaces` in `n_criteria` dimensions, or raise `ValueError`."""
        normalized = [_normalize_half_space(half_space, n_criteria) for half_space in half_spaces]
        if not normalized:
            raise ValueError("the target needs a threshold or a half-space")
        normals, thresholds = zip(*normalized, strict=True)
        return cls(np.array(normals), np.array(thresholds))

    def evaluate_mixture(self, tensor: np.ndarray, weights: np.ndarray) -> Winner:
        """Return the win rates and the margin of the mixture `weights` under the preference `tensor`."""
        win_rates = np.tensordot(weights, tensor, 1)
        return Winner(weights, win_rates, float((win_rates @ self.normals.T - self.thresholds).min()))

    def find_winner(self, tensor: np.ndarray) -> Winner:
        """Return the mixture with the largest margin under the preference `tensor`.

        The linear program minimizes t over (π, t), subject to a · z(π, i′) + t ≥ b for each half-space and
        opponent. t may be negative, which selects the most robust of the mixtures that reach the set.

        Raises:
            ValueError: If the problem exceeds `MAX_ENTRIES`.
            RuntimeError: If the solver fails.
        """
        n_options = len(tensor)
        check_problem_size(n_options, len(self.thresholds))
        # After subtracting ½, pairs that were never compared have zero coefficients.
        advantages = ((tensor - 0.5) @ self.normals.T).reshape(n_options, -1).T
        n_inequalities = len(advantages)
        # The last row makes π sum to 1.
        constraint_matrix = np.block([[advantages, np.ones((n_inequalities, 1))], [np.ones(n_options), 0]])
        lower_bounds = np.append(np.tile(self.thresholds - 0.5, n_options), 1)
        upper_bounds = np.append(np.full(n_inequalities, np.inf), 1)
        result = milp(  # with no integer variables this is linprog's solver, with half of its overhead
            np.append(np.zeros(n_options), 1),
            constraints=(constraint_matrix, lower_bounds, upper_bounds),
            bounds=(np.append(np.zeros(n_options), -np.inf), np.inf),
            options={"presolve": False},
        )
        if not result.success:
            raise RuntimeError(f"the linear program failed: {result.message}")
        weights = result.x[:n_options]
        weights = np.where(weights > 1e-12, weights, 0.0)
        return self.evaluate_mixture(tensor, weights / weights.sum())


def von_neumann_winner(matrix: ArrayLike) -> Winner:
    """Return the mixture that beats every option at least half of the time.

    Args:
        matrix: Shape (n_options, n_options). matrix[i, i′] is the probability that i beats i′.

    Returns:
        The winner, whose `weights` are its probability of each option.
    """
    tensor = _validate_preferences(matrix, "matrix", ("option", "option"))[:, :, None]
    return TargetSet.from_half_spaces([([1], 0.5)], 1).find_winner(tensor)


def blackwell_winner(
    tensor: ArrayLike, thresholds: ArrayLike | None = None, half_spaces: Sequence[HalfSpace] = ()
) -> Winner:
    """Return the mixture whose worst-case win rates are closest to a target set.

    Args:
        tensor: The preference tensor P, shape (n_options, n_options, n_criteria).
        thresholds: The minimum win rate, as a scalar or one value per criterion. The default is ½, unless
            there are `half_spaces`.
        half_spaces: Pairs (a, b), each of which requires a · z ≥ b. No entry of a may be negative.

    Returns:
        The winner, whose `weights` are its probability of each option.
    """
    tensor = _validate_preferences(tensor)
    n_criteria = tensor.shape[2]
    constraints = list(half_spaces)
    if thresholds is not None or not constraints:
        min_win_rates = validate_finite_array(0.5 if thresholds is None else thresholds, "thresholds")
        if min_win_rates.shape not in ((), (n_criteria,)):
            raise ValueError(
                f"thresholds needs 1 or {n_criteria} values (one per criterion), not {thresholds!r}"
            )
        constraints += zip(np.eye(n_criteria), np.broadcast_to(min_win_rates, n_criteria), strict=True)
    return TargetSet.from_half_spaces(constraints, n_criteria).find_winner(tensor)


def linear_winner(tensor: ArrayLike, criterion_weights: ArrayLike | None = None) -> Winner:
    """Return the von Neumann winner of a weighted average of the criteria.

    Args:
        tensor: The preference tensor P, shape (n_options, n_options, n_criteria).
        criterion_weights: Shape (n_criteria,). By default they are equal.

    Returns:
        The winner, whose `weights` are its probability of each option.
    """
    tensor = _validate_preferences(tensor)
    n_criteria = tensor.shape[2]
    weights = (
        np.ones(n_criteria)
        if criterion_weights is None
        else validate_finite_array(criterion_weights, "weights")
    )
    return TargetSet.from_half_spaces([(weights, weights.sum() / 2)], n_criteria).find_winner(tensor)


def check_problem_size(n_options: int, n_criteria: int) -> None:
    """Raise `ValueError` if `n_options`² × `n_criteria` exceeds `MAX_ENTRIES`."""
    if n_options**2 * n_criteria > MAX_ENTRIES:
        raise ValueError(
            f"{n_options:,} options and {n_criteria:,} criteria or half-spaces are too many: options² × "
            f"criteria may be up to {MAX_ENTRIES:,}"
        )


def _normalize_half_space(half_space: HalfSpace, n_criteria: int) -> tuple[np.ndarray, float]:
    """Return `half_space` scaled so that its `n_criteria` weights sum to 1, or raise `ValueError`."""
    if not isinstance(half_space, tuple | list) or len(half_space) != 2 or np.ndim(half_space[1]):
        raise ValueError(f"a half-space is a pair (weights, level), not {half_space!r}")
    raw_weights, raw_threshold = half_space
    weights = validate_finite_array(raw_weights, "weights")
    threshold = validate_finite_array(raw_threshold, "a level")
    if weights.shape != (n_criteria,) or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"weights must be {n_criteria} numbers, one per criterion, none negative and not all 0; "
            f"not {weights.tolist()}"
        )
    total_weight = weights.sum()
    if not 0 <= threshold <= total_weight * (1 + 1e-12):
        raise ValueError(
            f"win rates lie between 0 and 1, so a threshold or level must be between 0 and "
            f"{total_weight:g}, not {threshold:g}"
        )
    return weights / total_weight, threshold / total_weight


def _validate_preferences(
    values: ArrayLike, name: str = "tensor", axis_names: tuple[str, ...] = ("option", "option", "criterion")
) -> np.ndarray:
    """Return `values` as win probabilities with `axis_names`, or raise a `ValueError` about `name`."""
    try:
        probabilities = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the {name} must be a rectangular array of numbers ({error})") from None
    shape = probabilities.shape
    if len(shape) != len(axis_names) or not probabilities.size or shape[0] != shape[1]:
        raise ValueError(f"the {name} must have the shape ({', '.join(axis_names)}), not {shape}")
    _check_probability_range(probabilities, name)
    _check_complementarity(probabilities, name)
    return probabilities


def _check_probability_range(probabilities: np.ndarray, name: str) -> None:
    """Raise `ValueError` for the first entry of `probabilities`, called `name`, that is not in [0, 1]."""
    invalid_indices = np.argwhere(~(np.abs(probabilities - 0.5) <= 0.5 + PROBABILITY_TOLERANCE))
    if len(invalid_indices):
        index = invalid_indices[0].tolist()
        value = probabilities[*index]
        hint = "; write 0.5 for a pair that was never compared" if np.isnan(value) else ""
        raise ValueError(f"{name}{index} is {value:g}, which is not a probability{hint}")


def _check_complementarity(probabilities: np.ndarray, name: str) -> None:
    """Raise `ValueError` unless P[i, i′] + P[i′, i] = 1 throughout `probabilities`, called `name`."""
    sums = probabilities + probabilities.swapaxes(0, 1)
    invalid_indices = np.argwhere(np.abs(sums - 1) > PROBABILITY_TOLERANCE)
    if not len(invalid_indices):
        return
    index = invalid_indices[0].tolist()
    option, opponent, *criterion = index
    entry = f"{name}{index} is {probabilities[*index]:.7g}"
    if option == opponent:
        raise ValueError(f"{entry}; an option against itself must be 0.5")
    transposed_index = [opponent, option, *criterion]
    raise ValueError(
        f"{entry} and {name}{transposed_index} is {probabilities[*transposed_index]:.7g}; they must "
        "add up to 1 (count a tie as half a win)"
    )
