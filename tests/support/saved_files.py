"""Loaders for the files in tests/saved.

The packages import their names lazily, so a subprocess that loads one file imports only what it needs.
"""

from pathlib import Path

import gymnasium as gym

import relrat_agents
import relrat_gym
from relrat_agents import biases, planning, rewards

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


def make_small_pacman():
    """Return the PacMan environment on which the files were saved."""
    return gym.make("PacMan5x5-v0", layout="P..o\n####\n...G")


def load_advice_agent(path):
    """Return the agent at `path`, which was saved on the small PacMan environment."""
    return relrat_agents.ActionAdviceAgent.load(path, relrat_gym.PreferenceOracleWrapper(make_small_pacman()))


def load_continuous_agent(path):
    """Return the agent at `path`, which was saved on MountainCarContinuous."""
    env = relrat_gym.PreferenceOracleWrapper(gym.make("MountainCarContinuous-v0"), oracle=lambda _: [0.5])
    return relrat_agents.ActionAdviceAgent.load(path, env)


def load_planning_agent(path):
    """Return the planning agent at `path`, which was saved on the small PacMan environment."""
    return planning.PlanningAdviceAgent.load(path, relrat_gym.PreferenceOracleWrapper(make_small_pacman()))


def load_advice_log(path):
    """Return the records of the advice log at `path`, from the small PacMan environment."""
    from relrat_gym.feedback.advice_log import read_advice

    return read_advice(path, make_small_pacman())


def build_linear_network(n_features):
    """Return the network of the saved `NetworkReward`s, with `n_features` inputs."""
    import torch

    return torch.nn.Linear(n_features, 1)


LOADERS = {
    "agent": load_advice_agent,
    "factored-agent": load_advice_agent,
    "planning-agent": load_planning_agent,
    "advice": load_advice_log,
    "oracle": lambda path: relrat_gym.PreferenceOracleWrapper(make_small_pacman(), oracle=path),
    "fit": lambda path: relrat_gym.Fit.load(path),
    "crowd-fit": lambda path: relrat_gym.Fit.load(path),
    "queries": lambda path: rewards.load_queries(path),
    "planner": lambda path: biases.ValueIterationNetwork.load(path),
    "linear-reward": lambda path: rewards.LinearReward(rewards.event_features).load(path),
    "network-reward": lambda path: rewards.NetworkReward(
        rewards.event_features, network=build_linear_network
    ).load(path),
}


def load_saved_file(name, directory=SAVED_DIRECTORY):
    """Load the file `name` from `directory`. The name, such as "fit-1.npz", selects the loader."""
    file_type = name.rpartition("-")[0]
    loader = load_continuous_agent if name == "agent-4.npz" else LOADERS[file_type]
    return loader(Path(directory) / name)
