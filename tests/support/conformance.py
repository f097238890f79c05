"""Runs every learner on `CONFORMANCE_CROWDS`: as trainers on PacMan, and as raters of pairs of segments."""

from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from scipy.stats import kendalltau

from relrat_agents import ActionAdviceAgent
from relrat_agents.planning import PlanningAdviceAgent
from relrat_agents.rewards import LinearReward, NetworkReward, RaterLoss
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.preferences.trajectories import Comparison, Trajectory
from tests.support.crowds import CONFORMANCE_CROWDS

OPTIMAL_RETURN = 501.964  # PacMan's expected return under the optimal policy
PACMAN_UTILITY_UNIT = 0.5  # the utility that a β of 1 turns into one logit
PACMAN_DEVIATION_STD = 0.4  # about the std of the utilities of a state's safe actions
FEATURE_COUNT = 8  # of a segment


class LabelledPair(NamedTuple):
    """One comparison of two segments."""

    features: np.ndarray  # shape (2, FEATURE_COUNT)
    rater: int
    choice: int


class Losses(NamedTuple):
    """A learner's loss with β estimated and with β fixed."""

    estimated: float
    fixed: float


def sample_choice(rater, utilities, approved_option, rng):
    """Return the index that `rater` picks from `utilities`. An approval bias picks `approved_option`."""
    uniform = rng.random()
    if uniform < rater.first_option_probability:
        return 0
    if uniform < rater.first_option_probability + rater.approval_probability:
        return approved_option
    return int((rater.rationality * utilities + rng.gumbel(size=len(utilities))).argmax())


def compute_answer_fractions(crowd):
    """Return the fraction of all answers that each rater of `crowd` gives."""
    activities = np.array([rater.activity for rater in crowd])
    return activities / activities.sum()


def make_trainer(rater, deviations):
    """Return `rater` as a PacMan trainer. `deviations` has shape (n_cells, n_actions).

    In a state where the trainer departs from the others, the actions' utilities are permuted.
    """
    permutations = {}

    def give_advice(situation):
        cell = situation.observation[0]
        utilities = situation.utilities / PACMAN_UTILITY_UNIT + rater.deviation_weight * deviations[cell]
        state = tuple(situation.observation)
        if rater.departure_fraction and state not in permutations:
            is_departing = situation.rng.random() < rater.departure_fraction
            permutations[state] = situation.rng.permutation(len(utilities)) if is_departing else slice(None)
        utilities = utilities[permutations.get(state, slice(None))]
        action = sample_choice(rater, utilities, situation.action, situation.rng)
        return situation.memory.setdefault(state, action) if rater.repeats else action

    return give_advice


def compute_position_features(observation):
    """One-hot encode PacMan's cell for each set of pellets, and the ghost's offset if within two cells."""
    cell, ghost_cell, _, first_pellet, second_pellet = observation
    offset = np.subtract(divmod(ghost_cell, 5), divmod(cell, 5)) + 2
    is_ghost_near = ((offset >= 0) & (offset < 5)).all()
    features = np.zeros(126)
    features[cell + 25 * first_pellet + 50 * second_pellet] = 1
    features[100 + offset @ [5, 1] if is_ghost_near else 125] = 1
    return features


def measure_advice_loss(make_agent, crowd, rationality, seed, size, active=False):
    """Return the mean regret over `size` episodes. An `active` agent asks for all of its advice."""
    rng = np.random.default_rng(seed)
    crowd = rng.permutation(crowd)
    deviations = rng.normal(0, PACMAN_DEVIATION_STD, (25, 4))
    trainers = [make_trainer(rater, deviations) for rater in crowd]
    likelihoods = 0 if active else 0.6 * compute_answer_fractions(crowd)
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), None, likelihoods, "exact", trainers=trainers)
    options = {"budget": 5 * size} if active else {}
    agent = make_agent(env, rationality, seed=seed).learn(size, **options)
    return OPTIMAL_RETURN - np.mean(agent.returns)


def make_drift_agent(env, rationality, seed):
    """Return an agent that tracks drift in β wherever it estimates β."""
    return ActionAdviceAgent(env, rationality, drift=rationality == "estimated", seed=seed)


def measure_reward_loss(train, crowd, rationality, seed, size):
    """Return 1 − Kendall's τ with the true reward on unseen segments, after 3 × `size` comparisons."""
    rng = np.random.default_rng(seed)
    weights, deviation = (1.5 * row / np.linalg.norm(row) for row in rng.normal(size=(2, FEATURE_COUNT)))
    unrelated_weights = [
        np.random.default_rng([seed, index]).permutation(weights) for index in range(len(crowd))
    ]
    pairs = []
    for rater_index in rng.choice(len(crowd), 3 * size, p=compute_answer_fractions(crowd)).tolist():
        rater = crowd[rater_index]
        features = rng.normal(size=(2, FEATURE_COUNT))
        rater_weights = weights + rater.deviation_weight * deviation
        if rater.departure_fraction and rng.random() < rater.departure_fraction:
            rater_weights = unrelated_weights[rater_index]
        choice = sample_choice(rater, features @ rater_weights, 1, rng)
        pairs += [LabelledPair(features, rater_index, choice)] * (5 if rater.repeats else 1)
    predict_rewards = train(pairs, rationality, seed)
    test_features = rng.normal(size=(500, FEATURE_COUNT))
    return 1 - kendalltau(predict_rewards(test_features), test_features @ weights).statistic


def make_trajectory(features):
    """Return a trajectory with one step for each row of `features`."""
    return Trajectory(features, np.zeros(len(features)), features)


def train_reward_learner(learner_class, pairs, rationality, seed):
    """Fit `learner_class` to the `LabelledPair`s, and return a function from features to rewards."""
    comparisons = [
        Comparison(
            [make_trajectory(row[None]) for row in pair.features], rater=pair.rater, answer="ab"[pair.choice]
        )
        for pair in pairs
    ]
    learner = learner_class(lambda observations, *_: observations, rationality, seed=seed).fit(comparisons)
    return lambda features: learner.rewards(make_trajectory(features))


def train_with_rater_loss(pairs, rationality, seed):
    """Train a linear layer with `RaterLoss`, and return a function from features to rewards."""
    import torch

    torch.manual_seed(seed)
    features, raters, choices = (torch.tensor(np.array(column)) for column in zip(*pairs, strict=True))
    model = torch.nn.Linear(FEATURE_COUNT, 1).double()
    loss = RaterLoss(raters).train(rationality == "estimated")
    optimizer = torch.optim.Adam(model.parameters())
    for learning_rate in (0.05, 0.02, 0.01, 0.003):
        optimizer.param_groups[0]["lr"] = learning_rate
        for batch in torch.randperm(len(pairs)).split(16):
            optimizer.zero_grad()
            rewards_a = model(features[batch, 0])
            rewards_b = model(features[batch, 1])
            loss(rewards_a, rewards_b, raters[batch], 1 - choices[batch]).backward()
            optimizer.step()
    return lambda test_features: model(torch.tensor(test_features)).detach().numpy().ravel()


LEARNERS = {
    "table": partial(measure_advice_loss, ActionAdviceAgent),
    "factored": partial(measure_advice_loss, partial(ActionAdviceAgent, utility="factored")),
    "features": partial(measure_advice_loss, partial(ActionAdviceAgent, utility=compute_position_features)),
    "neural": partial(measure_advice_loss, partial(ActionAdviceAgent, utility="neural")),
    "drift": partial(measure_advice_loss, make_drift_agent),
    "asking": partial(measure_advice_loss, ActionAdviceAgent, active=True),
    "planning": partial(measure_advice_loss, PlanningAdviceAgent),
    "LinearReward": partial(measure_reward_loss, partial(train_reward_learner, LinearReward)),
    "NetworkReward": partial(measure_reward_loss, partial(train_reward_learner, NetworkReward)),
    "RaterLoss": partial(measure_reward_loss, train_with_rater_loss),
}


def measure_losses(seed, learner_name, crowd_name, size):
    """Return the `Losses` of one learner on one crowd. `size` is episodes, or a third of the comparisons."""
    measure_loss = partial(LEARNERS[learner_name], CONFORMANCE_CROWDS[crowd_name])
    return Losses(measure_loss("estimated", seed, size), measure_loss("fixed", seed, size))
