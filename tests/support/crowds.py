"""The table of simulated crowds: every named population of raters that a test or a benchmark uses.

`pairwise` simulates `RANKING_CROWDS` and `NULL_CROWDS`, `conformance` simulates `CONFORMANCE_CROWDS`, and
the crowds of trainers are arguments to `PreferenceOracleWrapper` and `Experiment`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from relrat_gym.envs.model import TERMINAL, value_iteration
from relrat_gym.feedback.trainers import (
    Drifting,
    Favouring,
    Flattering,
    Improving,
    Indifferent,
    Late,
    OtherGoal,
    Perfect,
    Skipping,
    Slipping,
)

DETERMINISTIC = 1e6  # a rationality or position bias so large that the choice has no noise


def get_true_utilities(utilities, deviations):
    """Return `utilities` unchanged: the group has no shared random effect."""
    return utilities


class RaterGroup(NamedTuple):
    """Raters of pairs who are drawn from one distribution."""

    rater_count: int
    answers_per_rater: int
    rationality: float | None = 1.0  # None draws each rater's from log-normal(0, 1)
    random_effect_std: float = 0.0
    # Maps the true utilities, shape (n_items,), and standard normal deviations, shape (3, n_items), to the
    # utilities that the group shares.
    shared: Callable = get_true_utilities
    position_bias: float = 0.0
    copies_per_row: int = 1


@dataclass(frozen=True)
class Crowd:
    """Groups of raters, and the design of the pairs that they compare."""

    groups: list[RaterGroup]
    item_count: int = 20
    utility_std: float = 1.0
    pairing: str = "uniform"  # or "baseline", with item 0 always first; or "neighbours", within two ranks
    tie_probability: float = 0.0
    prompt_count: int = 0
    prompt_effect_std: float = 0.0


def compute_cluster_utilities(index, cluster_count, utilities, deviations):
    """Return the utilities of cluster `index`. The deviations of the `cluster_count` clusters sum to 0."""
    if cluster_count == 2:
        return utilities + 1.5 * ((1 - 2 * index) * deviations[0])
    return utilities + 1.5 * (deviations[index] - deviations[:cluster_count].mean(axis=0))


def compute_correlated_utilities(correlation, utilities, deviations):
    """Return standard normal utilities that have the given `correlation` with `utilities`."""
    return correlation * utilities + np.sqrt(1 - correlation**2) * deviations[0]


def compute_boosted_utilities(utilities, deviations):
    """Return `utilities` with 10 added to the 11th best item."""
    return utilities + 10 * (np.argsort(np.argsort(-utilities)) == 10)


def make_clustered_crowd(cluster_count):
    """Return 30 raters in `cluster_count` clusters of equal size."""
    return Crowd(
        [
            RaterGroup(
                30 // cluster_count, 60, 2, shared=partial(compute_cluster_utilities, index, cluster_count)
            )
            for index in range(cluster_count)
        ]
    )


def make_crowd_with_bot(correlation):
    """Return 20 raters with β = 1, and a noiseless one whose utilities have `correlation` with the truth."""
    bot = RaterGroup(1, 800, DETERMINISTIC, shared=partial(compute_correlated_utilities, correlation))
    return Crowd([RaterGroup(20, 100), bot])


RANKING_CROWDS = {
    "Equal": Crowd([RaterGroup(30, 60)]),
    "Unequal": Crowd([RaterGroup(24, 60, None), RaterGroup(6, 60, 0)]),
    "Contrary": Crowd([RaterGroup(16, 60), RaterGroup(4, 60, -3), RaterGroup(10, 60, 0)]),
    "Tastes": Crowd([RaterGroup(30, 60, 2, 1)]),
    "Two camps": make_clustered_crowd(2),
    "Three camps": make_clustered_crowd(3),
    "One heavy voter": Crowd([RaterGroup(50, 20, 2, 0.7), RaterGroup(1, 1500, 2, 0.7)]),
    "Bot, 0.5": make_crowd_with_bot(0.5),
    "Bot, 0.9": make_crowd_with_bot(0.9),
    "Expert": make_crowd_with_bot(1),
    "One vote each": Crowd([RaterGroup(2000, 1)], 30),
    "Pasted rows": Crowd([RaterGroup(19, 50), RaterGroup(1, 50, copies_per_row=5)], 30),
    "90% give one vote": Crowd([RaterGroup(3600, 1, None), RaterGroup(400, 41, None)], 30),
    "Boosters": Crowd([RaterGroup(34, 100, 2), RaterGroup(6, 100, 2, shared=compute_boosted_utilities)]),
    "Baseline first; clickers": Crowd(
        [RaterGroup(28, 60), RaterGroup(2, 60, 0, position_bias=DETERMINISTIC)], pairing="baseline"
    ),
    "60% random ties": Crowd([RaterGroup(30, 60)], tie_probability=0.6),
    "Near neighbours": Crowd([RaterGroup(30, 60)], pairing="neighbours"),
    "Prompts": Crowd([RaterGroup(20, 200)], 8, prompt_count=20, prompt_effect_std=1),
}

COIN_FLIPS = Crowd([RaterGroup(200, 25)], 5, utility_std=0)
# All raters of these crowds are identical, so every difference reported between raters is a false positive.
NULL_CROWDS = {
    "Coin flips: 5 equal items, 200 raters × 25": COIN_FLIPS,
    "Equal raters, 30 × 60": RANKING_CROWDS["Equal"],
    "600 × 10, 100 items": Crowd([RaterGroup(600, 10)], 100),
    "One vote each": RANKING_CROWDS["One vote each"],
}


@dataclass(frozen=True)
class Rater:
    """The parameters of one simulated rater, for action advice or segment comparisons."""

    rationality: float = 1.0
    deviation_weight: float = 0.0  # the utilities are the truth plus this times the crowd's deviation vector
    departure_fraction: float = 0.0  # of the states or pairs, in which the rater has unrelated utilities
    activity: float = 1.0  # relative frequency of answering
    first_option_probability: float = 0.0  # of picking the first option regardless of the utilities
    approval_probability: float = 0.0  # of approving the agent's action, or of picking the second segment
    repeats: bool = False  # a trainer repeats their first answer in a state; a rater's rows occur five times


CONFORMANCE_CROWDS = {
    "equal": [Rater()] * 6,
    "guessers": [Rater(2)] * 2 + [Rater(0)] * 4,
    "contrary": [Rater()] * 4 + [Rater(-3)],
    "bot": [Rater()] * 20 + [Rater(100, deviation_weight=1.7, activity=8)],
    "camps": [Rater(2, deviation_weight=1.5), Rater(2, deviation_weight=-1.5)] * 3,
    "habits": [Rater()] * 3 + [Rater(first_option_probability=1), Rater(approval_probability=0.7)],
    "repeats": [Rater()] * 4 + [Rater(0.3, activity=2, repeats=True)],
    "specialists": [Rater(), *(Rater(10, departure_fraction=fraction) for fraction in (0.3, 0.35, 0.4))],
    "half wrong": [Rater()] * 3 + [Rater(10, departure_fraction=0.5)],
    "decisive minority": [Rater()] * 3 + [Rater(-10)] * 2,
}

# In each of these crowds the last trainer has a response bias.
BIASED_TRAINER_CROWDS = {
    "10, flatterer": (10, Flattering(Perfect())),
    "2, 2, flatterer": (2, 2, Flattering(Perfect())),
    "2, 2, always up": (2, 2, Favouring(0, action=0)),
    "2, 2, a guesser who flatters": (2, 2, Flattering(0, 0.6)),
    "2, 2, a 5 who often presses left": (2, 2, Favouring(5, action=3, probability=0.5)),
}


def compute_corner_q_values():
    """Return PacMan's Q-values for another goal: avoid the ghost and stay in the top right corner."""
    model = gym.make("relrat_gym:PacMan5x5-v0").unwrapped.model
    is_caught = (model.successors == TERMINAL) & (model.rewards < 0)
    is_in_corner = model.observations[:, 0] == 4
    rewards = -500.0 * is_caught + 100.0 * is_in_corner[:, None, None]
    return value_iteration(replace(model, rewards=rewards), 0.9)


def make_dissenting_trainer():
    """Return a trainer with β = 10 whose goal is that of `compute_corner_q_values`."""
    return OtherGoal(10, compute_corner_q_values(), 0.01)


def make_dissenting_crowd():
    """Return five trainers by name, of whom the last has another goal."""
    return {
        "β = 10": 10,
        "β = 5": 5,
        "β = 1": 1,
        "Random": 0,
        "Another goal, β = 10": make_dissenting_trainer(),
    }


# In PacMan, these trainers' β are twice their `rationality`.
DEPARTING_CROWDS = {
    "1, and three 10s who depart in 30–40% of the states": [
        Rater(0.5),
        *(Rater(5, departure_fraction=fraction) for fraction in (0.3, 0.35, 0.4)),
    ],
    "1, 1, 1, and a 10 who departs in half": [Rater(0.5)] * 3 + [Rater(5, departure_fraction=0.5)],
    "1, 1, 1, and a 10 who departs in all": [Rater(0.5)] * 3 + [Rater(5, departure_fraction=1)],
}
OFFLINE_CROWDS = {
    "1, 10, 0.1": [Rater(0.5), Rater(5), Rater(0.05)],
    "1, 1, 1, 1": [Rater(0.5)] * 4,
    "1, 1, 1, −10, −10": [Rater(0.5)] * 3 + [Rater(-5)] * 2,
    "1, and three 10s who depart in 40%": [Rater(0.5)] + [Rater(5, departure_fraction=0.4)] * 3,
    **{name: crowd for name, crowd in DEPARTING_CROWDS.items() if name.startswith("1, 1, 1")},
}

# Each trainer of the next two tables replaces the one with β = 10 in the paper's crowd of (1, 10, 0.1).
DRIFTING_TRAINERS = {
    "Turns random at episode 500": Drifting(10, 0, 500),
    "Tires, 10 to 0 over 500 episodes": Drifting(10, 0, 0, 500),
    "Learns, 0 to 10 over 500 episodes": Drifting(0, 10, 0, 500),
}
IMPERFECT_TRAINERS = {
    "Is the paper's": 10,
    "Slips one time in ten": Slipping(10, 0.1),
    "Skips states worth under 2": Skipping(10, 2),
    "Is indifferent within 0.1": Indifferent(10, 0.1),
    "Suggests a better action": Improving(10),
    "Is short-sighted, γ = 0.5": OtherGoal(10, discount=0.5),
    "Joins at episode 200": Late(10, 200),
}

# The remaining crowds follow the paper's model, so their rationalities define them.
PACMAN_CROWDS = {  # keyword arguments of `Experiment`
    "(0, 10, 0.1)": {"rationalities": (0, 10, 0.1)},
    "(1, 10, 0.1, 2, −5)": {"rationalities": (1, 10, 0.1, 2, -5)},
    "20 trainers, the paper's β in turn, L = 0.03": {
        "rationalities": ((1, 10, 0.1) * 7)[:20],
        "feedback_likelihood": 0.03,
    },
    "20 trainers, β log-normal(0, 1.5), L = 0.03": {
        "rationalities": tuple(np.random.default_rng(0).lognormal(0, 1.5, 20)),
        "feedback_likelihood": 0.03,
    },
    "(1, 1, 1)": {"rationalities": (1, 1, 1)},
}
ADVERSARIAL_CROWDS = {
    "Eight of 1, two of −3": [1] * 8 + [-3] * 2,
    "The same, and ten guessers": [1] * 8 + [-3] * 2 + [0] * 10,
    "Three of 1, two of −3": [1] * 3 + [-3] * 2,
}
RATIONALITIES_BY_TASK = {
    "table_1": (1.0, 0.5, 2.0),
    "fisher_information": (0.2, 0.8, 2.0),
    "criteria": (2.5, 2.5, 2, 2, 1.5, 1.5, 1, 1, 0, 0, -1, -1),  # the mean is 1
    "reward_intervals": (1, 0.1, 0.03, 0, -0.1),
    "rlhf": (1, 1, 0, 0, -1),
    "text_reward": (4, 2, 2, 1, 1, 0.5, 0, 0, 0, -2.0),
    "coaching": (10, 3, 1, 1, 1, 1, 0.3, 0.1, 0, 0),
}
MIXED_FEEDBACK_CROWD = {  # each rater's β for comparisons, e-stops and demonstrations
    "sharp": (1.0, 1.0, 1.0),
    "good judge, poor player": (0.5, 0.2, 0.02),
    "good player, slow hand": (0.1, 0.02, 0.5),
    "random": (0.0, 0.0, 0.0),
    "contrary": (-0.3, -0.3, -0.3),
}
# Keys of `relrat_gym.feedback.demonstrators.BIASES`.
NOISE_FREE_DEMONSTRATORS = ["optimal", "naive", "sophisticated", "myopic", "overconfident", "underconfident"]
