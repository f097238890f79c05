"""Simulated pairwise comparisons from the crowds in `crowds`."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit


class Simulation(NamedTuple):
    """Simulated votes and their ground truth."""

    votes: pl.DataFrame
    utilities: np.ndarray  # by item index, as the log-odds of a rater drawn at random
    rater_groups: np.ndarray  # by rater index, the index into `Crowd.groups`


class _Population:
    """The true utilities of one draw of `crowd`, and the choice model of its raters."""

    def __init__(self, crowd, rng):
        self.crowd = crowd
        self.rng = rng
        self.group_sizes = np.array([group.rater_count for group in crowd.groups])
        self.utilities = crowd.utility_std * rng.normal(size=crowd.item_count)
        deviations = rng.normal(size=(3, crowd.item_count))
        self.group_utilities = np.array([group.shared(self.utilities, deviations) for group in crowd.groups])

    def sample_pairs(self, row_count):
        """Return the first and the second item index of `row_count` pairs, following `crowd.pairing`."""
        item_count = self.crowd.item_count
        first = self.rng.integers(1 if self.crowd.pairing == "baseline" else item_count, size=row_count)
        if self.crowd.pairing != "neighbours":
            return first, (first + self.rng.integers(1, item_count, size=row_count)) % item_count
        second = first + self.rng.choice([-2, -1, 1, 2], row_count)
        second = np.where((second < 0) | (second >= item_count), 2 * first - second, second)
        return np.argsort(self.utilities)[np.array([first, second])]

    def sample_logits(self, rater_groups, raters, pairs, prompt_effects):
        """Draw each rater's parameters, and return each row's log-odds of the first item, without biases.

        `rater_groups` has shape (n_raters,), `raters` (n_rows,), `pairs` and `prompt_effects` (2, n_rows).
        """
        groups = [self.crowd.groups[index] for index in rater_groups]
        means = self.group_utilities[rater_groups]
        stds = np.array([[group.random_effect_std] for group in groups])
        utilities = means + stds * self.rng.normal(size=means.shape)
        rationalities = np.array(
            [self.rng.lognormal() if group.rationality is None else group.rationality for group in groups]
        )
        item_a, item_b = pairs
        effect_a, effect_b = prompt_effects
        differences = utilities[raters, item_a] - utilities[raters, item_b] + effect_a - effect_b
        return rationalities[raters] * differences

    def estimate_utility_scale(self):
        """Return the factor on the utilities that Bradley–Terry fits to 4,000 raters of this population."""
        if not self.crowd.utility_std:
            return 1
        sizes = np.round(4000 * self.group_sizes / self.group_sizes.sum()).astype(int)
        rater_groups = np.repeat(np.arange(len(sizes)), sizes)
        raters = np.arange(len(rater_groups)).repeat(10)
        item_a, item_b = self.sample_pairs(len(raters))
        prompt_effects = self.crowd.prompt_effect_std * self.rng.normal(size=(2, len(raters)))
        probabilities = expit(self.sample_logits(rater_groups, raters, (item_a, item_b), prompt_effects))
        expected_scores = 0.5 + (1 - self.crowd.tie_probability) * (probabilities - 0.5)
        differences = self.utilities[item_a] - self.utilities[item_b]
        return brentq(lambda scale: differences @ (expected_scores - expit(scale * differences)), -9, 100)


def simulate_votes(crowd, seed, sample_group_sizes=False):
    """Return a `Simulation` of `crowd`.

    With `sample_group_sizes`, each rater's group is drawn at random, as the intervals assume. Otherwise the
    groups have exactly their stated sizes.
    """
    rng = np.random.default_rng(seed)
    population = _Population(crowd, rng)
    prompt_effects = crowd.prompt_effect_std * rng.normal(size=(max(crowd.prompt_count, 1), crowd.item_count))
    sizes = population.group_sizes
    if sample_group_sizes:
        sizes = rng.multinomial(sizes.sum(), sizes / sizes.sum())
    rater_groups = np.repeat(np.arange(len(sizes)), sizes)
    groups = [crowd.groups[index] for index in rater_groups]

    raters = np.repeat(np.arange(len(groups)), [group.answers_per_rater for group in groups])
    row_count = len(raters)
    item_a, item_b = population.sample_pairs(row_count)
    prompts = rng.integers(len(prompt_effects), size=row_count)
    uniform_samples = rng.random(row_count)
    logits = population.sample_logits(
        rater_groups, raters, (item_a, item_b), prompt_effects[prompts, [item_a, item_b]]
    )
    position_biases = np.array([group.position_bias for group in groups])
    winners = np.where(uniform_samples < expit(logits + position_biases[raters]), "a", "b")
    outcomes = np.where(rng.random(row_count) < crowd.tie_probability, "tie", winners)

    votes = pl.DataFrame({"rater": raters, "item_a": item_a, "item_b": item_b, "outcome": outcomes})
    if crowd.prompt_count:
        votes = votes.with_columns(prompt=prompts)
    copy_counts = np.array([group.copies_per_row for group in groups])
    votes = votes[np.repeat(np.arange(row_count), copy_counts[raters])]
    return Simulation(votes, population.estimate_utility_scale() * population.utilities, rater_groups)


def simulate_both_orders(seed, judge_count=5, pair_count=500, accuracy=0.7):
    """Return votes in which `judge_count` raters label `pair_count` pairs twice, with the sides swapped.

    In pair n the better item is "n/good". A label is correct with probability `accuracy`.
    """
    is_correct = np.random.default_rng(seed).random(judge_count * pair_count) < accuracy
    better_items = [f"{pair}/good" for pair in range(pair_count)] * judge_count
    worse_items = [f"{pair}/bad" for pair in range(pair_count)] * judge_count
    return pl.DataFrame(
        {
            "rater": np.tile(np.arange(judge_count).repeat(pair_count), 2),
            "item_a": better_items + worse_items,
            "item_b": worse_items + better_items,
            "outcome": np.where(np.r_[is_correct, ~is_correct], "a", "b"),
        }
    )
