"""Simulated advice on a table of utilities, for the tests of the online learners."""

import numpy as np

from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.inference.online.linear_model import FeatureConfig, LinearUtilityModel
from relrat_gym.preferences.model.advice_codes import NO_ADVICE


def build_table(n_states, n_options):
    """Return a model with one coefficient for each option in each state."""
    model = LinearUtilityModel(n_options, FeatureConfig())
    shape = (n_states, n_options, 1)
    model.add_coefficients(np.zeros(n_states * n_options, int))
    model.add_states(np.arange(n_states * n_options).reshape(shape), np.ones(shape))
    return model


def sample_utilities(n_states, seed=0):
    """Return standard normal utilities for four options in each of `n_states` states."""
    return np.random.default_rng(seed).normal(size=(n_states, 4))


def simulate_advice(rationalities, utilities, answers_per_state, seed=0):
    """Return the states, the options taken and the advice, with one random rater's pick on each step."""
    rng = np.random.default_rng([seed, 1])  # independent of `sample_utilities` with the same seed
    n_states, n_options = utilities.shape
    n_steps = n_states * answers_per_state
    states = rng.permutation(n_steps) % n_states
    raters = rng.integers(len(rationalities), size=n_steps)
    logits = np.take(rationalities, raters)[:, None] * utilities[states]
    advice = np.full((n_steps, len(rationalities)), NO_ADVICE)
    advice[np.arange(n_steps), raters] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return states, rng.integers(n_options, size=n_steps), advice


def observe_steps(learner, steps):
    """Pass the result of `simulate_advice` to `learner` one step at a time."""
    for step in zip(*steps, strict=True):
        learner.observe(*step)


def train_learner(rationalities, utilities, answers_per_state, seed=0, **settings):
    """Return an `OnlineLearner` with `settings` that has observed simulated advice and then refitted."""
    learner = OnlineLearner(build_table(*utilities.shape), len(rationalities), **settings)
    observe_steps(learner, simulate_advice(rationalities, utilities, answers_per_state, seed))
    learner.refit()
    return learner
