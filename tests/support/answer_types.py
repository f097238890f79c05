"""Simulated rankings, best-worst sets, grades and disjoint pairs.

Here `utilities` has shape (n_raters, n_items), and each row is already multiplied by that rater's β.
"""

from functools import partial

import numpy as np
import polars as pl

# Cutpoints on the absolute latent difference, between a tie and the three strengths of preference.
CUTPOINTS = np.array([0.4, 1.5, 2.8])
GRADES = np.array(["B>>>A", "B>>A", "B>A", "A=B", "A>B", "A>>B", "A>>>B"])


def _sample_subsets(rng, population_size, subset_count, subset_size):
    """Return indices of shape (`subset_count`, `subset_size`), each row drawn without replacement."""
    keys = rng.random((subset_count, population_size), np.float32)
    return keys.argpartition(subset_size - 1, axis=1)[:, :subset_size]


def _sample_questions(rng, utilities, answers_per_rater, set_size):
    """Return each question's rater, shape (n_questions,), and items, shape (n_questions, `set_size`)."""
    rater_count, item_count = utilities.shape
    raters = np.arange(rater_count).repeat(answers_per_rater)
    return raters, _sample_subsets(rng, item_count, len(raters), set_size)


def _build_long_table(raters, items, **answer_columns):
    """Return a row for each entry of `items`, with its question's entry of `raters` and `answer_columns`."""
    question_count, set_size = items.shape
    columns = {
        "ranking": np.arange(question_count).repeat(set_size),
        "rater": raters.repeat(set_size),
        "item": items.ravel(),
    }
    return pl.DataFrame(columns | {name: values.ravel() for name, values in answer_columns.items()})


def simulate_rankings(rng, utilities, answers_per_rater, set_size):
    """Return `answers_per_rater` Plackett–Luce rankings of `set_size` random items, for `utilities`."""
    raters, items = _sample_questions(rng, utilities, answers_per_rater, set_size)
    latent_values = utilities[raters[:, None], items] + rng.gumbel(size=items.shape)
    return _build_long_table(raters, items, rank=(-latent_values).argsort(axis=1).argsort(axis=1) + 1)


def simulate_best_worst(rng, utilities, answers_per_rater, set_size=4, include_worst=True):
    """Return choices of the best of `set_size` items and, with `include_worst`, of the worst of the rest."""
    raters, items = _sample_questions(rng, utilities, answers_per_rater, set_size)
    item_utilities = utilities[raters[:, None], items]
    choices = np.full(items.shape, "", "U5")
    rows = np.arange(len(raters))
    choices[rows, (item_utilities + rng.gumbel(size=items.shape)).argmax(axis=1)] = "best"
    if include_worst:
        latent_values = np.where(choices == "", rng.gumbel(size=items.shape) - item_utilities, -np.inf)
        choices[rows, latent_values.argmax(axis=1)] = "worst"
    return _build_long_table(raters, items, choice=choices)


def simulate_grades(rng, utilities, answers_per_rater, extremity=1.0):
    """Return graded comparisons. `extremity`, a scalar or one value for each rater, divides `CUTPOINTS`."""
    raters, pairs = _sample_questions(rng, utilities, answers_per_rater, 2)
    item_a, item_b = pairs.T
    latent_values = utilities[raters, item_a] - utilities[raters, item_b] + rng.logistic(size=len(raters))
    strengths = np.searchsorted(
        CUTPOINTS, np.abs(latent_values) * np.broadcast_to(extremity, len(utilities))[raters]
    )
    outcomes = GRADES[len(CUTPOINTS) + strengths * np.sign(latent_values).astype(int)]
    return pl.DataFrame({"rater": raters, "item_a": item_a, "item_b": item_b, "outcome": outcomes})


def simulate_disjoint_pairs(rng, pair_count, noise_model, n_raters=200, labels_per_pair=3):
    """Return labels of pairs that share no item. The column `wrong` marks those against the true order.

    With `noise_model` "logit", raters err most on close pairs. With "flips", each errs at a fixed rate, as
    Dawid and Skene assume. "habits" is "logit" with position biases, and with a negative β for one in ten.
    """
    pairs = np.arange(pair_count).repeat(labels_per_pair)
    raters = _sample_subsets(rng, n_raters, pair_count, labels_per_pair).ravel()
    is_swapped = rng.random(len(pairs)) < 0.5
    differences = rng.normal(0, np.sqrt(2), pair_count)[pairs] * np.where(is_swapped, -1, 1)
    rationalities = rng.lognormal(0.3, 0.8, n_raters) * (rng.random(n_raters) > 0.2)
    position_biases = np.zeros(n_raters)
    if noise_model == "habits":
        position_biases = rng.normal(0.3, 1, n_raters)
        rationalities = rationalities * rng.choice([-1, 1], n_raters, p=[0.1, 0.9])
    signals = np.sign(differences) if noise_model == "flips" else differences
    logits = rationalities[raters] * signals + position_biases[raters]
    first_wins = logits + rng.logistic(size=len(pairs)) > 0
    return pl.DataFrame(
        {
            "rater": raters,
            "item_a": 2 * pairs + is_swapped,
            "item_b": 2 * pairs + 1 - is_swapped,
            "outcome": np.where(first_wins, "a", "b"),
            "wrong": first_wins != (differences > 0),
        }
    )


SIMULATORS = {
    "Rankings of 2": partial(simulate_rankings, answers_per_rater=40, set_size=2),
    "Rankings of 5": partial(simulate_rankings, answers_per_rater=10, set_size=5),
    "Rankings of 9": partial(simulate_rankings, answers_per_rater=5, set_size=9),
    "Best of 4": partial(simulate_best_worst, answers_per_rater=25, include_worst=False),
    "Best and worst of 4": partial(simulate_best_worst, answers_per_rater=15),
    "Grades": partial(simulate_grades, answers_per_rater=40),
}
