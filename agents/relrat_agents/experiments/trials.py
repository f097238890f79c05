"""Running one trial: from an experiment, an arm and a trial index to a learning curve."""

import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.experiments.compiled_runner import LearningCurve, TabularTask, run_compiled_episodes
from relrat_agents.experiments.experiment import PAPER_ARMS, ArmSpec, Experiment
from relrat_agents.playing import play_episode
from relrat_gym.envs.model import TabularModel, exact_model, expected_return
from relrat_gym.envs.utils.spaces import is_continuous
from relrat_gym.envs.utils.wrapper_stack import iter_wrapper_stack
from relrat_gym.feedback.oracles.function import StatefulOracle
from relrat_gym.feedback.wrappers.single_env import PreferenceOracleWrapper
from relrat_gym.preferences.model.advice_codes import NO_ADVICE

COMPILED_ARMS = (*PAPER_ARMS, "factored")  # those that need no Python code between two refits
MAX_COMPILED_TERMS = 4_000_000  # states × terms, all of which the compiled runner stores in advance
ORACLE_EPISODE_COUNT = 20  # for the estimate of the optimal return where there is no exact model
# These leave the dynamics and the rewards as the exact model has them.
_TRANSPARENT_WRAPPERS = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class _CurveRecorder(gym.Wrapper):
    """Records the learning curve of any agent that steps `env`, whatever its training loop.

    Attributes:
        agent: Its `rationalities`, if it has any, are recorded at the end of each episode.
    """

    def __init__(self, env: PreferenceOracleWrapper) -> None:
        super().__init__(env)
        self.n_trainers = env.n_trainers
        self.agent: Any = None
        self._returns: list[float] = []
        self._rationality_history: list[np.ndarray] = []
        self._episode_return = 0.0
        self._step_count = 0
        self._answer_count = 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Discard the return of any unfinished episode, and reset `env` with `seed` and `options`."""
        self._episode_return = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        """Step `env` with `action`, and record the true reward, the answers and the end of an episode."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._episode_return += info["true_reward"]
        self._step_count += 1
        self._answer_count += self._count_answers(info["advice"])
        if terminated or truncated:
            self._returns.append(self._episode_return)
            self._episode_return = 0.0  # an inner `Autoreset` starts the next episode without `reset`
            rationalities = getattr(self.agent, "rationalities", np.nan)
            self._rationality_history.append(np.full(self.n_trainers, rationalities))
        return observation, reward, terminated, truncated, info

    def get_curve(self) -> LearningCurve:
        """Return the record of the episodes so far."""
        rationalities = np.array(self._rationality_history, np.float32)
        return LearningCurve(np.array(self._returns), rationalities, self._step_count, self._answer_count)

    def _count_answers(self, advice: np.ndarray) -> int:
        """Return the number of trainers who answered in one step's discrete or continuous `advice`."""
        if advice.dtype == float:
            return int(np.isfinite(advice).reshape(self.n_trainers, -1)[:, 0].sum())
        return self.n_trainers - advice.tolist().count(NO_ADVICE)


class _OracleAgent:
    """Takes the action that the oracle of `env` rates best."""

    def __init__(self, env: PreferenceOracleWrapper) -> None:
        self._env = env

    def act(self, observation: Any) -> Any:
        """Return the oracle's continuous action, or its discrete action of highest utility."""
        output = self._env.oracle(observation)
        return np.asarray(output) if is_continuous(self._env.action_space) else np.argmax(output)

    def observe(self, info: Mapping[str, Any]) -> None:
        """Ignore `info`."""


def compute_optimal_return(experiment: Experiment) -> float:
    """Return the optimal expected return in `experiment`, or without an exact model the oracle's mean."""
    base_env = experiment.make_base_env()
    if model := _find_exact_model(base_env):
        return expected_return(model, base_env.get_wrapper_attr("_max_episode_steps"))
    env = experiment.make_env()
    agent = _OracleAgent(env)
    return float(np.mean([play_episode(agent, env, seed) for seed in range(ORACLE_EPISODE_COUNT)]))


def run_trial(experiment: Experiment, arm: ArmSpec, trial: int) -> LearningCurve:
    """Train a new agent of `arm` with the seed of the index `trial` in `experiment`.

    The compiled runner is used where it applies. On PacMan it plays exactly the episodes of `agent.learn`.
    """
    experiment = experiment.adapt_to_arm(arm)
    seed = experiment.derive_trial_seed(trial)
    return _try_compiled_trial(experiment, arm, seed) or _run_python_trial(experiment, arm, seed)


def _try_compiled_trial(experiment: Experiment, arm: ArmSpec, seed: int) -> LearningCurve | None:
    """Run the trial of `arm` with `seed` compiled, or return None if that cannot serve `experiment`."""
    if arm not in COMPILED_ARMS or experiment.utility == "neural" or experiment.trainers:
        return None
    task = _build_tabular_task(experiment, threading.get_ident())
    if task is None:
        return None
    agent = experiment.make_agent(task.env, arm, seed)
    agent.features.add_states(task.model.observations[:1])  # which determines the number of terms
    term_count = agent.features.utility_model.columns.rows.shape[-1]
    if task.model.n_states * term_count > MAX_COMPILED_TERMS:
        return None
    task.env.reset(seed=seed)
    return run_compiled_episodes(agent, task, experiment.episodes)


def _run_python_trial(experiment: Experiment, arm: ArmSpec, seed: int) -> LearningCurve:
    """Run the trial of `arm` with `seed` in `experiment`, through `learn` or else `act` and `observe`."""
    episodes = experiment.episodes
    env = _CurveRecorder(experiment.make_env())
    env.reset(seed=seed)
    agent = experiment.make_agent(env, arm, seed)
    env.agent = agent
    if experiment.budget:
        agent.learn(episodes, budget=experiment.budget)
    elif hasattr(agent, "learn"):
        agent.learn(episodes)
    elif hasattr(agent, "act") and hasattr(agent, "observe"):
        for _ in range(episodes):
            play_episode(agent, env)
    else:
        raise ValueError("the agent needs the methods act(observation) and observe(info), or learn(episodes)")
    curve = env.get_curve()
    if len(curve.returns) != episodes:
        raise ValueError(f"learn({episodes}) must play {episodes} episodes, and played {len(curve.returns)}")
    return curve


def _find_exact_model(env: gym.Env) -> TabularModel | None:
    """Return the exact model of `env`, or None if it has none or a wrapper may have invalidated it."""
    *wrappers, _ = iter_wrapper_stack(env)
    if not all(isinstance(wrapper, _TRANSPARENT_WRAPPERS) for wrapper in wrappers):
        return None
    try:
        return exact_model(env)
    except ValueError:
        return None


@lru_cache(maxsize=8)
def _build_tabular_task(experiment: Experiment, thread_id: int) -> TabularTask | None:
    """Return the arrays of `experiment`, or None if it has no exact model or its oracle is stateful.

    `thread_id` is only a cache key: threads, such as a Dask worker's, must not share the generators of `env`.
    """
    env = experiment.make_env()
    model = _find_exact_model(env.env)
    if model is None or isinstance(env.oracle, StatefulOracle):
        return None
    oracle_utilities = np.array([env.oracle(observation) for observation in model.observations])
    return TabularTask(env, model, oracle_utilities, env.get_wrapper_attr("_max_episode_steps"))
