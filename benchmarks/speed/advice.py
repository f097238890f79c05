"""Environments, trainers and agents."""

import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import gymnax
import jax
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.tables import Table, format_significant
from benchmarks.timing import Stopwatch, time_env_step, time_function
from relrat_agents import ActionAdviceAgent, Experiment
from relrat_agents.sb3 import AdviceReward
from relrat_agents.teaching.session import TeachingSession
from relrat_agents.teaching.window import FPS, TeachingWindow
from relrat_gym import PreferenceOracleWrapper, VectorPreferenceOracleWrapper
from relrat_gym.envs.utils.display import pygame
from relrat_gym.feedback.trainers import Drifting, Improving, Slipping
from relrat_gym.reports.terminal import print_table

PACMAN = "PacMan5x5-v0"
FROZEN_LAKE = "FrozenLake-v1"


def make_advised_env(**settings):
    """Return PacMan in a `PreferenceOracleWrapper` with `settings`."""
    return PreferenceOracleWrapper(gym.make(PACMAN), **settings)


def make_advised_vector_env(env_count):
    """Return `env_count` vectorized copies of PacMan with trainers."""
    return VectorPreferenceOracleWrapper(gym.make_vec(PACMAN, env_count))


def time_vector_step(envs, batch_count):
    """Return the seconds per sub-environment step of the Gymnasium `envs`, over `batch_count` batches."""
    actions = np.random.default_rng(0).integers(4, size=(batch_count, envs.num_envs))
    envs.reset(seed=0)

    def run_steps():
        for batch in actions:
            envs.step(batch)

    return time_function(run_steps, 5) / actions.size


def time_sb3_step(envs, batch_count):
    """Return the seconds per sub-environment step of the SB3 `envs`, over `batch_count` batches."""
    actions = np.random.default_rng(0).integers(4, size=(batch_count, envs.num_envs))
    envs.reset()
    return time_function(lambda: [envs.step(batch) for batch in actions]) / actions.size


def time_gymnax_step(env_count, batch_count):
    """Return the seconds per step of `env_count` FourRooms environments, over `batch_count` batches.

    The result is the faster of a jitted step in a loop and a `lax.scan`.
    """
    env, params = gymnax.make("FourRooms-misc")
    initial_key = jax.random.key(0)
    _, initial_states = jax.vmap(env.reset, (0, None))(jax.random.split(initial_key, env_count), params)
    actions = jax.random.randint(initial_key, (batch_count, env_count), 0, 4)
    batches = tuple(actions)

    @jax.jit
    def step_envs(carry, batch):
        key, states = carry
        key, subkey = jax.random.split(key)
        keys = jax.random.split(subkey, env_count)
        observations, states, *outputs, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, states, batch, params)
        return (key, states), (observations, *outputs)

    def run_loop():
        carry = (initial_key, initial_states)
        for batch in batches:
            carry, _ = step_envs(carry, batch)
        jax.block_until_ready(carry)

    run_scan = jax.jit(lambda: jax.lax.scan(step_envs, (initial_key, initial_states), actions))
    return (
        min(time_function(run_loop, 5), time_function(lambda: jax.block_until_ready(run_scan()), 5))
        / actions.size
    )


def format_row(label, step_seconds, baseline, baseline_step_seconds):
    """Return `label`, `step_seconds` and `baseline_step_seconds` per million steps, and the speed-up."""
    return [
        label,
        format_significant(1e6 * step_seconds),
        f"{baseline}, {format_significant(1e6 * baseline_step_seconds)}",
        format_significant(baseline_step_seconds / step_seconds),
    ]


def build_environments_table(step_count, batch_count, frozen_lake_seconds):
    """Return the speed of single environments over `step_count` steps, and vector ones over `batch_count`.

    `frozen_lake_seconds` is the baseline's time per step.
    """
    envs = {f"`{env_id}`": gym.make(env_id) for env_id in (PACMAN, "PacMan9x6-v0", "GridWorld-v0")}
    envs |= {
        f"PacMan with {count} trainers": make_advised_env(rationalities=[1] * count) for count in (3, 20)
    }
    envs["With 3 imperfect trainers"] = make_advised_env(
        trainers=[Drifting(10, 0, 500), Improving(5), Slipping(5)]
    )
    rows = [
        format_row(label, time_env_step(env, step_count), FROZEN_LAKE, frozen_lake_seconds)
        for label, env in envs.items()
    ]

    for env_count in (16, 4096):
        gymnax_seconds = time_gymnax_step(env_count, batch_count)
        vector_envs = {
            "bare": gym.make_vec(PACMAN, env_count),
            "with 3 trainers": make_advised_vector_env(env_count),
        }
        for label, vector_env in vector_envs.items():
            seconds = time_vector_step(vector_env, batch_count)
            rows.append(
                format_row(
                    f"{env_count:,} copies, {label}", seconds, "gymnax's bare FourRooms", gymnax_seconds
                )
            )

    total_steps = 50 * step_count
    seconds = time_function(
        lambda: ActionAdviceAgent(make_advised_vector_env(256), seed=0).learn(steps=total_steps), 2
    )
    label = f"The table agent learning on 256 copies, over {total_steps / 1e6:g} million steps"
    rows.append(format_row(label, seconds / total_steps, FROZEN_LAKE, frozen_lake_seconds))

    seconds = time_vector_step(
        gym.make_vec(PACMAN, 16, "sync", wrappers=[PreferenceOracleWrapper]), step_count // 100
    )
    baseline_seconds = time_vector_step(gym.make_vec(FROZEN_LAKE, 16, "sync"), step_count // 100)
    rows.append(
        format_row("16 sync copies, each with trainers", seconds, f"16 of {FROZEN_LAKE}", baseline_seconds)
    )

    seconds = time_sb3_step(AdviceReward(make_vec_env(make_advised_env, 16)), step_count // 100)
    baseline_seconds = time_sb3_step(make_vec_env(partial(gym.make, FROZEN_LAKE), 16), step_count // 100)
    rows.append(
        format_row("`AdviceReward` on 16 copies", seconds, f"16 of {FROZEN_LAKE} in SB3", baseline_seconds)
    )
    return Table("environments", ["A million steps of", "Seconds", "Beside", "Times as fast"], rows)


def time_learning_step(episode_count, repeats, budget=None, **settings):
    """Return the seconds per step of `agent.learn` with `episode_count` and `budget`, over `repeats` runs.

    `settings` configure the agent. An untimed run with the same seed counts the steps.
    """

    def train_agent(env):
        ActionAdviceAgent(env, seed=0, **settings).learn(episode_count, budget=budget)

    env = make_advised_env(feedback_likelihood=0 if budget else 0.2)
    recorder = gym.wrappers.RecordEpisodeStatistics(env, episode_count)
    train_agent(recorder)
    return time_function(partial(train_agent, env), repeats) / sum(recorder.length_queue)


def encode_positions(observation):
    """Return the one-hot cells of PacMan and of the ghost in `observation`."""
    pacman_cell, ghost_cell, *_ = observation
    return np.eye(50)[pacman_cell] + np.eye(50)[25 + ghost_cell]


def build_agents_table(episode_count, repeats, frozen_lake_seconds):
    """Return each agent's speed in its first `episode_count` episodes, relative to `frozen_lake_seconds`."""
    agents = {
        "Table": {},
        "Own features": {"utility": encode_positions},
        "Factored": {"utility": "factored"},
        "Drift": {"drift": True},
        "Asking": {"budget": 3 * episode_count},
        "Neural": {"utility": "neural"},
    }
    durations = [time_learning_step(episode_count, repeats, **settings) for settings in agents.values()]
    rows = [
        ["Seconds for a million steps", *(format_significant(1e6 * seconds) for seconds in durations)],
        ["Times FrozenLake's bare rate", *(f"{frozen_lake_seconds / seconds:.2f}" for seconds in durations)],
    ]
    return Table("agents", [f"`agent.learn` on one copy, first {episode_count:,} episodes", *agents], rows)


def measure_learning_rates(utility, episode_counts):
    """Return the steps per CPU second of `agent.learn` between consecutive cumulative `episode_counts`."""
    make_env = Experiment(oracle="exact").make_env
    recorder = gym.wrappers.RecordEpisodeStatistics(make_env(), episode_counts[-1])
    ActionAdviceAgent(recorder, utility=utility, seed=0).learn(
        episode_counts[-1]
    )  # the timed run repeats this
    episode_lengths = list(recorder.length_queue)
    agent = ActionAdviceAgent(make_env(), utility=utility, seed=0).learn(episode_counts[0])
    rates = []
    for start, stop in pairwise(episode_counts):
        with Stopwatch(time.process_time) as stopwatch:
            agent.learn(stop - start)
        rates.append(sum(episode_lengths[start:stop]) / stopwatch.seconds)
    return rates


def build_long_run_table(episode_counts, frozen_lake_step_count):
    """Return the rates of `agent.learn` between `episode_counts`, as multiples of FrozenLake's rate.

    That rate is measured over `frozen_lake_step_count` steps, before and after.
    """

    def measure_frozen_lake_rate():
        return 1 / time_env_step(gym.make(FROZEN_LAKE), frozen_lake_step_count, 1, time.process_time)

    rows = []
    for utility in ("table", "factored"):
        rate_before = measure_frozen_lake_rate()
        rates = measure_learning_rates(utility, episode_counts)
        frozen_lake_rate = (rate_before + measure_frozen_lake_rate()) / 2
        rows.append([utility.capitalize(), *(f"{rate / frozen_lake_rate:.2f}" for rate in rates)])
    headings = [f"Episodes {start + 1:,} to {stop:,}" for start, stop in pairwise(episode_counts)]
    return Table("long_run", ["Utility", *headings], rows)


def time_key_press(press_count):
    """Return the mean seconds from each of `press_count` key presses to the next frame, including the log."""
    keys = np.random.default_rng(0).choice([pygame.K_UP, pygame.K_DOWN, pygame.K_SPACE], press_count).tolist()
    with tempfile.TemporaryDirectory() as directory:
        env = gym.make(PACMAN, render_mode="rgb_array")
        window = TeachingWindow(
            TeachingSession(env, Path(directory, "advice.jsonl"), ["you"], utility="factored"), 1
        )
        with Stopwatch() as stopwatch:
            for key in keys:
                window.handle_key(key, 0)
                window.render_frame()
    return stopwatch.seconds / press_count


def run_benchmark(quick):
    """Yield the timings of environments and agents."""
    step_count = 1000 if quick else 100_000
    episode_count = 20 if quick else 1000
    frozen_lake_seconds = time_env_step(gym.make(FROZEN_LAKE), step_count)
    yield build_environments_table(step_count, 10 if quick else 300, frozen_lake_seconds)
    yield build_agents_table(episode_count, 1 if quick else 3, frozen_lake_seconds)
    yield (
        build_long_run_table([20, 40, 80], 1000)
        if quick
        else build_long_run_table([1000, 4000, 16_000], 30_000)
    )
    rows = [[count, f"{1000 * time_key_press(count):.0f}"] for count in (episode_count // 10, episode_count)]
    print_table(
        f"relrat teach, where a frame lasts {1000 / FPS:.0f} ms", ["Key presses", "Milliseconds each"], rows
    )
