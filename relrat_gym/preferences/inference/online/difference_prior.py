"""The learned prior on the utility difference d between two options in a state.

It is a mixture whose weights are fitted to all pairs of options by EM, so it can hold ties, small differences
and fatal errors in any proportions. A prior of fixed shape misestimates the differences on which a high-β
rater never errs, and shrinks all β together.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from relrat_gym._utils.jit import jit_vectorize
from relrat_gym.preferences.inference.online.config import CompositeLikelihoodConfig
from relrat_gym.preferences.inference.online.pairs import PairCounts

# The grid, the components and the strata are part of the saved format: they give "gap_shares" its meaning.
_MAGNITUDES = np.geomspace(0.04, 150, 32)
DIFFERENCE_GRID = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES], dtype=np.float32)
N_DIFFERENCES = len(DIFFERENCE_GRID)

# Each mixture component is normal in log |d|. The probabilities have shape (n_differences, N_COMPONENTS).
N_COMPONENTS = 14
_COMPONENT_MEANS, _COMPONENT_SPACING = np.linspace(
    np.log(_MAGNITUDES[0]), np.log(_MAGNITUDES[-1]), N_COMPONENTS, retstep=True
)
COMPONENT_PROBABILITIES = softmax(
    -(((np.log(np.abs(DIFFERENCE_GRID))[:, None] - _COMPONENT_MEANS) / (0.8 * _COMPONENT_SPACING)) ** 2), 0
).astype(np.float32)

# The distribution of d depends on a pair's pick fraction, so each stratum of that has its own weights.
STRATUM_EDGES = np.array([0.3, 0.6, 0.85])
N_FRACTION_STRATA = len(STRATUM_EDGES) + 1


def assign_strata(pairs: PairCounts, is_contrary: np.ndarray) -> np.ndarray:
    """Return the stratum of each of `pairs`. `is_contrary` says for each entry whether its rater has β < 0.

    An *opposed* pair has picks by raters of both signs. It tends to hold a state's best and worst options,
    whose difference is larger than others, so those pairs have a second set of `N_FRACTION_STRATA` strata.
    """
    contrary_counts = np.bincount(pairs.pair_indices, is_contrary)
    is_opposed = (contrary_counts > 0) & (contrary_counts < np.bincount(pairs.pair_indices))
    return np.digitize(pairs.pick_fractions, STRATUM_EDGES) + N_FRACTION_STRATA * is_opposed


def compute_prior_weights(config: CompositeLikelihoodConfig, n_strata: int = N_FRACTION_STRATA) -> np.ndarray:
    """Return the mixture weights before any data, shape (`n_strata`, N_COMPONENTS), for `config`."""
    weights = softmax(-0.5 * (_COMPONENT_MEANS / config.prior_log_std) ** 2)
    return np.tile(weights, (n_strata, 1))


def compute_difference_probabilities(mixture_weights: np.ndarray) -> np.ndarray:
    """Return the prior with these `mixture_weights`, shape (n_strata, n_differences)."""
    return (mixture_weights @ COMPONENT_PROBABILITIES.T).astype(np.float32)


def rescale_mixture_weights(mixture_weights: np.ndarray, factor: float) -> np.ndarray:
    """Return the weights of the prior on `factor` · d, given the `mixture_weights` of the prior on d."""
    sources = _COMPONENT_MEANS - np.log(factor)
    weights = np.array([np.interp(sources, _COMPONENT_MEANS, row) for row in mixture_weights])
    return weights / weights.sum(axis=1, keepdims=True)


def fit_mixture_weights(
    initial_weights: np.ndarray,
    likelihoods: np.ndarray,
    strata: np.ndarray,
    config: CompositeLikelihoodConfig,
) -> np.ndarray:
    """Return the mixture weights after `config.em_steps` steps of EM from `initial_weights`.

    `likelihoods` has shape (n_pairs, n_differences), and `strata` has the stratum of each pair.
    """
    return _run_em(
        initial_weights,
        likelihoods @ COMPONENT_PROBABILITIES,
        strata,
        config.prior_pair_count * compute_prior_weights(config, len(initial_weights)),
        config.prior_pair_count,
        config.em_steps,
    )


class PriorScores(NamedTuple):
    """The scores of the mixture weights, on which a rater's scores are regressed.

    Attributes:
        scores: Each pair's gradient in the log weights of its stratum, shape (n_pairs, N_COMPONENTS).
        covariances: The inverse information of each stratum, shape (n_strata, N_COMPONENTS, N_COMPONENTS).
    """

    scores: np.ndarray
    covariances: np.ndarray

    @classmethod
    def from_likelihoods(
        cls, mixture_weights: np.ndarray, likelihoods: np.ndarray, strata: np.ndarray, pseudo_count: float
    ) -> "PriorScores":
        """Return the scores at `mixture_weights`, whose prior has the weight of `pseudo_count` pairs.

        `likelihoods` and `strata` are as in `fit_mixture_weights`.
        """
        pair_weights = mixture_weights.astype(np.float32)[strata]
        joint = likelihoods @ COMPONENT_PROBABILITIES * pair_weights
        scores = joint / np.einsum("pc->p", joint)[:, None] - pair_weights
        information = [
            (stratum_scores := scores[strata == stratum]).T @ stratum_scores + np.diag(pseudo_count * weights)
            for stratum, weights in enumerate(mixture_weights)
        ]
        return cls(scores, np.linalg.inv(information))

    def compute_explained_information(
        self, pairs: np.ndarray, strata: np.ndarray, scores: np.ndarray
    ) -> float:
        """Return the part of Σ `scores`² that the weights explain. The scores are of `pairs` in `strata`."""
        cross_information = (scores * (strata == np.arange(len(self.covariances))[:, None])) @ self.scores[
            pairs
        ]
        return float(np.einsum("sc,scd,sd", cross_information, self.covariances, cross_information))


@jit_vectorize
def _run_em(
    initial_weights: np.ndarray,
    component_likelihoods: np.ndarray,
    strata: np.ndarray,
    pseudo_counts: np.ndarray,
    total_pseudo_count: float,
    n_steps: int,
) -> np.ndarray:
    """Return the mixture weights of each stratum after `n_steps` EM steps.

    Args:
        initial_weights: Shape (n_strata, N_COMPONENTS).
        component_likelihoods: Each pair's likelihood under each component, shape (n_pairs, N_COMPONENTS).
        strata: The stratum of each pair.
        pseudo_counts: The Dirichlet prior on the weights, with the shape of `initial_weights`.
        total_pseudo_count: The sum of each row of `pseudo_counts`.
        n_steps: The number of steps.
    """
    mixture_weights = initial_weights.copy()
    for stratum, weights in enumerate(mixture_weights):
        likelihoods = np.ascontiguousarray(component_likelihoods[strata == stratum].T)
        n_pairs = likelihoods.shape[1]
        normalizers = np.empty(n_pairs, np.float32)
        for _ in range(n_steps):
            # E-step: the reciprocal of each pair's marginal likelihood.
            normalizers[:] = 0
            for component in range(N_COMPONENTS):
                weight = np.float32(weights[component])
                for pair in range(n_pairs):
                    normalizers[pair] += weight * likelihoods[component, pair]
            for pair in range(n_pairs):
                normalizers[pair] = np.float32(1) / normalizers[pair]

            # M-step: each component's share of the responsibilities and pseudo-counts.
            for component in range(N_COMPONENTS):
                total_ratio = np.float32(0)
                for pair in range(n_pairs):
                    total_ratio += normalizers[pair] * likelihoods[component, pair]
                count = weights[component] * total_ratio + pseudo_counts[stratum, component]
                weights[component] = count / (n_pairs + total_pseudo_count)
    return mixture_weights
