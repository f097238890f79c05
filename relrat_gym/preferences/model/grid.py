"""The discretization of a rater's class and rationality β.

The evidence about a rater is a log-likelihood and its derivative in β, evaluated at a few *nodes*. Cubic
Hermite splines interpolate it to the fine `RATIONALITY_GRID`, on which the population and each rater's
posterior are represented. Saved files hold arrays over that grid, so its points are part of their format.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicHermiteSpline

# The largest |β|, in units of a typical rater's. Answers cannot distinguish it from any larger value.
MAX_RATIONALITY = 16.0


class RaterClass(IntEnum):
    """The latent classes of raters. Contrary and eccentric raters are called outliers."""

    TYPICAL = 0  # β > 0, with random effects of the common variance
    GUESSER = 1  # β = 0
    CONTRARY = 2  # β < 0, with random effects of the common variance
    ECCENTRIC = 3  # β > 0, with random effects that are larger than the shared utilities


class RaterGrid(NamedTuple):
    """Hypotheses about a rater.

    Attributes:
        rationality: The β of each point, shape (n_points,).
        rater_class: The `RaterClass` of each point, in ascending order.
    """

    rationality: np.ndarray
    rater_class: np.ndarray

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.rationality)

    def get_rationalities(self, rater_class: RaterClass) -> np.ndarray:
        """Return the β of the points in `rater_class`, in ascending order of |β|."""
        return self.rationality[self.rater_class == rater_class]


def _build_grid(typical: np.ndarray, contrary: np.ndarray, eccentric: np.ndarray) -> RaterGrid:
    """Return the grid with a guesser and the given |β| of `typical`, `contrary` and `eccentric` raters."""
    rationalities_by_class = [typical, np.zeros(1), -contrary, eccentric]
    class_sizes = [len(rationalities) for rationalities in rationalities_by_class]
    return RaterGrid(np.concatenate(rationalities_by_class), np.repeat(list(RaterClass), class_sizes))


RATIONALITY_GRID = _build_grid(
    typical=np.geomspace(0.01, MAX_RATIONALITY, 186),
    contrary=np.geomspace(0.03, MAX_RATIONALITY, 60),
    eccentric=np.geomspace(0.4, MAX_RATIONALITY, 20),
)

# Shape (n_classes, n_points): 1 where the grid point belongs to the class, and 0 elsewhere.
CLASS_INDICATORS = 1.0 * (np.array(list(RaterClass))[:, None] == RATIONALITY_GRID.rater_class)


def select_coarse_rationalities(
    ratio: float, lower_bound: float = 0.0, upper_bound: float = MAX_RATIONALITY
) -> np.ndarray:
    """Return typical β of `RATIONALITY_GRID` that are about the factor `ratio` apart, in descending order.

    They lie between `lower_bound` and `upper_bound`. They serve where β is only a nuisance parameter.
    """
    rationalities = RATIONALITY_GRID.get_rationalities(RaterClass.TYPICAL)
    stride = round(np.log(ratio) / np.log(rationalities[1] / rationalities[0]))
    return rationalities[(lower_bound <= rationalities) & (rationalities <= upper_bound)][::-stride]


def _build_reflection_matrix() -> np.ndarray:
    """Return the matrix that maps values on the grid at β to those at −β, by linear interpolation.

    The shape is (n_points, n_points). No point is the reflection of an eccentric one, so its column is 0.
    """
    rationalities = RATIONALITY_GRID.rationality
    indices = np.flatnonzero(RATIONALITY_GRID.rater_class != RaterClass.ECCENTRIC)
    indices = indices[rationalities[indices].argsort()]
    knots = rationalities[indices]
    matrix = np.zeros((RATIONALITY_GRID.size, RATIONALITY_GRID.size))
    matrix[np.ix_(indices, indices)] = [np.interp(-knots, knots, row) for row in np.eye(len(knots))]
    return matrix


GRID_REFLECTION = _build_reflection_matrix()


def _build_interpolation_matrix(nodes: RaterGrid, linear_range: float) -> np.ndarray:
    """Return the matrix that maps values at `nodes`, followed by their derivatives in β, to the fine grid.

    The result has shape (2 · n_nodes, n_points), with zero columns for a class that has no nodes. Each class
    has one spline in asinh(β / `linear_range`), which ends at the guesser's node.
    """
    matrix = np.zeros((2 * nodes.size, RATIONALITY_GRID.size))
    matrix[: nodes.size] = np.outer(
        nodes.rater_class == RaterClass.GUESSER, RATIONALITY_GRID.rater_class == RaterClass.GUESSER
    )
    basis = np.eye(2 * nodes.size)
    for rater_class in set(nodes.rater_class) - {RaterClass.GUESSER}:
        indices = np.flatnonzero(np.isin(nodes.rater_class, [rater_class, RaterClass.GUESSER]))
        indices = indices[nodes.rationality[indices].argsort()]
        knots = np.arcsinh(nodes.rationality[indices] / linear_range)
        derivatives = basis[nodes.size + indices] * linear_range * np.cosh(knots)[:, None]
        spline = CubicHermiteSpline(knots, basis[indices], derivatives)
        in_class = RATIONALITY_GRID.rater_class == rater_class
        matrix[:, in_class] = spline(np.arcsinh(RATIONALITY_GRID.rationality[in_class] / linear_range)).T
    return matrix


# The nodes of expectation propagation. There are 16, which fill whole SIMD registers.
EVIDENCE_NODES = _build_grid(
    typical=np.array([0.2, 0.5, 1, 1.8, 3.5, 7, MAX_RATIONALITY]),
    contrary=np.array([0.4, 1.3, 4, MAX_RATIONALITY]),
    eccentric=np.array([0.4, 1.3, 4, MAX_RATIONALITY]),
)
EVIDENCE_INTERPOLATION = _build_interpolation_matrix(EVIDENCE_NODES, linear_range=0.5)

# The nodes for a model without random effects, in which no rater can be eccentric. Utility differences in an
# environment span several orders of magnitude, so these nodes extend to smaller β.
FIXED_EFFECT_NODES = _build_grid(
    typical=np.array([0.04, 0.13, 0.33, 0.75, 1.5, 3, 7, MAX_RATIONALITY]),
    contrary=np.array([0.1, 0.4, 1.3, 4, MAX_RATIONALITY]),
    eccentric=np.empty(0),
)
FIXED_EFFECT_INTERPOLATION = _build_interpolation_matrix(FIXED_EFFECT_NODES, linear_range=0.1)
