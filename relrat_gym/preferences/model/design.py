"""The sparse design matrix that maps coefficients to the logits of answers.

An answer has one or more logits, and each logit is a weighted sum of a few coefficients, its *entries*.
A *cell* is a (rater, coefficient) combination that occurs in the answers. The rater's β and random effect
apply per cell, and the scores and information of the rater's answers are accumulated per cell.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from relrat_gym._utils.jit import jit_vectorize
from relrat_gym.preferences.model.likelihoods import Likelihood
from relrat_gym.preferences.model.terms import Terms


@dataclass(frozen=True, eq=False)
class DesignBlock:
    """The design matrix and likelihood of all the answers of some raters. A large table has several blocks.

    Attributes:
        likelihood: The observed answers and their choice model.
        weights: Each answer's weight, shape (n_answers,). Per-answer arithmetic uses its dtype.
        cells: Each entry's cell index, shape (n_logits, n_answers, n_entries).
        values: Each entry's value, with the shape of `cells`, or (n_logits, 1, n_entries) if all answers
            have the same values.
        raters: The indices of the block's raters, each listed once.
        answer_offsets: The index of each rater's first answer, followed by n_answers.
        cell_offsets: The index of each rater's first cell, followed by n_cells.
        columns: Each cell's coefficient index, shape (n_cells,).
        gram_diagonal: Each cell's weighted sum of squared values, shape (n_cells,).
        overlap: Each cell's overlap with the rater's other cells, as `_compute_gram_statistics` defines it.
        n_coefficients: The number of coefficients in the model.
        dispersion: The answers' variance over the variance that the likelihood implies (Wedderburn 1974).
    """

    likelihood: Likelihood
    weights: np.ndarray
    cells: np.ndarray
    values: np.ndarray
    raters: np.ndarray
    answer_offsets: np.ndarray
    cell_offsets: np.ndarray
    columns: np.ndarray
    gram_diagonal: np.ndarray
    overlap: np.ndarray
    n_coefficients: int
    dispersion: float

    @classmethod
    def from_entries(
        cls,
        likelihood: Likelihood,
        columns: np.ndarray,
        values: np.ndarray,
        raters: np.ndarray,
        weights: np.ndarray,
        terms: Terms,
        dispersion: float = 1.0,
    ) -> "DesignBlock":
        """Return the block for answers in which each rater's rows are contiguous.

        Args:
            likelihood: The observed answers and their choice model.
            columns: Each entry's coefficient index, shape (n_logits, n_answers, n_entries).
            values: Each entry's value, with the same shape, or (n_logits, 1, n_entries).
            raters: Each answer's rater index, shape (n_answers,).
            weights: Each answer's weight, as float32 or float64.
            terms: The model's terms.
            dispersion: The answers' variance over the variance that `likelihood` implies.
        """
        columns = np.ascontiguousarray(columns, np.int32)
        values = np.ascontiguousarray(values, weights.dtype)
        answer_offsets = np.flatnonzero(np.r_[True, raters[1:] != raters[:-1], True])
        cells, cell_columns, cell_offsets = _assign_cell_indices(columns, answer_offsets, terms.size)
        cell_terms = terms.term_indices[cell_columns]
        gram_diagonal, overlap = _compute_gram_statistics(cells, values, weights, cell_terms)
        if weights.dtype == np.float32:
            # Single precision marks a large table, where smaller dtypes save a significant amount of memory.
            if len(cell_columns) <= 2**16:
                cells = cells.astype(np.uint16)
            signs = np.sign(values).astype(np.int8)
            if (values == signs).all():
                values = signs
        return cls(
            likelihood=likelihood,
            weights=weights,
            cells=cells,
            values=values,
            raters=raters[answer_offsets[:-1]].astype(np.intp),
            answer_offsets=answer_offsets,
            cell_offsets=cell_offsets,
            columns=cell_columns,
            gram_diagonal=gram_diagonal,
            overlap=overlap,
            n_coefficients=terms.size,
            dispersion=dispersion,
        )

    @classmethod
    def from_pooled_entries(
        cls, columns: np.ndarray, values: np.ndarray, n_coefficients: int
    ) -> "DesignBlock":
        """Return a block with one rater, unit weights and one cell for each of `n_coefficients` coefficients.

        `columns` and `values` are as in `from_entries`. The caller sets `likelihood`, which is None.
        """
        n_answers = columns.shape[1]
        ones = np.ones(n_coefficients)
        return cls(
            likelihood=cast(Likelihood, None),
            weights=np.ones(n_answers),
            cells=np.ascontiguousarray(columns),
            values=np.ascontiguousarray(values),
            raters=np.zeros(1, int),
            answer_offsets=np.array([0, n_answers]),
            cell_offsets=np.array([0, n_coefficients]),
            columns=np.arange(n_coefficients, dtype=np.int32),
            gram_diagonal=ones,
            overlap=ones,
            n_coefficients=n_coefficients,
            dispersion=1.0,
        )

    @cached_property
    def dtype(self) -> np.dtype:
        """The floating-point type of per-answer and per-cell arrays."""
        return self.weights.dtype

    @property
    def cell_raters(self) -> np.ndarray:
        """Each cell's rater index, shape (n_cells,)."""
        return self.raters.repeat(np.diff(self.cell_offsets))

    def compute_logits(self, cell_values: np.ndarray, squared: bool = False) -> np.ndarray:
        """Return the design matrix times `cell_values`, shape (n_cells,), as (n_logits, n_answers).

        If `squared`, the matrix is squared elementwise, which maps the cells' variances to the logits'.
        """
        values = self.values**2 if squared else self.values
        return _multiply_design(self.cells, values, cell_values.astype(self.dtype, copy=False))

    def sum_by_cell(self, logit_values: np.ndarray, squared: bool = False) -> np.ndarray:
        """Return the transposed design matrix times the weighted `logit_values`, shape (n_logits, n_answers).

        The result has shape (n_cells,). If `squared`, the matrix is squared elementwise.
        """
        values = self.values**2 if squared else self.values
        logit_values = logit_values.astype(self.dtype, copy=False)
        return _multiply_transposed_design(self.cells, values, self.weights, logit_values, len(self.columns))

    def sum_by_coefficient(self, cell_values: np.ndarray) -> np.ndarray:
        """Return the sum of `cell_values` over each coefficient's cells, shape (n_coefficients,)."""
        return _sum_by_index(self.columns, cell_values, self.n_coefficients)

    def sum_answers_by_rater(self, answer_values: np.ndarray | float) -> np.ndarray:
        """Return the weighted sum of `answer_values` over each rater's answers, in the order of `raters`."""
        return np.add.reduceat(self.weights * answer_values, self.answer_offsets[:-1], dtype=float)

    def sum_cells_by_rater(self, cell_values: np.ndarray) -> np.ndarray:
        """Return the sum of `cell_values` over each rater's cells, in the order of `raters`."""
        return np.add.reduceat(cell_values, self.cell_offsets[:-1], dtype=float)

    def broadcast_to_cells(self, rater_values: np.ndarray) -> np.ndarray:
        """Return each cell's element of `rater_values`, which has one for every rater in the model."""
        return rater_values.take(self.raters).astype(self.dtype).repeat(np.diff(self.cell_offsets))

    def gather_coefficients(self, coefficient_values: np.ndarray) -> np.ndarray:
        """Return each cell's element of `coefficient_values`, which has shape (n_coefficients,)."""
        return coefficient_values.astype(self.dtype).take(self.columns)

    def compute_pooled_overlap(self, terms: Terms) -> np.ndarray:
        """Return the Gram statistics of each coefficient of `terms`, with all raters' answers pooled.

        The result has shape (2, n_coefficients): the Gram diagonal, and its product with the overlap. Both
        rows can be summed over blocks.
        """
        entry_columns = self.columns.take(self.cells)
        diagonal, overlap = _compute_gram_statistics(
            entry_columns, self.values, self.weights, terms.term_indices
        )
        return np.array([diagonal, diagonal * overlap], float)


# In the kernels below, indices are cast to unsigned integers so that numba omits its wraparound check, and
# `row_stride` is 0 if `values` has one row for all answers.


@jit_vectorize
def _assign_cell_indices(
    columns: np.ndarray, answer_offsets: np.ndarray, n_coefficients: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `DesignBlock.cells`, `.columns` and `.cell_offsets`, from each entry's index in `columns`."""
    cells = np.empty_like(columns)
    cell_columns = np.empty(columns.size + 1, np.int32)
    cell_offsets = np.zeros(len(answer_offsets), np.int64)
    latest_cells = np.full(n_coefficients, -1, np.int32)
    n_cells = 0
    for rater in range(len(answer_offsets) - 1):
        for answer in range(answer_offsets[rater], answer_offsets[rater + 1]):
            for logit in range(columns.shape[0]):
                for entry in range(columns.shape[2]):
                    column = columns[logit, answer, entry]
                    is_new = latest_cells[column] < cell_offsets[rater]
                    cell = n_cells if is_new else latest_cells[column]
                    cells[logit, answer, entry] = cell
                    latest_cells[column] = cell
                    # An unconditional write avoids a branch. It is overwritten unless the cell is new.
                    cell_columns[n_cells] = column
                    n_cells += is_new
        cell_offsets[rater + 1] = n_cells
    return cells, cell_columns[:n_cells].copy(), cell_offsets


@jit_vectorize
def _compute_gram_statistics(
    cells: np.ndarray, values: np.ndarray, weights: np.ndarray, cell_terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's element G_cc of the Gram matrix G = XᵀWX, and its overlap Σ_j G_cj² / G_cc².

    The sum is over the cells j that have the same term index in `cell_terms` as c.

    Answers measure differences, so the cells of a term share their information. Two items that are compared
    only with each other have one degree of freedom together, and an overlap of 2. Counting a cell as
    1 / overlap parameters, each with overlap times the precision, is exact for isolated pairs and for round
    robins.
    """
    n_logits, n_answers, n_entries = cells.shape
    n_cells = len(cell_terms)
    row_stride = int(values.shape[1] > 1)

    # A linked list for each cell holds the positions of its entries in the flattened array.
    flat_cells = cells.reshape(-1)
    last_positions = np.full(n_cells, -1, np.int32)
    previous_positions = np.empty(cells.size, np.int32)
    for position in range(len(flat_cells)):
        previous_positions[position] = last_positions[flat_cells[position]]
        last_positions[flat_cells[position]] = position

    diagonal = np.zeros(n_cells, weights.dtype)
    overlap = np.ones(n_cells, weights.dtype)
    # One row of G at a time is accumulated in a dense buffer, with a list of its nonzero elements.
    gram_row = np.zeros(n_cells)
    nonzero_cells = np.empty(n_cells + 1, np.int32)
    last_visitors = np.full(n_cells, -1, np.int32)
    for cell in range(n_cells):
        position = last_positions[cell]
        n_nonzero = 0
        while position >= 0:
            row = np.uint32(position) // np.uint32(n_entries)
            logit = 0 if n_logits == 1 else row // n_answers
            answer = row - logit * n_answers
            weighted_value = weights[answer] * values[logit, answer * row_stride, position - row * n_entries]
            for entry in range(n_entries):
                other_cell = cells[logit, answer, entry]
                product = weighted_value * values[logit, answer * row_stride, entry]
                if cell_terms[other_cell] == cell_terms[cell]:
                    nonzero_cells[n_nonzero] = other_cell
                    n_nonzero += last_visitors[other_cell] != cell
                    last_visitors[other_cell] = cell
                    gram_row[other_cell] += product
            position = previous_positions[position]
        diagonal_element = gram_row[cell]
        sum_of_squares = 0.0
        for other_cell in nonzero_cells[:n_nonzero]:
            sum_of_squares += gram_row[other_cell] ** 2
            gram_row[other_cell] = 0
        if diagonal_element > 0:
            diagonal[cell] = diagonal_element
            overlap[cell] = min(sum_of_squares / diagonal_element**2, n_entries)
    return diagonal, overlap


@jit_vectorize
def _multiply_design(cells: np.ndarray, values: np.ndarray, cell_values: np.ndarray) -> np.ndarray:
    """Return X · `cell_values`, shape (n_logits, n_answers), for the matrix X in `cells` and `values`."""
    logits = np.zeros(cells.shape[:2], cell_values.dtype)
    row_stride = int(values.shape[1] > 1)
    for logit in range(cells.shape[0]):
        for entry in range(cells.shape[2]):
            for answer in range(cells.shape[1]):
                cell = np.uint32(cells[logit, answer, entry])
                value = values[logit, np.uint32(answer * row_stride), entry]
                logits[logit, answer] += value * cell_values[cell]
    return logits


@jit_vectorize
def _multiply_transposed_design(
    cells: np.ndarray, values: np.ndarray, weights: np.ndarray, logit_values: np.ndarray, n_cells: int
) -> np.ndarray:
    """Return Xᵀ · (`weights` · `logit_values`), shape (`n_cells`,), for X in `cells` and `values`."""
    sums = np.zeros(n_cells)
    row_stride = int(values.shape[1] > 1)
    for logit in range(cells.shape[0]):
        for entry in range(cells.shape[2]):
            for answer in range(cells.shape[1]):
                value = values[logit, np.uint32(answer * row_stride), entry] * weights[answer]
                sums[np.uint32(cells[logit, answer, entry])] += value * logit_values[logit, answer]
    return sums.astype(weights.dtype)


@jit_vectorize
def _sum_by_index(indices: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Return `np.bincount(indices, values, size)` without copying the arguments to wider dtypes."""
    sums = np.zeros(size)
    for position in range(len(indices)):
        sums[np.uint32(indices[position])] += values[position]
    return sums
