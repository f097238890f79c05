"""`LinearReward` and `NetworkReward`: fitting, query selection, validation and saving."""

import math
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_normal, qmc

from relrat_agents.rewards import LinearReward, NetworkReward, ask, event_features, load_queries, save_queries
from relrat_agents.rewards.learners.answers import FeaturizedAnswer, build_position_indicator
from relrat_agents.rewards.learners.duplicates import drop_duplicate_answers
from relrat_agents.rewards.learners.gradients import BatchLikelihood
from relrat_gym.feedback.rollouts import demonstration_task, random_queries, roll_out
from relrat_gym.preferences.demonstrations import Demonstration
from relrat_gym.preferences.inference.estimates import RaterEstimates
from relrat_gym.preferences.trajectories import COMPARISON, E_STOP, QUERY_TYPES, Comparison, EStop
from tests.agents.rewards.simulation import (
    TRUE_WEIGHTS,
    compute_reward_correlation,
    get_observations,
    make_trainers,
    sample_answers,
    sample_steps,
)

STEPS = sample_steps()
WIDE_STEPS = sample_steps(feature_count=10)  # with enough features for a network to memorize answers


@pytest.fixture(scope="module")
def grid_env():
    return gym.make("GridWorld-v0", layout="2 . . / . A -2 / -1 . 1", move_cost=0.0)


@pytest.fixture(scope="module")
def grid_task(grid_env):
    return demonstration_task(grid_env, horizon=6)


def encode_reward_cells(observations, *_):
    """The feature function that one-hot encodes the cells of `grid_env` that have a reward."""
    return observations[:, None] == [0, 5, 6, 8]


def test_weights_match_the_posterior_mean(grid_env, grid_task):
    """The reference is importance sampling. The posterior mode is up to 0.2 from it."""
    rationalities = {"comparison": 0.5, "e-stop": 0.3, "demonstration": 2.0}
    prior_std = 1.5
    queries = random_queries(roll_out(grid_env, 500, seed=0), 30, 6, QUERY_TYPES, seed=0)
    demonstrations = [Demonstration(grid_task, start) for start in range(9)]
    answers = [*ask(queries + demonstrations, make_trainers(rationalities)), queries[0].answered("tie")]
    features = [encode_reward_cells(answer.steps.observations) for answer in answers]

    def compute_log_posterior(weights):
        """Return the log density of each column of `weights`, up to a constant."""
        log_density = -(weights**2).sum(axis=0) / (2 * prior_std**2)
        for answer, rows in zip(answers, features, strict=True):
            rationality = rationalities[answer.query_type]
            logits = rationality * answer.compute_utilities(rows @ weights, rationality)
            log_density += np.tensordot(answer.targets, log_softmax(logits, axis=0))
        return log_density

    mode = minimize(lambda weights: -compute_log_posterior(weights[:, None])[0], np.zeros(4))
    proposal_covariance = 2 * mode.hess_inv
    # Quasi-random samples make the reference exact to 0.003. With 600 random ones its error exceeds 0.02.
    samples = qmc.MultivariateNormalQMC(mode.x, proposal_covariance, seed=0).random(2048)
    log_proposal = multivariate_normal(mode.x, proposal_covariance).logpdf(samples)
    posterior_mean = softmax(compute_log_posterior(samples.T) - log_proposal) @ samples
    learner = LinearReward(encode_reward_cells, rationalities, spread=prior_std).fit(answers)
    np.testing.assert_allclose(learner.weights, posterior_mean, atol=0.03)


@pytest.fixture(scope="module")
def mixed_crowd_fit():
    """Return a fitted learner, the factor from its β to the true scale, and the true β by source."""
    rationalities = [1, 1, {COMPARISON: 1, E_STOP: 0}, 0, -1]
    expected = {
        (rater, query_type): beta[query_type] if isinstance(beta, dict) else beta
        for rater, beta in enumerate(rationalities)
        for query_type in (COMPARISON, E_STOP)
    }
    # The contrary rater's β is not pooled with the others', so its standard error (0.1) sets the count.
    answers = sample_answers(STEPS, rationalities, 4800, 4, [COMPARISON, E_STOP])
    learner = LinearReward(get_observations).fit(answers)
    return learner, np.linalg.norm(learner.weights) / np.linalg.norm(TRUE_WEIGHTS), expected


def test_each_rater_and_query_type_has_its_own_rationality(mixed_crowd_fit):
    learner, scale, expected = mixed_crowd_fit
    estimates = {source: scale * beta for source, beta in learner.rationalities.items()}
    assert estimates == pytest.approx(expected, abs=0.4)
    assert compute_reward_correlation(learner, STEPS) > 0.99


def test_rationality_intervals_cover_the_true_values(mixed_crowd_fit):
    learner, scale, expected = mixed_crowd_fit
    intervals = scale * np.array([learner.rationality_intervals()[source] for source in expected])
    lower_bounds, upper_bounds = intervals.T
    true_values = np.array(list(expected.values()))
    # Ten 95% intervals miss three or more times with probability 0.01.
    tolerance = 1e-3  # a guesser's interval is the point 0, up to interpolation error
    is_covered = (lower_bounds - tolerance <= true_values) & (true_values <= upper_bounds + tolerance)
    assert is_covered.sum() >= 8
    assert (lower_bounds[true_values > 0] > 0).all()
    assert (upper_bounds[true_values < 0] < 0).all()


def test_weight_that_only_one_query_type_measures_has_the_sign_of_the_raters_other_answers():
    shared_steps, exclusive_steps = (
        replace(
            STEPS, observations=STEPS.observations * mask, rewards=STEPS.observations * mask @ TRUE_WEIGHTS
        )
        for mask in ([1, 1, 0], [0, 0, 1])
    )
    e_stops = ask(random_queries(exclusive_steps, 40, 4, E_STOP, seed=0), {3: make_trainers(-2)[0]})
    learner = LinearReward(get_observations).fit(sample_answers(shared_steps, [2, 2, 2, -2], 160) + e_stops)
    assert np.sign(learner.weights).tolist() == np.sign(TRUE_WEIGHTS).tolist()
    assert learner.rationalities[3, E_STOP] < 0
    assert learner.rationality_intervals()[3, COMPARISON][1] < 0


def test_rater_who_answers_every_query_type_has_one_vote_on_the_sign():
    contrary_answers = ask(random_queries(STEPS, 120, 2, QUERY_TYPES, seed=1), {2: make_trainers(-2)[0]})
    learner = LinearReward(get_observations).fit(sample_answers(STEPS, [2, 2], 120) + contrary_answers)
    assert compute_reward_correlation(learner, STEPS) > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "make_learner", [LinearReward, partial(NetworkReward, updates=30)], ids=["linear", "network"]
)
def test_demonstrations_identify_the_reward_and_the_contrary_rater(grid_task, make_learner, seed):
    queries = [Demonstration(grid_task, index % 9) for index in range(72)]
    learner = make_learner(encode_reward_cells, seed=seed).fit(
        ask(queries, make_trainers(1, 1, 1, -1, seed=seed))
    )
    assert compute_reward_correlation(learner, grid_task.steps) > 0.85
    assert np.sign(list(learner.rationalities.values())).tolist() == [1, 1, 1, -1]


def test_network_keeps_a_guesser_near_zero_although_it_can_memorize_the_answers():
    learner = NetworkReward(get_observations, updates=100, seed=0)
    learner.fit(sample_answers(WIDE_STEPS, [2, 2, 0, -2], 500))
    honest, _, guesser, contrary = learner.fit().rationalities.values()
    assert abs(guesser) < 0.3 * honest
    assert contrary < -0.3 * honest
    assert compute_reward_correlation(learner, WIDE_STEPS) > 0.7


@pytest.mark.parametrize(
    "make_learner", [LinearReward, partial(NetworkReward, updates=50, seed=0)], ids=["linear", "network"]
)
def test_reference_rater_overrides_a_contrary_majority(make_learner):
    answers = sample_answers(STEPS, [2, -2, -2], 150)
    assert compute_reward_correlation(make_learner(get_observations, reference=0).fit(answers), STEPS) > 0.8
    assert compute_reward_correlation(make_learner(get_observations).fit(answers), STEPS) < -0.8


@pytest.mark.parametrize("learner_class", [LinearReward, NetworkReward])
def test_position_bias_is_estimated_and_corrected(learner_class):
    rng = np.random.default_rng(0)
    trainers = make_trainers(1, 1, 1)
    trainers["biased"] = lambda query: "a" if rng.random() < 0.8 else trainers[0](query)
    learner = learner_class(get_observations, seed=0).fit(
        ask(random_queries(STEPS, 400, 2, seed=0), trainers)
    )
    position_biases = {rater: bias for (rater, _), bias in learner.side_habits.items()}
    assert position_biases.pop("biased") > 1.5
    assert max(map(abs, position_biases.values())) < 0.5
    assert compute_reward_correlation(learner, STEPS) > 0.9


def sample_duplicated_answers(seed):
    """Return the answers of two honest raters and a guesser, with five more copies of the guesser's."""
    answers = sample_answers(WIDE_STEPS, [2, 2, 0], 150, seed=seed)
    return answers + [
        replace(answer, id=f"{copy_index} {index}")
        for copy_index in range(5)
        for index, answer in enumerate(answers[2::3])
    ]


def test_duplicated_answers_of_a_guesser_harm_the_reward_less_than_with_fixed_rationality():
    answers = sample_duplicated_answers(seed=0)
    estimated, fixed = (
        compute_reward_correlation(NetworkReward(get_observations, setting, seed=0).fit(answers), WIDE_STEPS)
        for setting in ("estimated", "fixed")
    )
    assert estimated > max(0.75, fixed + 0.1)


def test_duplicated_answers_do_not_raise_the_rationality_of_a_guesser():
    for seed in range(4):
        learner = NetworkReward(get_observations, seed=seed).fit(sample_duplicated_answers(seed)).fit()
        honest, _, guesser = learner.rationalities.values()
        assert abs(guesser) < 0.3 * honest


def test_only_unanimous_answers_of_one_source_to_one_question_are_duplicates(grid_task):
    first, second, third = STEPS[:2], STEPS[2:4], STEPS[4:6]
    demonstration = Demonstration(grid_task, 0, rater=0, answer=([0], [1]))
    queries_and_expected = [
        (Comparison([first, second], rater=0, answer="a"), True),
        (Comparison([STEPS[2:4], STEPS[:2]], rater=0, answer="b"), False),
        (Comparison([first, second], rater=1, answer="a"), True),
        *((Comparison([first, third], rater=0, answer=answer), True) for answer in "aab"),
        (EStop(first, rater=0, answer=1), True),
        (EStop(first, rater=0, answer=1), False),
        (demonstration, True),
        (replace(demonstration, id="copy"), False),
    ]
    answers = [FeaturizedAnswer(query, None, query.rater) for query, _ in queries_and_expected]
    kept_queries = [answer.query for answer in drop_duplicate_answers(answers)]
    assert kept_queries == [query for query, is_kept in queries_and_expected if is_kept]


def test_batch_gradient_equals_the_gradient_of_each_query(grid_task):
    rng = np.random.default_rng(0)
    terminating_steps = roll_out(gym.make("CartPole-v1"), 200, seed=0)
    queries = [
        *random_queries(terminating_steps, 9, 20, QUERY_TYPES, seed=0),
        *random_queries(terminating_steps, 6, 10, QUERY_TYPES, seed=0),
        *(Demonstration(grid_task, start) for start in range(2)),
    ]
    answers = [
        FeaturizedAnswer(query, np.zeros((len(query.live), 1)), query.rater)
        for query in ask(queries, make_trainers(1, 1))
    ]
    rationalities = np.array([0.5, -2.0])
    estimates = RaterEstimates.from_prior(2, 1, rationalities)._replace(
        sample_weights=np.array([0.3, 1.0]), response_biases=np.array([[0.7], [-0.2]])
    )
    batch = rng.permutation(len(answers))
    rewards = [rng.normal(0, 0.2, len(answers[index].features)) for index in batch]

    expected = []
    for index, values in zip(batch, rewards, strict=True):
        query, _, source = answers[index]
        bias = estimates.response_biases[source] * build_position_indicator(query)
        gradient = query.compute_gradient(values * query.live, rationalities[source], bias)
        expected.append(estimates.sample_weights[source] * gradient * query.live)
    actual = BatchLikelihood(answers, estimates).compute_gradient(batch, np.concatenate(rewards))
    assert not all(answer.query.live.all() for answer in answers)
    np.testing.assert_allclose(actual, np.concatenate(expected), atol=1e-12)


def test_separable_answers_give_a_reward_that_is_invariant_to_the_scale_of_the_features():
    answers = sample_answers(STEPS, [math.inf, math.inf], 30, length=3)
    unscaled = LinearReward(get_observations).fit(answers)
    scaled = LinearReward(lambda observations, *_: 1e4 * observations).fit(answers)
    assert compute_reward_correlation(unscaled, STEPS) > 0.9
    np.testing.assert_allclose(unscaled.rewards(STEPS), scaled.rewards(STEPS), rtol=1e-3, atol=1e-6)


def test_fit_does_not_read_true_rewards():
    answers = sample_answers(STEPS, [1, 1], 30, 3, E_STOP)
    redacted = [replace(answer, trajectory=replace(answer.trajectory, rewards=None)) for answer in answers]
    expected = LinearReward(get_observations).fit(answers).weights
    np.testing.assert_array_equal(LinearReward(get_observations).fit(redacted).weights, expected)


@pytest.mark.parametrize(("query_type", "expected", "tolerance"), [(COMPARISON, 0, 0.1), (E_STOP, 0.5, 0.15)])
def test_median_reward_is_zero_unless_e_stops_identify_the_offset(query_type, expected, tolerance):
    steps = replace(STEPS, rewards=STEPS.rewards + 0.5)
    learner = LinearReward(lambda observations, *_: np.c_[observations, np.ones(len(observations))])
    learner.fit(sample_answers(steps, [1], 400, 6, query_type))
    assert np.median(learner.rewards(steps)) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("learner_class", [LinearReward, NetworkReward])
@pytest.mark.parametrize("sign", [1, -1])
def test_constant_reward_is_learned_from_terminations(learner_class, sign):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: sign * reward)
    steps = roll_out(env, 1000, seed=0)
    learner = learner_class(get_observations, seed=0).fit(sample_answers(steps, [math.inf], 100, length=25))
    assert np.mean(sign * learner(*steps.reward_inputs) > 0) > 0.97


def test_choose_selects_the_uncertain_query_the_reliable_rater_and_the_cheap_type():
    # The third feature never varies in these steps, so its weight stays uncertain.
    masked = replace(
        STEPS, observations=STEPS.observations * [1, 1, 0], rewards=STEPS.observations @ [1, -1, 0]
    )
    learner = LinearReward(get_observations, seed=0).fit(sample_answers(masked, [0, 1, 0.1], 300))
    certain_query = Comparison([masked[:2], masked[2:4]])
    uncertain_query = Comparison([STEPS[:2], STEPS[2:4]])
    (selected,) = learner.choose([certain_query, uncertain_query], range(3))
    assert (selected.segments, selected.rater) == (uncertain_query.segments, 1)
    for expensive_type, cheap_type in [(COMPARISON, E_STOP), (E_STOP, COMPARISON)]:
        (selected,) = learner.choose([uncertain_query, EStop(STEPS[:4])], [1], costs={expensive_type: 1e4})
        assert selected.query_type == cheap_type


def test_choose_gives_every_rater_a_minimum_number_of_queries():
    trainers = make_trainers(1, 1, 0, 0, -5)
    learner = LinearReward(get_observations, seed=0).fit(ask(random_queries(STEPS, 40, 2, seed=0), trainers))
    selected = learner.choose(random_queries(STEPS, 320, 2, seed=1), trainers, 160)
    assert np.bincount([query.rater for query in selected]).min() >= 20
    assert compute_reward_correlation(learner.fit(ask(selected, trainers)), STEPS) > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rationality": "learned"}, "not 'learned'"),
        ({"rationality": [1, 2]}, "a mapping"),
        ({"rationality": {1: 1.0}}, "no value for the comparisons of rater 0"),
        ({"reference": "ann"}, "'ann' has given no answer"),
        ({"features": lambda observations, *_: observations + np.nan}, "must be finite"),
        ({"features": lambda observations, *_: observations[0]}, "not the shape"),
        ({"features": event_features}, "no events"),
    ],
)
def test_invalid_settings_are_rejected(arguments, message):
    answers = sample_answers(STEPS, [1], 3)
    with pytest.raises(ValueError, match=message):
        LinearReward(**{"features": get_observations} | arguments).fit(answers)


def test_fit_rejects_an_empty_list():
    with pytest.raises(ValueError, match="nothing to fit"):
        LinearReward(get_observations).fit([])


def test_choose_rejects_a_count_above_the_number_of_candidates():
    with pytest.raises(ValueError, match="cannot choose 4 of 3"):
        LinearReward(get_observations).choose(sample_answers(STEPS, [1], 3), [0], 4)


def test_ask_rejects_a_query_for_an_unknown_rater():
    with pytest.raises(ValueError, match="a query is for 0"):
        ask(sample_answers(STEPS, [1], 3), {"ann": None})


def test_saved_answers_give_the_same_weights(grid_env, grid_task, tmp_path):
    queries = random_queries(roll_out(grid_env, 200, seed=0), 9, 4, QUERY_TYPES, seed=0)
    demonstrations = [Demonstration(grid_task, start) for start in np.arange(4)]
    learner = LinearReward(encode_reward_cells).fit(ask(queries + demonstrations, make_trainers(1, 1)))
    save_queries(tmp_path / "answers.npz", learner.answers)
    loaded = load_queries(tmp_path / "answers.npz")
    np.testing.assert_array_equal(LinearReward(encode_reward_cells).fit(loaded).weights, learner.weights)
    assert loaded[-1].task is loaded[-2].task


@pytest.mark.parametrize("learner_class", [LinearReward, NetworkReward])
def test_loaded_learner_gives_the_same_rewards_and_can_be_refitted(learner_class, tmp_path):
    path = tmp_path / "reward.npz"
    answers = sample_answers(STEPS, [2, 2, 0], 120, 3, [COMPARISON, E_STOP])
    with pytest.raises(ValueError, match="before the first fit"):
        learner_class(get_observations).save(path)
    learner = learner_class(get_observations, seed=0).fit(answers[:90]).add(answers[90:])
    learner.save(path)

    loaded = learner_class(get_observations, seed=1).load(path)
    assert loaded.rewards(STEPS) == pytest.approx(learner.rewards(STEPS))
    assert loaded.rationality_intervals() == learner.rationality_intervals()
    assert len(loaded.answers) == 120
    assert compute_reward_correlation(loaded.fit(), STEPS) > 0.8
    with pytest.raises(ValueError, match="3 features, not 2"):
        learner_class(lambda observations, *_: observations[:, :2]).load(path)
