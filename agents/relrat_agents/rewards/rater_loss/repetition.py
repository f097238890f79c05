"""Corrections for a training loop that scores each pair an unknown number of times.

If the epoch's length is unknown, few scores are held out, and the estimates of β retain some memorization. A
guesser then keeps a positive β, so the model memorizes more of their labels, which confirms that β. Copies of
a row are memorized fastest. The weights here interrupt that feedback.
"""

import numpy as np

from relrat_agents.rewards.rater_loss.config import RaterLossConfig
from relrat_agents.rewards.rater_loss.score_model import EPSILON, ScoredPairs
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior


def count_copies(pairs: ScoredPairs, first_scores: np.ndarray, rater_count: int) -> np.ndarray:
    """Return each rater's largest number of identical rows in the batch `pairs`, or 1, shape (n_raters,).

    Rows are identical if their rater, label and both scores are. `first_scores` has the first option's, shape
    (n_pairs,). A score difference of 0 is ignored, because a constant model gives it to distinct rows.
    """
    rows = np.column_stack([pairs.rater_indices, pairs.labels, first_scores, pairs.score_differences])
    distinct_rows, row_counts = np.unique(rows[pairs.score_differences != 0], axis=0, return_counts=True)
    copy_counts = np.ones(rater_count, int)
    np.maximum.at(copy_counts, distinct_rows[:, 0].astype(int), row_counts)
    return copy_counts


def estimate_duplication_factors(pair_counts: np.ndarray, copy_counts: np.ndarray) -> np.ndarray:
    """Return each rater's number of rows per distinct pair, from arrays of shape (n_raters,).

    `copy_counts` are maxima, which can be due to one row. So they count only as far as they explain why the
    rater's entry of `pair_counts` exceeds the raters' mean number of distinct pairs.
    """
    mean_distinct_count = np.average(pair_counts / copy_counts, weights=pair_counts > 0)
    return np.clip(pair_counts / mean_distinct_count, 1, copy_counts)


def compute_agreement_weights(
    pairs: ScoredPairs, rationalities: np.ndarray, config: RaterLossConfig
) -> np.ndarray:
    """Return a weight in [0, 1] for each rater, from how well the model fits their latest `pairs`.

    Memorization raises a rater's agreement with the sign that they were trained with. So a low agreement is
    evidence of guessing even on memorized pairs, as far as that sign was the one in `rationalities`.
    """
    rater_count = len(rationalities)
    signs = np.sign(rationalities)[pairs.rater_indices]
    recent = slice(-max(int(config.recent_fraction * len(signs)), config.min_recent_count), None)

    def compute_recent_sums(values: np.ndarray) -> np.ndarray:
        """Return each rater's sum of the recent `values`, plus a pseudo-count of their overall mean."""
        sums = np.bincount(pairs.rater_indices[recent], values[recent], rater_count)
        return sums + config.agreement_pseudo_count * values[recent].mean()

    margin_sums = compute_recent_sums(signs * (2 * pairs.labels - 1) * pairs.score_differences)
    magnitude_sums = compute_recent_sums(np.abs(pairs.score_differences))
    # The margins are negative until the model has followed a reversal of all `rationalities`.
    agreements = np.maximum(np.sign(margin_sums.sum()) * margin_sums / (magnitude_sums + EPSILON), EPSILON)

    same_sign_counts = np.bincount(pairs.rater_indices, signs * pairs.loss_rationalities > 0, rater_count)
    pair_counts = np.bincount(pairs.rater_indices, minlength=rater_count)
    exponents = config.agreement_exponent * same_sign_counts / np.maximum(pair_counts, 1)
    typical_agreement = np.average(agreements, weights=pair_counts * np.abs(rationalities))
    return np.minimum(agreements / typical_agreement, 1) ** exponents


def temper_posterior(
    posterior: RationalityPosterior, evidence_counts: np.ndarray, config: RaterLossConfig
) -> RationalityPosterior:
    """Return `posterior` with each rater's evidence scaled from `evidence_counts` scores to distinct pairs.

    A guesser's chance agreement with the model recurs in every epoch. If each score counted, that agreement
    would become significant, and the guesser would vote on the sign.
    """
    scores_per_pair = 1 + np.sqrt(evidence_counts) / config.distinct_pair_coefficient
    return RationalityPosterior.fit_to_nodes(
        posterior.node_evidence / scores_per_pair[:, None],
        posterior.population.reset_parameters(),
        posterior.interpolation,
        posterior.config,
    )
