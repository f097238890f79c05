"""Conversion between observations of any supported space and flat numeric rows."""

import math
import re
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from operator import getitem
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from relrat_gym.envs.utils.spaces import from_components, get_component_ranges

N_WORD_BUCKETS = 32  # the length of the hashed bag of words that represents a text
_WORD_COUNT_DTYPE = np.uint8


class LeafSpace(NamedTuple):
    """A subspace that is neither a `Dict` nor a `Tuple`.

    Attributes:
        path: The keys and indices that lead to it in an observation. It is empty for an unnested space.
        space: The subspace.
        columns: Its columns in a flat row.
    """

    path: tuple
    space: gym.Space
    columns: slice

    def get_value(self, observation: Any) -> Any:
        """Return the element of `observation`, or of a batch of observations, at `path`."""
        return reduce(getitem, self.path, observation)

    @property
    def is_text(self) -> bool:
        """Whether the values are strings."""
        return self.space.shape is None

    @property
    def is_image(self) -> bool:
        """Whether the space is a `Box` with three axes."""
        return isinstance(self.space, spaces.Box) and len(self.space.shape) == 3


class ObservationFlattener:
    """Concatenates the leaves of an observation into one row.

    Discrete values are not one-hot encoded. Text becomes a hashed bag of words.

    Args:
        space: The observation space.

    Attributes:
        leaves: The leaves of `space`, in column order.
        n_columns: The length of a row.
        dtype: The smallest dtype that holds every leaf.
    """

    def __init__(self, space: gym.Space) -> None:
        self.space = space
        self.leaves: list[LeafSpace] = []
        self.n_columns = 0
        for path, subspace in _iter_leaf_spaces(space, ()):
            width = N_WORD_BUCKETS if subspace.shape is None else math.prod(subspace.shape)
            self.leaves.append(LeafSpace(path, subspace, slice(self.n_columns, self.n_columns + width)))
            self.n_columns += width
        self.dtype = np.result_type(*(_get_smallest_dtype(leaf.space) for leaf in self.leaves))

    def flatten_batch(self, batch: Any) -> np.ndarray:
        """Return shape (n, n_columns) for a vector environment's `batch`, or an array of n observations."""
        if not self._is_nested(batch):
            return np.reshape(batch, (len(batch), -1))
        blocks = []
        for leaf in self.leaves:
            values = leaf.get_value(batch)
            block = np.array([_hash_words(text) for text in values] if leaf.is_text else values)
            blocks.append(block.reshape(len(block), -1).astype(self.dtype))
        return np.hstack(blocks)

    def flatten(self, observation: Any) -> np.ndarray:
        """Return `observation` as a row of shape (n_columns,). A flat row is returned unchanged."""
        if not self._is_nested(observation):
            return np.ravel(observation)
        blocks = []
        for leaf in self.leaves:
            value = leaf.get_value(observation)
            block = _hash_words(value) if leaf.is_text else np.ravel(value)
            blocks.append(block.astype(self.dtype))
        return np.hstack(blocks)

    def unflatten(self, row: np.ndarray) -> Any:
        """Return the observation whose flat form is `row`, with word counts instead of any text."""
        return _unflatten_subspace(self.space, row, iter(self.leaves))

    def is_batch(self, observation: Any) -> bool:
        """Return whether `observation`, nested or flat, has a leading batch axis."""
        leaf = self.leaves[0]
        is_flattened = leaf.path and not self._is_nested(observation)
        if is_flattened:
            return np.ndim(observation) > 1
        return np.ndim(leaf.get_value(observation)) > len(leaf.space.shape or ())

    def _is_nested(self, observation: Any) -> bool:
        """Return whether `observation` is the tuple or dict of a composite space, and not an array."""
        return isinstance(observation, tuple if isinstance(self.space, spaces.Tuple) else dict)


def map_observations(observation: Any, space: gym.Space, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to one observation or to each of a batch, since Stable-Baselines3 passes either.

    Args:
        observation: One observation, or a batch.
        space: The space of one observation.
        function: Maps one observation to a scalar or an array.

    Returns:
        The result as a NumPy scalar or array, with a leading batch axis if `observation` has one.
    """
    flattener = ObservationFlattener(space)
    if flattener.is_batch(observation):
        return np.array([function(flattener.unflatten(row)) for row in flattener.flatten_batch(observation)])
    return np.asarray(function(observation))[()]


def split_batch(space: gym.Space, batch: Any) -> list[Any]:
    """Return the observations in a vector environment's `batch`. `space` is that of one observation."""
    if isinstance(space, spaces.Dict):
        values_by_key = [split_batch(space[key], batch[key]) for key in space]
        return [dict(zip(space, values, strict=True)) for values in zip(*values_by_key, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(split_batch, space, batch), strict=True))
    return list(batch)


def select_from_batch(batch: Any, indices: np.ndarray) -> Any:
    """Return the observations at `indices` of a vector environment's `batch`, as a smaller batch."""
    if isinstance(batch, dict):
        return {key: select_from_batch(values, indices) for key, values in batch.items()}
    if not isinstance(batch, tuple):
        return batch[indices]
    is_text_batch = isinstance(batch[0], str)
    if is_text_batch:
        return tuple(batch[index] for index in indices)
    return tuple(select_from_batch(values, indices) for values in batch)


def _iter_leaf_spaces(space: gym.Space, path: tuple) -> Iterator[tuple[tuple, gym.Space]]:
    """Yield the path and space of each leaf of `space`, which is at `path`, in depth-first order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, subspace in children:
            yield from _iter_leaf_spaces(subspace, (*path, key))
    elif space.shape is not None or (path and np.issubdtype(space.dtype or float, np.str_)):
        yield path, space
    else:
        raise ValueError(f"observations must be numbers, or a Dict or Tuple of numbers and text, not {space}")


def _unflatten_subspace(space: gym.Space, row: np.ndarray, leaves: Iterator[LeafSpace]) -> Any:
    """Return the value of `space` in the flat `row`, consuming its leaves from the iterator `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: _unflatten_subspace(subspace, row, leaves) for key, subspace in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_unflatten_subspace(subspace, row, leaves) for subspace in space)
    leaf = next(leaves)
    return row[leaf.columns] if leaf.is_text else from_components(space, row[leaf.columns])


def _get_smallest_dtype(space: gym.Space) -> np.dtype:
    """Return the smallest dtype for the leaf `space`, so that it does not needlessly widen a uint8 image."""
    ranges = get_component_ranges(space)
    if ranges:
        bounds = (bound for value_range in ranges for bound in (value_range[0], value_range[-1]))
        return np.result_type(*map(np.min_scalar_type, bounds))
    return np.dtype(_WORD_COUNT_DTYPE if space.shape is None else space.dtype)


@lru_cache(maxsize=1024)
def _hash_words(text: str) -> np.ndarray:
    """Return the number of words of `text` in each hash bucket, shape (N_WORD_BUCKETS,)."""
    buckets = [zlib.crc32(word.encode()) % N_WORD_BUCKETS for word in re.findall(r"\w+", text.casefold())]
    return np.bincount(buckets, minlength=N_WORD_BUCKETS).clip(max=np.iinfo(_WORD_COUNT_DTYPE).max)
