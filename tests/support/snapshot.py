"""Record every learner's output on fixed seeds, and check that a refactoring leaves it unchanged.

    python -m tests.support.snapshot record DIRECTORY [CASE ...]
    python -m tests.support.snapshot check DIRECTORY [CASE ...]
    python -m tests.support.snapshot list

Rounding depends on the processor, so record and check on one machine. The cases use only documented names.
"""

import argparse
import json
import math
import sys
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
from scipy.special import expit

from relrat_agents import ActionAdviceAgent, Experiment, compare
from relrat_agents.biases import demonstrate, infer_rewards, learn_bias, train_planner
from relrat_agents.planning import ModelBasedAgent, PlanningAdviceAgent
from relrat_agents.rewards import LinearReward, NetworkReward, RaterLoss, StepFeatures, ask
from relrat_gym import PreferenceOracleWrapper, VectorPreferenceOracleWrapper, audit, find_winner, fit
from relrat_gym.envs.biased_planning import Bias
from relrat_gym.envs.grid import random_grid
from relrat_gym.feedback.rollouts import LearnedRewardWrapper, random_queries, roll_out
from relrat_gym.feedback.trainers import Drifting, Flattering, Late, Slipping
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.preferences.calibration import calibrate
from relrat_gym.ranking.examples import simulated_crowd, universities
from tests.support.answer_types import simulate_best_worst, simulate_grades, simulate_rankings
from tests.support.crowds import RANKING_CROWDS
from tests.support.pairwise import simulate_votes

TOLERANCE = 1e-9  # relative and absolute


def summarize_fit(votes, **options):
    """Fit `votes`, and return the fit's summary, validation and next questions."""
    result = fit(votes, **options)
    return [result.to_dict(), result.validation.log_loss, result.next(3).rows()]


def simulate_prompt_votes():
    """Return soft labels with prompts, weights, a length covariate and two criteria."""
    rng = np.random.default_rng(0)
    row_count = 1500
    raters = rng.integers(8, size=row_count)
    prompts = rng.integers(60, size=row_count)
    first_items = rng.integers(6, size=row_count)
    second_items = (first_items + rng.integers(1, 6, size=row_count)) % 6
    lengths = rng.integers(10, 50, size=(2, row_count))
    utilities = rng.normal(size=6) + rng.normal(size=(60, 6))
    margins = utilities[prompts, first_items] - utilities[prompts, second_items]
    logits = np.linspace(-0.5, 2, 8)[raters] * margins + 0.02 * (lengths[0] - lengths[1])
    return pl.DataFrame(
        {
            "rater": raters,
            "prompt": prompts,
            "item_a": first_items + 10,
            "item_b": second_items + 10,
            "length_a": lengths[0],
            "length_b": lengths[1],
            "weight": rng.choice([1, 1, 2], size=row_count),
            "criterion": rng.choice(["speed", "safety"], size=row_count),
            "outcome": expit(logits + rng.logistic(size=row_count)).round(2),
        }
    )


def run_fit_options():
    votes = simulated_crowd().votes
    option_sets = [
        {},
        {"rationality": "fixed"},
        {"model": "thurstone"},
        {"scale": "elo"},
        {"trusted": ["rater 10"]},
    ]
    return [summarize_fit(votes, **options) for options in option_sets]


def run_fit_crowds():
    return {name: fit(simulate_votes(crowd, 0).votes).to_dict() for name, crowd in RANKING_CROWDS.items()}


def run_fit_prompts():
    votes = simulate_prompt_votes().drop("criterion")
    return [
        summarize_fit(votes, covariates={"length": ("length_a", "length_b")}),
        summarize_fit(votes.drop("rater", "weight")),
    ]


def run_fit_answer_types():
    rng = np.random.default_rng(0)
    utilities = rng.normal(size=12) * np.linspace(0, 2, 10)[:, None]  # shape (n_raters, n_items)
    attributes = pl.DataFrame(
        {"item": ["Barcelona", "London", "Milan", "Paris", "St. Gallen", "Stockholm"], "size": range(6)}
    )
    return [
        summarize_fit(simulate_rankings(rng, utilities, 8, 5)),
        summarize_fit(simulate_best_worst(rng, utilities, 8)),
        summarize_fit(simulate_grades(rng, utilities, 30)),
        summarize_fit(universities(), ties="cumulative", item_attributes=attributes),
    ]


def run_audit():
    result = audit(simulated_crowd().votes)
    return [result.rows.rows(), result.fit.to_dict()]


def run_winner():
    votes = simulate_prompt_votes().select("rater", "item_a", "item_b", "criterion", "outcome")
    return find_winner(votes, {"speed": 0.5, "safety": 0.5}).to_dict()


def make_advised_pacman(**settings):
    return PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), **settings)


def summarize_agent(agent):
    return [agent.returns, agent.rationalities, agent.rationality_intervals()]


def run_advice_agent(episode_count, **settings):
    env = make_advised_pacman(rationalities=[1, 10, 0.1, -1])
    return summarize_agent(ActionAdviceAgent(env, seed=0, **settings).learn(episode_count))


def run_imperfect_trainers():
    trainers = [1, Drifting(10, 0, 60), Late(Slipping(5, 0.1), 30), Flattering(1, 0.8)]
    agent = ActionAdviceAgent(make_advised_pacman(trainers=trainers), drift=True, seed=0).learn(150)
    diagnoses = [[row.verdict, row.flags, row.shared_bits, row.own_bits] for row in agent.diagnose()]
    return [summarize_agent(agent), agent.habits, diagnoses]


def run_asking_agent():
    agent = ActionAdviceAgent(make_advised_pacman(feedback_likelihood=0), seed=0)
    return summarize_agent(agent.learn(60, budget=300))


def run_vector_agent():
    envs = VectorPreferenceOracleWrapper(gym.make_vec("PacMan5x5-v0", 16))
    return summarize_agent(ActionAdviceAgent(envs, seed=0).learn(steps=8000))


def run_continuous_agent():
    env = PreferenceOracleWrapper(
        gym.make("Pendulum-v1"), rationalities=[1, 10, 0.1], oracle=lambda observation: [3 * observation[1]]
    )
    return summarize_agent(ActionAdviceAgent(env, seed=0).learn(3))


def run_comparison():
    results = compare(Experiment(rationalities=(1, 10, 0.1), episodes=100), trials=2, jobs=1)
    return {name: arm.regrets for name, arm in results.arms.items()}


def run_planning_agents():
    advised = PlanningAdviceAgent(make_advised_pacman(rationalities=[1, 10, 0.1]), seed=0).learn(10)
    model_based = ModelBasedAgent(gym.make("Pendulum-v1", max_episode_steps=20), seed=0).learn(2)
    return [advised.returns, advised.event_rewards, advised.rationalities, model_based.returns]


def make_trajectory_trainers():
    return {
        f"rater {seed}": TrajectoryTrainer(beta, seed=seed) for seed, beta in enumerate([1, 0.1, 0, -0.1])
    }


def run_reward_learner(learner_class):
    env = gym.make("Pendulum-v1")
    steps = roll_out(env, 1000, seed=0)
    trainers = make_trajectory_trainers()
    queries = random_queries(steps, 120, length=10, kinds=["comparison", "e-stop"], seed=0)
    answers = ask(queries, trainers)
    learner = learner_class(StepFeatures(env, quadratic=True), seed=0).fit(answers)
    learner.fit(ask(learner.choose(random_queries(steps, 40, seed=1), trainers, 10), trainers))
    return [learner.rationalities, learner.rewards(steps[:20]), calibrate(answers, per_rater=True)]


def run_rater_loss():
    import torch

    torch.manual_seed(0)
    raters = torch.randint(5, (1024,))
    features = torch.randn(1024, 2, 8)
    logits = torch.tensor([2, 2, 1, 0, -1])[raters] * (features[:, 0, 0] - features[:, 1, 0])
    labels = torch.bernoulli(logits.sigmoid())
    model = torch.nn.Linear(8, 1)
    loss = RaterLoss(raters)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for batch in torch.cat([torch.randperm(1024) for _ in range(2)]).split(32):
        optimizer.zero_grad()
        loss(model(features[batch, 0]), model(features[batch, 1]), raters[batch], labels[batch]).backward()
        optimizer.step()
    return [loss.rationalities, model.weight]


def run_rlhf():
    from stable_baselines3 import PPO

    from relrat_agents.rewards import learn_from_feedback

    env = gym.make("Pendulum-v1")
    learner = LinearReward(StepFeatures(env, quadratic=True), seed=0)
    agent = PPO("MlpPolicy", LearnedRewardWrapper(env, learner), n_steps=128, n_epochs=1, seed=0)
    history = learn_from_feedback(agent, make_trajectory_trainers(), steps=512, queries=20, rounds=2)
    return [[record.true_reward, record.rationalities] for record in history]


def run_bias_learners():
    grids = [random_grid(seed, size=6) for seed in range(12)]
    demonstrations = demonstrate(grids, Bias(horizon=3, rationality=2))
    result = learn_bias(demonstrations[:2], known=demonstrations[2:6])
    planner = train_planner(demonstrations, epochs=2)
    return [str(result), result.rewards, infer_rewards(planner, demonstrations[:1])]


CASES = {
    "fit_options": run_fit_options,
    "fit_crowds": run_fit_crowds,
    "fit_prompts": run_fit_prompts,
    "fit_answer_types": run_fit_answer_types,
    "audit": run_audit,
    "winner": run_winner,
    "table_agent": partial(run_advice_agent, 150),
    "fixed_agent": partial(run_advice_agent, 50, rationality="fixed"),
    "factored_agent": partial(run_advice_agent, 60, utility="factored"),
    "feature_agent": partial(run_advice_agent, 40, utility=lambda observation: [1, *observation]),
    "neural_agent": partial(run_advice_agent, 20, utility="neural"),
    "imperfect_trainers": run_imperfect_trainers,
    "asking_agent": run_asking_agent,
    "vector_agent": run_vector_agent,
    "continuous_agent": run_continuous_agent,
    "comparison": run_comparison,
    "planning_agents": run_planning_agents,
    "linear_reward": partial(run_reward_learner, LinearReward),
    "network_reward": partial(run_reward_learner, NetworkReward),
    "rater_loss": run_rater_loss,
    "rlhf": run_rlhf,
    "bias_learners": run_bias_learners,
}


def flatten_output(value, path=""):
    """Yield (path, scalar) for each leaf of nested dicts, sequences, arrays and tensors."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, child in value.items():
            yield from flatten_output(child, f"{path}/{key}")
    else:
        yield path, value


def are_equal(actual, expected):
    """Compare two leaves: floats within `TOLERANCE`, with NaN equal to NaN, and anything else exactly."""
    if isinstance(actual, float) and isinstance(expected, float):
        are_both_nan = math.isnan(actual) and math.isnan(expected)
        return are_both_nan or math.isclose(actual, expected, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return actual == expected


def check_output(case_name, actual, expected):
    """Print how the flattened outputs `actual` and `expected` differ, and return whether they are equal."""
    paths = [path for path in expected | actual if not are_equal(actual.get(path), expected.get(path))]
    print(f"{case_name}: {len(paths)} of {len(expected)} values differ", flush=True)
    for path in paths[:5]:
        print(f"  {path}: {actual.get(path)!r}, expected {expected.get(path)!r}")
    return not paths


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "check", "list"])
    parser.add_argument("directory", type=Path, nargs="?", default=Path("snapshot"))
    parser.add_argument("cases", nargs="*")
    arguments = parser.parse_args()
    if arguments.action == "list":
        print(*CASES, sep="\n")
        return
    warnings.simplefilter("ignore")
    is_unchanged = True
    for case_name in arguments.cases or CASES:
        output = dict(flatten_output(CASES[case_name]()))
        path = arguments.directory / f"{case_name}.json"
        if arguments.action == "record":
            arguments.directory.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(output, indent=0))
        else:
            is_unchanged &= check_output(case_name, output, json.loads(path.read_text()))
    sys.exit(not is_unchanged)


if __name__ == "__main__":
    main()
