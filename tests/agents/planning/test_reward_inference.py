"""`RewardInference`, on simulated advice about random states of PacMan."""

from collections import Counter
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents.planning.config import DEFAULT_PLANNING_CONFIG
from relrat_agents.planning.dynamics import Dynamics
from relrat_agents.planning.reward_inference import Answer, RewardFit, RewardInference
from relrat_gym.preferences.inference.estimates import RaterEstimates, WeightPosterior

DISCOUNT = 0.9
TRUE_WEIGHTS = np.array([0.1, -5, 5])  # ate, caught, cleared


@cache
def get_dynamics():
    return Dynamics.from_env(gym.make("PacMan5x5-v0"), has_events=True)


def build_inference(rationalities, answer_count, seed, lapse_rate=0.0, copies=1):
    """Return the inference problem for `copies` of each of `answer_count` simulated answers."""
    dynamics = get_dynamics()
    features = dynamics.event_probabilities
    q_values = dynamics.compute_q_values(features @ TRUE_WEIGHTS, DISCOUNT)
    rng = np.random.default_rng(seed)
    answer_counts = Counter()
    for state in rng.integers(len(dynamics.observations), size=answer_count):
        trainer = rng.integers(len(rationalities))
        rationality = rationalities[trainer] * (rng.random() >= lapse_rate)
        choice = (rationality * q_values[:, state] + rng.gumbel(size=4)).argmax()
        answer_counts[Answer(tuple(dynamics.observations[state]), trainer, choice, rng.integers(4))] += copies
    return RewardInference(answer_counts, dynamics, features, DISCOUNT, DEFAULT_PLANNING_CONFIG.solver)


def build_fit(trainer_count, weights=(0, 0, 0)):
    """Return a fit with these `weights`, and the prior estimates of `trainer_count` trainers."""
    posterior = WeightPosterior(np.array(weights, float), np.eye(3))
    return RewardFit(posterior, RaterEstimates.from_prior(trainer_count, 5, None))


@pytest.mark.parametrize("seed", range(3))
def test_decisive_contrary_minority_does_not_reverse_the_reward(seed):
    rationalities = [1, 1, 1, -10, -10]
    posterior, estimates = build_inference(rationalities, 300, seed).refit(build_fit(5, -TRUE_WEIGHTS))
    _, caught, cleared = posterior.mean
    assert caught < 0 < cleared
    assert (np.sign(estimates.rationalities) == np.sign(rationalities)).all()


def test_head_count_overrules_the_likelihood_of_a_contrary_majority():
    rationalities = [10, 10, -10, -10, -10]
    posterior, estimates = build_inference(rationalities, 300, seed=0).refit(build_fit(5))
    _, caught, _ = posterior.mean
    assert caught > 0
    assert (estimates.rationalities[2:] > 0).all()


def test_refit_leaves_weights_whose_plan_reaches_no_pellet():
    posterior, _ = build_inference([10, 10], 200, seed=0).refit(build_fit(2, [-10, -10, 1]))
    ate, _, cleared = posterior.mean
    assert abs(ate) < 0.2 * cleared


@pytest.mark.parametrize("seed", range(3))
def test_lapses_do_not_make_being_caught_harmless(seed):
    posterior, _ = build_inference([10, 10, 10], 400, seed, lapse_rate=0.35).refit(build_fit(3))
    _, caught, cleared = posterior.mean
    assert caught < -0.1 * cleared < 0


def test_preposterior_covariance_is_inversely_proportional_to_the_answer_count():
    fit = build_fit(1, TRUE_WEIGHTS)
    covariance = build_inference([1], 200, seed=0, copies=1000).compute_preposterior_covariance(fit)
    later_covariance = build_inference([1], 200, seed=0, copies=4000).compute_preposterior_covariance(fit)
    np.testing.assert_allclose(covariance, 4 * later_covariance, rtol=0.01)


def test_preposterior_variance_of_an_unmeasured_weight_is_positive_and_tends_to_zero():
    fit = build_fit(1, [-10, -10, -10])  # its plan reaches no pellet
    variances = [
        build_inference([1], 1, seed=0, copies=copies).compute_preposterior_covariance(fit)[2, 2]
        for copies in (8, 9998)
    ]
    prior_variance = 10**2 + 1
    assert variances == pytest.approx([prior_variance / 10, prior_variance / 10_000])
