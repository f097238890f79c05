"""Encoding of flat observations or actions as the input features of a model."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.flattening import LeafSpace, ObservationFlattener
from relrat_gym.envs.utils.spaces import get_component_ranges

MAX_BOUNDED_RANGE = 1e6  # a wider range, such as that of float32, stands for an unbounded component


class _FeatureTable(NamedTuple):
    """How each feature is computed from a flat row. Every array has the shape (n_features,).

    Attributes:
        source_columns: The column that the feature reads.
        categories: The value that a one-hot feature indicates, or NaN for any other feature.
        centers: The midpoint of the column's bounds.
        half_ranges: Half the distance between those bounds.
    """

    source_columns: np.ndarray
    categories: np.ndarray
    centers: np.ndarray
    half_ranges: np.ndarray


class SpaceEncoder:
    """Encodes flat rows: discrete components as one-hot vectors, and bounded ones scaled to [−1, 1].

    Args:
        space: The space of the observations or actions.

    Attributes:
        n_features: The length of an encoded row.
        image_regions: The feature slice and the shape of each image.
        continuous_mask: Whether each feature is neither one-hot nor a pixel, shape (n_features,).
    """

    def __init__(self, space: gym.Space) -> None:
        self.n_features = 0
        self.image_regions: list[tuple[slice, tuple[int, ...]]] = []
        leaf_tables = []
        for leaf in ObservationFlattener(space).leaves:
            leaf_table = _build_feature_table(leaf)
            leaf_tables.append(leaf_table)
            feature_slice = slice(self.n_features, self.n_features + len(leaf_table.source_columns))
            self.n_features = feature_slice.stop
            if leaf.is_image:
                self.image_regions.append((feature_slice, leaf.space.shape or ()))
        self._table = _FeatureTable(*map(np.concatenate, zip(*leaf_tables, strict=True)))
        self._one_hot_mask = ~np.isnan(self._table.categories)
        self._has_one_hot = self._one_hot_mask.any()
        self.continuous_mask = ~self._one_hot_mask
        for pixel_slice, _ in self.image_regions:
            self.continuous_mask[pixel_slice] = False

    def __call__(self, batch: np.ndarray, scaled: bool = True) -> np.ndarray:
        """Encode a batch of flat rows.

        Args:
            batch: An array with one observation or action in each row.
            scaled: Whether to scale bounded components to [−1, 1].

        Returns:
            The features, shape (len(batch), n_features): float32 if there are images, otherwise float64.
        """
        table = self._table
        values = batch.reshape(len(batch), -1)
        if self._has_one_hot:
            values = values.take(table.source_columns, axis=1)
        features = (values - table.centers) / table.half_ranges if scaled else values
        if self._has_one_hot:
            features = np.where(self._one_hot_mask, values == table.categories, features)
        return features.astype(np.float32 if self.image_regions else float, copy=False)


def compute_center_and_half_range(space: gym.Space) -> tuple[np.ndarray, np.ndarray]:
    """Return the midpoint and half range of each component of `space`; 0 and 1 for an unbounded one."""
    low = np.ravel(getattr(space, "low", 0)).astype(float)
    high = np.ravel(getattr(space, "high", 0)).astype(float)
    is_bounded = (high - low < MAX_BOUNDED_RANGE) & (high > low)
    low = np.where(is_bounded, low, -1)
    high = np.where(is_bounded, high, 1)
    return (high + low) / 2, (high - low) / 2


def _build_feature_table(leaf: LeafSpace) -> _FeatureTable:
    """Return the features of `leaf`: one per value of a discrete component, otherwise one per column."""
    columns = np.arange(leaf.columns.start, leaf.columns.stop)
    ranges = get_component_ranges(leaf.space)
    if not ranges:
        centers, half_ranges = compute_center_and_half_range(leaf.space)
        return _FeatureTable(*np.broadcast_arrays(columns, np.nan, centers, half_ranges))
    categories = np.concatenate(ranges).astype(float)
    return _FeatureTable(
        source_columns=columns.repeat([len(value_range) for value_range in ranges]),
        categories=categories,
        centers=np.zeros_like(categories),
        half_ranges=np.ones_like(categories),
    )
