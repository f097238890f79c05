"""A covariance matrix stored as a diagonal plus a low-rank term."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from relrat_gym._utils.jit import jit_vectorize


@dataclass(frozen=True, eq=False)
class Covariance:
    """The matrix diag(`diagonal`) + `factor` · `factor`ᵀ.

    Attributes:
        diagonal: The variances of independent components, shape (n_coefficients,).
        factor: The loadings on shared standard normal components, shape (n_coefficients, rank).
    """

    diagonal: np.ndarray
    factor: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        """Each coefficient's marginal variance."""
        return self.diagonal + np.einsum("ij,ij->i", self.factor, self.factor)

    def compute_difference_variances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return Var(x_i − x_j) for each pair of an index i in `first` and the index j in `second`."""
        independent_variances = (self.diagonal[first] + self.diagonal[second]) * (first != second)
        return independent_variances + _compute_squared_distances(self.factor, first, second)

    def condition_on_differences(
        self, first: np.ndarray, second: np.ndarray, precisions: np.ndarray
    ) -> "Covariance":
        """Return the covariance after each x[`first`] − x[`second`] is observed with noise of `precisions`.

        No index may occur twice. The result ignores the correlation that the observations induce between the
        independent and the shared components.
        """
        precisions = precisions / (1 + precisions * (self.diagonal[first] + self.diagonal[second]))
        diagonal = self.diagonal.copy()
        for indices in (first, second):
            diagonal[indices] -= precisions * self.diagonal[indices] ** 2
        # For the whitened observations A, the factor is multiplied by (I + AᵀA)^(−1/2).
        observations = np.sqrt(precisions)[:, None] * (self.factor[first] - self.factor[second])
        _, singular_values, directions = np.linalg.svd(observations, full_matrices=False)
        reduction = self.factor @ directions.T * (1 - 1 / np.hypot(1, singular_values))
        return Covariance(diagonal, self.factor - reduction @ directions)

    def apply_linear_map(self, matrix: sparse.csr_array) -> "Covariance":
        """Return the covariance of `matrix` · x, without the off-diagonal elements that `diagonal` adds."""
        return Covariance(matrix.power(2) @ self.diagonal, matrix @ self.factor)

    def draw_samples(self, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        """Return zero-mean normal samples from `rng`, shape (`n_samples`, n_coefficients)."""
        samples = rng.standard_normal((n_samples, self.factor.shape[1])) @ self.factor.T
        if self.diagonal.any():
            return samples + np.sqrt(self.diagonal) * rng.standard_normal(samples.shape)
        return samples


@jit_vectorize
def _compute_squared_distances(factor: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distances between rows `first` and `second` of `factor`, without copying them."""
    distances = np.empty(len(first))
    for pair in range(len(first)):
        first_row = factor[first[pair]]
        second_row = factor[second[pair]]
        distance = 0.0
        for column in range(len(first_row)):
            distance += (first_row[column] - second_row[column]) ** 2
        distances[pair] = distance
    return distances
