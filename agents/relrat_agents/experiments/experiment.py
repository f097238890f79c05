"""The settings of an experiment, and the construction of its environment and agents."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.advice.agent import ActionAdviceAgent
from relrat_agents.experiments.parsing import (
    format_name,
    import_object,
    is_call_expression,
    resolve_factory,
    search_working_directory,
)
from relrat_gym._utils.validation import validate_finite_array, validate_positive_int
from relrat_gym.feedback.wrappers.settings import PAPER_RATIONALITIES
from relrat_gym.feedback.wrappers.single_env import PreferenceOracleWrapper

# An arm is one of the agents that an experiment compares: a built-in name, "module:Class(keyword=value)", or
# a callable that takes (env, seed=seed).
ArmSpec = str | Callable[..., Any]

PAPER_ARMS = ("estimated", "fixed", "ideal", "paper")
ADVICE_ARMS: dict[str, dict[str, Any]] = {  # each arm's keyword arguments of `ActionAdviceAgent`
    "estimated": {},
    "fixed": {"rationality": "fixed"},
    "ideal": {},  # gets the experiment's true rationalities
    "paper": {"method": "paper", "utility": "table"},
    "factored": {"utility": "factored"},
    "drift": {"drift": True},
    "asking": {},  # gets the experiment's budget
}
BASELINE_ARMS = {
    "vote": "relrat_agents.baselines:MajorityVote",
    "shaping": "relrat_agents.baselines:PolicyShaping",
    "tamer": "relrat_agents.baselines:Tamer",
    "coach": "relrat_agents.baselines:Coach",
}
DEFAULT_MAX_EPISODE_STEPS = 500  # for an environment without a time limit


@dataclass(frozen=True)
class Experiment:
    """An environment and its trainers. The defaults are the paper's setting.

    Args:
        env: A Gymnasium id, or a function or class that creates an environment.
        layout: The text of a PacMan maze.
        rationalities, feedback_likelihood, oracle, trainers, utility_scale, discount, suggestions: As for
            `PreferenceOracleWrapper`. `trainers`, if given, replaces `rationalities`.
        episodes: The number of episodes in each trial.
        seed: The seed from which each trial's seed is derived.
        utility: As for `ActionAdviceAgent`, in the arms that do not set it.
        budget: The maximum number of queries of the arm "asking".
        env_kwargs: Additional keyword arguments of the environment.
        wrappers: Functions or classes that wrap the environment in order, inside the trainers' wrapper.
    """

    env: str | Callable[..., gym.Env] = "PacMan5x5-v0"
    layout: str | None = None
    rationalities: tuple[float, ...] = PAPER_RATIONALITIES
    feedback_likelihood: float | tuple[float, ...] = 0.2
    oracle: Any = None
    episodes: int = 1000
    seed: int = 0
    trainers: tuple | None = None
    utility: Any = None
    budget: int | None = None
    utility_scale: float | None = None
    discount: float | None = None
    suggestions: bool = True
    env_kwargs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    wrappers: tuple = ()

    def __post_init__(self) -> None:
        """Validate the settings, and convert sequences to tuples so that an experiment is hashable."""
        for name in ("rationalities", "feedback_likelihood"):
            values = validate_finite_array(getattr(self, name), name)
            object.__setattr__(self, name, tuple(values.ravel().tolist()))
        object.__setattr__(self, "wrappers", tuple(self.wrappers))
        if self.trainers is not None:
            object.__setattr__(self, "trainers", tuple(self.trainers))
        if not isinstance(self.oracle, Hashable):
            raise ValueError("an experiment's oracle must be a name, a file, an SB3 model or a function")
        validate_positive_int(self.episodes, "episodes")
        if self.seed < 0:
            raise ValueError(f"seed must not be negative: {self.seed}")

    @property
    def n_trainers(self) -> int:
        """The number of trainers."""
        return len(self.trainers or self.rationalities)

    def adapt_to_arm(self, arm: ArmSpec) -> "Experiment":
        """Return the settings for `arm`: only "asking" has the budget, and it gets no unrequested advice."""
        if arm != "asking":
            return replace(self, budget=None)
        if self.budget is None:
            raise ValueError("the arm 'asking' needs a budget of queries")
        return replace(self, feedback_likelihood=0)

    def derive_trial_seed(self, trial: int) -> int:
        """Return the seed of the trial with index `trial`. It is the same for every arm."""
        return int(np.random.SeedSequence([self.seed, trial]).generate_state(1, np.uint64)[0])

    @search_working_directory()
    def make_base_env(self, **settings: Any) -> gym.Env:
        """Return the environment with a time limit and `wrappers`, but without trainers.

        `settings` are keyword arguments of the environment, which `env_kwargs` overrides.
        """
        settings |= self.env_kwargs
        if self.layout is not None:
            if "PacMan" not in format_name(self.env):
                raise ValueError(f"a layout is for PacMan, not for {format_name(self.env)}")
            settings["layout"] = self.layout
        env = _instantiate_env(self.env, settings)
        if not env.has_wrapper_attr("_max_episode_steps"):
            env = gym.wrappers.TimeLimit(env, DEFAULT_MAX_EPISODE_STEPS)
        for wrapper in self.wrappers:
            try:
                env = resolve_factory(wrapper)(env)
            except (TypeError, AssertionError) as error:
                raise ValueError(f"wrapper {format_name(wrapper)}: {error}") from error
        return env

    def make_env(self, **settings: Any) -> PreferenceOracleWrapper:
        """Return `make_base_env(**settings)` inside the wrapper that simulates the trainers."""
        return PreferenceOracleWrapper(
            self.make_base_env(**settings),
            None if self.trainers is not None else self.rationalities,
            self.feedback_likelihood,
            self.oracle,
            self.utility_scale,
            self.discount,
            trainers=self.trainers,
            suggestions=self.suggestions,
        )

    @search_working_directory()
    def make_agent(self, env: gym.Env, arm: ArmSpec, seed: int) -> Any:
        """Return a new agent of `arm` in `env`, with `seed`. An invalid `arm` raises `ValueError`."""
        if not (isinstance(arm, str) and arm in ADVICE_ARMS):
            return _make_custom_agent(env, arm, seed)
        settings = {"utility": self.utility} | ADVICE_ARMS[arm]
        if arm == "ideal":
            if self.trainers:
                raise ValueError(
                    "the arm 'ideal' needs one true β for each trainer, which these trainers lack"
                )
            settings["rationality"] = self.rationalities
        return ActionAdviceAgent(env, seed=seed, **settings)


def _instantiate_env(spec: str | Callable[..., gym.Env], settings: Mapping[str, Any]) -> gym.Env:
    """Return the environment of `spec`, an id, a call expression or a callable, with keyword `settings`."""
    try:
        if isinstance(spec, str) and not is_call_expression(spec):
            if ":" in spec:
                # Unlike Gymnasium, this reports a missing module as a ValueError.
                import_object(spec.partition(":")[0])
            env = gym.make(spec, **settings)
        else:
            env = resolve_factory(spec)(**settings)
    except (gym.error.Error, TypeError) as error:
        raise ValueError(f"env {format_name(spec)}: {error}") from error
    if not isinstance(env, gym.Env):
        raise ValueError(f"env {format_name(spec)} must make a Gymnasium environment, not {env!r}")
    return env


def _make_custom_agent(env: gym.Env, arm: ArmSpec, seed: int) -> Any:
    """Return `Agent(env, seed=seed)` for the baseline, import path or callable `arm`."""
    if isinstance(arm, str) and arm.partition("(")[0] not in BASELINE_ARMS and ":" not in arm:
        arm_names = ", ".join([*ADVICE_ARMS, *BASELINE_ARMS])
        raise ValueError(f"an arm must be one of {arm_names}, or your own agent's module:Class, not {arm!r}")
    factory = resolve_factory(arm, BASELINE_ARMS)
    try:
        inspect.signature(factory).bind(env, seed=seed)
    except TypeError as error:
        raise ValueError(f"the agent must be callable as Agent(env, seed=seed): {error}") from error
    return factory(env, seed=seed)
