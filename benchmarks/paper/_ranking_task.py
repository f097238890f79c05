"""The paper's ranking task: four items, three trainers, uniformly random pairs."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from relrat_gym.preferences.inference.batch.em import fit_coefficients, fit_joint_model
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import PairedLikelihood
from relrat_gym.preferences.model.priors import NormalPrior
from relrat_gym.preferences.model.terms import Term, Terms
from tests.support.crowds import RATIONALITIES_BY_TASK

UTILITIES = np.array([1.0, 1.1, 1.2, 0.7])
RATIONALITIES = np.array(RATIONALITIES_BY_TASK["table_1"])


class AnswerCounts(NamedTuple):
    """Distinct answers, and how often each occurred."""

    pairs: np.ndarray  # shape (n_distinct, 2): the winner's index, then the loser's
    raters: np.ndarray
    counts: np.ndarray


def sample_answers(utilities, rationalities, answers_per_rater, rng):
    """Return the `AnswerCounts` of Boltzmann raters with `rationalities`, for items with `utilities`.

    Each rater compares `answers_per_rater` pairs, drawn uniformly with `rng`.
    """
    winners, losers = np.nonzero(~np.eye(len(utilities), dtype=bool))
    probabilities = expit(np.outer(rationalities, utilities[winners] - utilities[losers]))
    counts = rng.multinomial(answers_per_rater, probabilities / probabilities.sum(axis=1, keepdims=True))
    raters, pairs = np.nonzero(counts)
    return AnswerCounts(np.column_stack([winners[pairs], losers[pairs]]), raters, counts[raters, pairs])


def fit_utilities(answers, item_count, arm, rationalities):
    """Return `item_count` utilities fitted to `answers` under the paper's model, without random effects.

    `arm` is "estimated" (β is learned, with a mean of 1), "fixed" (β is 1) or "ideal" (β is `rationalities`).
    """
    terms = Terms([Term("items", item_count, NormalPrior())])
    initial_utilities = np.zeros(item_count)
    likelihood = PairedLikelihood(np.ones(len(answers.counts)))
    signs = np.array([[[1, -1]]])
    blocks = [
        DesignBlock.from_entries(
            likelihood, answers.pairs[None], signs, answers.raters, answers.counts.astype(float), terms
        )
    ]
    if arm == "estimated":
        posterior = fit_joint_model(blocks, terms, len(rationalities), initial_utilities).posterior
        return posterior.mean * compute_rationality_unit(posterior.raters.rationality)
    raters = RaterParameters.from_fixed(rationalities if arm == "ideal" else np.ones(len(rationalities)))
    return fit_coefficients(blocks, terms, raters, initial_utilities).posterior.mean
