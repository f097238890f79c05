"""What served studies learn: the accuracy of a ranking, and the regret of a coached agent."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import polars as pl
from scipy.special import expit, softmax

from benchmarks.server._study import (
    DATABASE_PATH,
    ITEMS_PATH,
    UNLIMITED_QUESTIONS,
    create_study_directory,
    parse_item_indices,
)
from benchmarks.tables import Table, format_estimate
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents import ActionAdviceAgent
from relrat_gym import PreferenceOracleWrapper, fit
from relrat_gym.reports.style import create_plot
from relrat_gym.tables.readers.sqlite import connect_to_study
from tests.support.clients import OrganiserClient, ParticipantClient, run_server
from tests.support.conformance import OPTIMAL_RETURN
from tests.support.crowds import RATIONALITIES_BY_TASK
from tests.support.scores import compute_kendall_tau

TRAINER_RATIONALITIES = RATIONALITIES_BY_TASK["coaching"]
ENV_ID = "PacMan5x5-v0"


class StudySize(NamedTuple):
    """The size of a ranking study."""

    item_count: int
    participant_count: int
    answers_per_participant: int


def measure_taus(seed, size):
    """Return Kendall's τ for a served study of `size`, and for 1 and 2 times as many random pairs."""
    rng = np.random.default_rng(seed)
    true_utilities = rng.normal(size=size.item_count)
    rationalities = rng.lognormal(0, 1, size.participant_count) * (rng.random(size.participant_count) > 0.2)

    def sample_first_wins(raters, item_a, item_b):
        return rng.random(np.shape(item_a)) < expit(
            rationalities[raters] * (true_utilities[item_a] - true_utilities[item_b])
        )

    with create_study_directory(size.item_count) as directory:
        with run_server(ITEMS_PATH, "--questions", size.answers_per_participant, cwd=directory) as (
            _,
            url,
            secret,
        ):
            organiser = OrganiserClient(url, secret)
            for rater in range(size.participant_count):  # each joins after the previous one's refit
                participant = ParticipantClient(url)
                with closing(participant.http):
                    while participant.question:
                        participant.answer(
                            int(not sample_first_wins(rater, *parse_item_indices(participant.question)))
                        )
                organiser.wait_for_refit()
        taus = [compute_kendall_tau(fit(directory / DATABASE_PATH).utilities, true_utilities)]
    for multiple in (1, 2):
        raters = np.arange(size.participant_count).repeat(multiple * size.answers_per_participant)
        item_a = rng.integers(size.item_count, size=len(raters))
        item_b = (item_a + rng.integers(1, size.item_count, len(raters))) % size.item_count
        votes = pl.DataFrame(
            {"item_a": item_a, "item_b": item_b, "outcome": sample_first_wins(raters, item_a, item_b)}
        )
        taus.append(compute_kendall_tau(fit(votes, "fixed").utilities, true_utilities))
    return taus


def build_accuracy_table(seed_count, size):
    """Return and plot Kendall's τ of a served study of `size` and random pairs, over `seed_count` seeds."""
    taus = run_trials(measure_taus, seed_count, size).T
    served_taus, random_taus, doubled_taus = taus
    answer_count = size.participant_count * size.answers_per_participant
    rows = [["Served, with the default fit", f"{answer_count:,}", format_estimate(served_taus, 3), ""]]
    for label, count, values in [
        ("Random pairs, plain Bradley–Terry", answer_count, random_taus),
        ("The same", 2 * answer_count, doubled_taus),
    ]:
        rows.append(
            [label, f"{count:,}", format_estimate(values, 3), format_estimate(values - served_taus, 3)]
        )
    with create_plot(RESULTS_DIRECTORY / "study.png", size=(6, 2.4)) as axes:
        positions = np.arange(len(taus))
        axes.plot(taus, np.broadcast_to(positions[:, None], taus.shape), "k|", alpha=0.4)
        axes.plot(taus.mean(axis=1), positions, "o")
        axes.set_yticks(positions, [f"{label}, {count}" for label, count, *_ in rows])
        axes.set_xlabel("Kendall's τ: the mean, and each crowd's")
    return Table(
        "accuracy", ["Study", "Answers", "Kendall's τ with the truth", "Less the served study's"], rows
    )


def train_served_agent(sample_advice, episode_count):
    """Return the first `episode_count` returns of a served agent that is advised by `sample_advice`."""
    returns = []
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server("--env", ENV_ID, "--questions", UNLIMITED_QUESTIONS, cwd=directory) as (_, url, secret),
    ):
        participants = [ParticipantClient(url) for _ in TRAINER_RATIONALITIES]
        OrganiserClient(url, secret).wait_for_refit()
        while len(returns) < episode_count:
            for trainer_index, participant in [*enumerate(participants)] * 5:
                participant.answer(sample_advice(trainer_index, participant.question["observation"]))
            time.sleep(0.05)  # keeps each participant under the server's limit of 100 requests a second
            with connect_to_study(Path(directory, DATABASE_PATH)) as database:
                returns = [total for (total,) in database.execute("SELECT total FROM episodes ORDER BY id")]
    return returns[:episode_count]


def train_local_agent(sample_advice, episode_count, seed, rng):
    """Return the first `episode_count` returns of an in-process agent that is advised by `sample_advice`.

    Each trainer has a separate environment. `seed` seeds the agent, and `rng` the environments.
    """
    envs = [gym.make(ENV_ID) for _ in TRAINER_RATIONALITIES]
    agent = ActionAdviceAgent(envs[0], utility="factored", trainers=range(len(envs)), seed=seed)
    observations = [env.reset(seed=int(rng.integers(2**31)))[0] for env in envs]
    running_returns = np.zeros(len(envs))
    returns = []
    while len(returns) < episode_count:
        for trainer_index, env in enumerate(envs):
            observation = observations[trainer_index]
            action = agent.act(observation)
            advice = np.where(
                np.arange(len(envs)) == trainer_index, sample_advice(trainer_index, observation), -1
            )
            agent.observe({"advice": advice, "advice_observation": observation, "advice_action": action})
            observations[trainer_index], reward, terminated, truncated, _ = env.step(action)
            running_returns[trainer_index] += reward
            if terminated or truncated:
                returns.append(running_returns[trainer_index])
                running_returns[trainer_index] = 0
                observations[trainer_index], _ = env.reset()
    return returns[:episode_count]


def measure_coaching_regrets(seed, episode_count):
    """Return the regret in thousands over `episode_count` episodes, of the served and the local agent."""
    oracle = PreferenceOracleWrapper(gym.make(ENV_ID)).oracle
    rng = np.random.default_rng(seed)

    def sample_advice(trainer_index, observation):
        return int(rng.choice(4, p=softmax(TRAINER_RATIONALITIES[trainer_index] * oracle(observation))))

    returns = {
        "Served": train_served_agent(sample_advice, episode_count),
        "The same crowd in one process": train_local_agent(sample_advice, episode_count, seed, rng),
    }
    return {name: np.sum(OPTIMAL_RETURN - np.array(values)) / 1000 for name, values in returns.items()}


def run_benchmark(quick):
    """Yield the tables on served studies."""
    seed_count = 1 if quick else 12
    yield build_accuracy_table(seed_count, StudySize(10, 5, 10) if quick else StudySize(50, 30, 30))
    episode_count = 10 if quick else 300
    regrets = run_trials(measure_coaching_regrets, seed_count, episode_count)
    rows = [[name, format_estimate(values)] for name, values in regrets.items()]
    yield Table("coaching", ["Agent", f"Regret over {episode_count} episodes, in thousands"], rows)
