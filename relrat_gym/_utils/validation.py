"""Validation of numeric arguments. Each function raises a `ValueError` that quotes the invalid value."""

from typing import Any

import numpy as np


def validate_finite_array(values: Any, name: str) -> np.ndarray:
    """Return `values` as a new array of finite floats. `name` is the parameter's name in error messages."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers, not {values!r}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite numbers, not {values!r}")
    return array


def validate_rationalities(values: Any, n_raters: int | None = None) -> np.ndarray:
    """Return `values` as finite floats of shape (`n_raters`,), or of any positive length if that is None."""
    rationalities = np.atleast_1d(validate_finite_array(values, "rationalities"))
    if rationalities.ndim != 1 or not len(rationalities) or n_raters not in (None, len(rationalities)):
        raise ValueError(
            f"rationalities must list {n_raters or 'one or more'} values, one a rater, not {values!r}"
        )
    return rationalities


def parse_fixed_rationalities(rationality: Any, n_raters: int) -> np.ndarray | None:
    """Return the β, shape (`n_raters`,), that the user's `rationality` fixes.

    The result is None for "estimated", all ones for "fixed", and otherwise the validated values.
    """
    if not isinstance(rationality, str):
        return validate_rationalities(rationality, n_raters)
    if rationality not in ("estimated", "fixed"):
        raise ValueError(f"rationality must be 'estimated', 'fixed' or the values, not {rationality!r}")
    return None if rationality == "estimated" else np.ones(n_raters)


def validate_positive_int(value: Any, name: str) -> int:
    """Return `value`, a positive integer but not a bool, as an int. `name` is used in the error message."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)
