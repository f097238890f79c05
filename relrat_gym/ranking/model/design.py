"""The design matrix of a `Model` for a table of comparisons.

In every function, `comparisons` has the same item, rater and prompt labels as `model`.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from relrat_gym._utils.threads import parallel_map
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import CumulativeLink, Likelihood
from relrat_gym.preferences.model.terms import Terms
from relrat_gym.ranking.model.entries import DesignEntry, stack_entries
from relrat_gym.ranking.model.ordinal import build_threshold_design, pad_empty_grades
from relrat_gym.ranking.model.specification import (
    FEATURES,
    POSITION_BIAS,
    PROMPT_EFFECTS,
    RATER_POSITION_BIASES,
    Model,
)
from relrat_gym.tables.comparisons import Comparisons

# From this size on, the sampling error is far larger than the rounding error of single precision.
LARGE_TABLE_ROWS = 100_000
# Each block allocates arrays over all coefficients, which this many rows per coefficient amortize.
MIN_BLOCK_ROWS_PER_COEFFICIENT = 8


def compute_predictor_differences(model: Model, comparisons: Comparisons) -> list[np.ndarray]:
    """Return side a minus side b in `comparisons`, for each attribute and then each covariate of `model`."""
    attribute_differences = [attribute.compute_differences(comparisons) for attribute in model.attributes]
    return attribute_differences + [comparisons.covariates[name] for name in model.covariates]


def compute_prompt_effect_keys(comparisons: Comparisons) -> np.ndarray:
    """Return prompt index · n_items + item index for each side of `comparisons`, shape (2, n_rows).

    A row without a prompt has negative keys.
    """
    if comparisons.prompt is None:
        prompts = np.full(len(comparisons), -1)
    else:
        prompts = comparisons.prompt.astype(np.int64)
    return prompts * len(comparisons.items) + np.array([comparisons.item_a, comparisons.item_b])


def list_prompt_effect_keys(comparisons: Comparisons) -> np.ndarray:
    """Return the sorted distinct keys of the (prompt, item) combinations in `comparisons`."""
    keys = np.unique(compute_prompt_effect_keys(comparisons))
    return keys[keys >= 0]


def build_logit_entries(model: Model, comparisons: Comparisons) -> list[DesignEntry]:
    """Return the entries of `model`'s logit that side a wins, for the rows of `comparisons`."""
    has_two_items = comparisons.item_a != comparisons.item_b
    # With scalar values, one row of values serves the whole table.
    item_value: Any = 1.0 if has_two_items.all() else has_two_items.astype(float)
    entries = []
    if model.has_item_effects:
        entries += [DesignEntry(comparisons.item_a, item_value), DesignEntry(comparisons.item_b, -item_value)]
    predictors = compute_predictor_differences(model, comparisons)
    for column, differences in enumerate(predictors, model.effect_slice.start):
        entries.append(DesignEntry(column, differences))
    if model.has_position_bias:
        entries.append(DesignEntry(model.slices[POSITION_BIAS].start, 1))
    for column, feature in enumerate(model.feature_matrix.T, model.slices[FEATURES].start):
        entries.append(DesignEntry(column, feature[comparisons.item_a] - feature[comparisons.item_b]))
    if len(model.prompt_effect_keys):
        side_keys = compute_prompt_effect_keys(comparisons)
        for keys, value in zip(side_keys, (item_value, -item_value), strict=True):
            columns = model.slices[PROMPT_EFFECTS].start + np.searchsorted(model.prompt_effect_keys, keys)
            entries.append(DesignEntry(columns, value * (keys >= 0)))
    for name, scale in model.random_slope_scales.items():
        columns = model.get_random_slope_slice(name).start + comparisons.rater.astype(np.int32)
        entries.append(DesignEntry(columns, comparisons.covariates[name] / scale))
    if model.has_rater_position_biases:
        columns = model.slices[RATER_POSITION_BIASES].start + comparisons.rater.astype(np.int32)
        entries.append(DesignEntry(columns, 1))
    return entries


def build_logit_design(model: Model, comparisons: Comparisons) -> list[DesignEntry]:
    """Return `build_logit_entries(model, comparisons)` with every column and value as an array."""
    (columns,), (values,) = stack_entries([build_logit_entries(model, comparisons)], len(comparisons))
    return [DesignEntry(column, value) for column, value in zip(columns.T, values.T, strict=True)]


def compute_logits(model: Model, comparisons: Comparisons, coefficients: np.ndarray) -> np.ndarray:
    """Return `model`'s logit for each row of `comparisons`, given `coefficients` and β = 1."""
    entries = build_logit_design(model, comparisons)
    return np.add.reduce([coefficients.take(entry.column) * entry.value for entry in entries])


def compute_utility_differences(
    model: Model, comparisons: Comparisons, coefficients: np.ndarray
) -> np.ndarray:
    """Return the part of `compute_logits(model, comparisons, coefficients)` that β multiplies."""
    return compute_logits(model, comparisons, coefficients * model.is_scaled)


def build_design_blocks(
    model: Model,
    comparisons: Comparisons,
    terms: Terms,
    block_rows: int,
    *,
    split_raters: bool = False,
    dispersion: float = 1.0,
) -> list[DesignBlock]:
    """Return the design matrix and the likelihood of `comparisons`, in blocks of consecutive rows.

    Args:
        model: The specification.
        comparisons: The rows, sorted by rater unless `split_raters` is true.
        terms: The result of `build_terms` for `model`.
        block_rows: The target number of rows in a block.
        split_raters: Whether a rater's rows may span several blocks, which a fit with fixed β allows.
        dispersion: The variance of the answers, relative to that under the likelihood.
    """
    comparisons = pad_empty_grades(model, comparisons)
    dtype = np.float32 if len(comparisons) >= LARGE_TABLE_ROWS else np.float64
    block_rows = max(block_rows, MIN_BLOCK_ROWS_PER_COEFFICIENT * model.coefficient_count)
    starts = np.arange(0, len(comparisons), block_rows)
    if not split_raters:
        starts = np.unique(np.searchsorted(comparisons.rater, comparisons.rater[starts]))
    row_ranges = [slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(comparisons)])]
    return parallel_map(
        lambda rows: _build_block(model, comparisons.take(rows), terms, dtype, dispersion), row_ranges
    )


def _build_block(
    model: Model, comparisons: Comparisons, terms: Terms, dtype: type, dispersion: float
) -> DesignBlock:
    """Return all rows of `comparisons` as one block, whose outcomes and weights have `dtype`."""
    entries = build_logit_entries(model, comparisons)
    outcomes: np.ndarray = comparisons.score.astype(dtype, copy=False)
    likelihood: Likelihood
    if model.threshold_names:
        thresholds = build_threshold_design(model, comparisons)
        logits = [entries + thresholds.offset, thresholds.half_width]
        likelihood = CumulativeLink(model.likelihood_class, outcomes, thresholds.is_bounded)
    else:
        logits = [entries]
        likelihood = model.likelihood_class(outcomes)
    design = stack_entries(logits, len(comparisons))
    weights: np.ndarray = comparisons.weight.astype(dtype, copy=False)
    return DesignBlock.from_entries(
        likelihood, design.columns, design.values, comparisons.rater, weights, terms, dispersion
    )
