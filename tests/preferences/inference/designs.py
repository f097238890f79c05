"""Small design blocks for the tests of the batch learner."""

import numpy as np

from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import MultinomialLogit, PairedLikelihood
from relrat_gym.preferences.model.terms import Term, Terms


def build_pair_design(first_items, second_items, outcomes, raters, terms):
    """Return the block for comparisons of `first_items` with `second_items`, with unit weights."""
    columns = np.stack([first_items, second_items], axis=1)[None]
    likelihood = PairedLikelihood(np.asarray(outcomes, float))
    values = np.array([[[1, -1]]])
    return DesignBlock.from_entries(likelihood, columns, values, raters, np.ones(len(raters)), terms)


def simulate_pair_design(rationalities, utilities, answers_per_rater, terms, seed=0):
    """Return Bradley–Terry comparisons of random pairs, from raters with the given `rationalities`."""
    rng = np.random.default_rng(seed)
    raters = np.repeat(np.arange(len(rationalities)), answers_per_rater)
    first_items = rng.integers(len(utilities), size=len(raters))
    second_items = (first_items + rng.integers(1, len(utilities), size=len(raters))) % len(utilities)
    logits = np.take(rationalities, raters) * (utilities[first_items] - utilities[second_items])
    outcomes = logits + rng.logistic(size=len(raters)) > 0
    return build_pair_design(first_items, second_items, outcomes, raters, terms)


def simulate_choice_design(rationalities, n_sets, answers_per_set, prior, seed=0):
    """Return the block and the terms for choices among the four options of each of `n_sets` sets."""
    rng = np.random.default_rng(seed)
    utilities = rng.normal(size=4 * n_sets)
    sets = rng.permutation(np.repeat(np.arange(n_sets), answers_per_set))
    raters = np.sort(rng.integers(len(rationalities), size=len(sets)))
    columns = 4 * sets + np.arange(4)[:, None]
    logits = np.take(rationalities, raters) * utilities[columns]
    chosen = (logits + rng.gumbel(size=columns.shape)).argmax(axis=0)
    terms = Terms([Term("options", len(utilities), prior, random_effect_scale=1)])
    design = DesignBlock.from_entries(
        MultinomialLogit(chosen, 4), columns[..., None], np.ones((4, 1, 1)), raters, np.ones(len(sets)), terms
    )
    return design, terms
