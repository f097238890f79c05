"""Probit attenuation: the mean of a choice probability over a normally distributed logit.

If η ~ N(m, v), then E[F(η)] = F(m / √(1 + κv)) exactly for the probit link F = Φ with κ = 1, and
approximately for the logistic link with κ = π/8 (MacKay 1992).

Called from Python, these functions are ordinary NumPy code. Called from a numba kernel, they are compiled.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

# σ(x) and Φ(√κ · x) have the same slope at x = 0 for this κ.
LOGISTIC_ATTENUATION = np.pi / 8


@register_jitable
def attenuate_mean(mean: Any, variance: Any, coefficient: Any) -> Any:
    """Return `mean` / √(1 + `coefficient` · `variance`). The arguments are scalars or arrays that broadcast.

    A known logit of this value gives the same choice probability as a normal one with this `mean` and
    `variance`. `coefficient` is the link's κ.
    """
    return mean / np.sqrt(1 + coefficient * variance)


@register_jitable
def attenuate_rationality(rationality: Any, utility_variance: Any, coefficient: Any) -> Any:
    """Return β / √(1 + κβ²v), for β = `rationality`, v = `utility_variance` and κ = `coefficient`.

    The mean utilities times this value predict the choices of a rater whose utilities have the variance v.
    """
    return attenuate_mean(rationality, utility_variance, coefficient * rationality**2)


@register_jitable
def compute_softmax_coefficient(n_options: int) -> float:
    """Return κ for a choice among `n_options` options, where v is the sum of the options' variances."""
    return 2 * LOGISTIC_ATTENUATION / n_options
