"""Simulated trainers who advise on actions.

A trainer is any function from a `Situation` to an action, −1 for no advice or −2 for a veto. A class with a
`trainer` field modifies that trainer's advice, and these can be nested. A number stands for the `Boltzmann`
trainer with that β.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.spaces import count_actions
from relrat_gym.feedback.oracles.base import Oracle
from relrat_gym.feedback.oracles.factory import make_oracle
from relrat_gym.feedback.oracles.function import StatefulOracle
from relrat_gym.feedback.sampling import sample_boltzmann_action, sample_improving_action
from relrat_gym.preferences.model.advice_codes import NO_ADVICE
from relrat_gym.preferences.model.likelihoods.gaussian import sample_actions


@dataclass(slots=True)
class Situation:
    """The step on which a trainer advises.

    Attributes:
        observation: The observation in which the agent acted.
        action: The agent's action.
        episode: The number of earlier episodes in this environment.
        rng: The random number generator that the trainers share.
        env: The wrapped environment.
        memory: Persistent storage for trainers. Each sub-environment of a vector has its own.
        oracle: Maps an observation to `utilities`.
        precision: The precision of continuous advice at β = 1, or 0 if actions are discrete.
    """

    observation: Any
    action: Any
    episode: int
    rng: np.random.Generator
    env: gym.Env
    memory: dict
    oracle: Callable[[Any], np.ndarray]
    precision: float = 0.0
    _utilities: np.ndarray | None = field(default=None, init=False, repr=False)

    @property
    def utilities(self) -> np.ndarray:
        """The utility of each action, or the optimal action if actions are continuous. Computed lazily."""
        if self._utilities is None:
            self._utilities = self.oracle(self.observation)
        return self._utilities

    @property
    def n_actions(self) -> int:
        """The number of discrete actions of `env`."""
        return count_actions(self.env)


Trainer = Callable[[Situation], int]


def as_trainer(trainer: Trainer | float) -> Trainer:
    """Return `trainer` if it is callable, and otherwise the `Boltzmann` trainer with that β."""
    if isinstance(trainer, type):
        raise ValueError(f"a trainer must be an instance, as in {trainer.__name__}(...), not the class")
    return trainer if callable(trainer) else Boltzmann(trainer)


@dataclass
class Boltzmann:
    """The paper's trainer, who endorses action a with probability ∝ exp(β · u(a)).

    Args:
        rationality: β.
    """

    rationality: float

    def __post_init__(self) -> None:
        """Validate `rationality`."""
        _check_number(self.rationality, "a trainer's β")

    def __call__(self, situation: Situation) -> int:
        """Return an action sampled from the Boltzmann distribution in `situation`."""
        return _sample_advice(situation, self.rationality)


@dataclass
class Perfect:
    """A trainer who always endorses an action of maximum utility."""

    def __call__(self, situation: Situation) -> int:
        """Return the optimal action in `situation`, breaking a tie in favor of the agent's action."""
        utilities = situation.utilities
        best_action = int(utilities.argmax())
        return situation.action if utilities[situation.action] == utilities[best_action] else best_action


@dataclass
class Drifting:
    """A Boltzmann trainer whose β changes linearly between two episodes.

    Args:
        start: β before the change.
        end: β after the change.
        from_episode: The episode at which the change begins.
        to_episode: The episode at which it is complete. None means a step change at `from_episode`.
    """

    start: float
    end: float
    from_episode: int
    to_episode: int | None = None

    def __post_init__(self) -> None:
        """Validate the fields."""
        _check_number(self.start, "start")
        _check_number(self.end, "end")
        _check_number(self.from_episode, "from_episode", low=0)
        if self.to_episode is not None:
            _check_number(self.to_episode, "to_episode", low=self.from_episode)

    def rationality(self, episode: int) -> float:
        """Return β in the episode with the index `episode`."""
        if episode < self.from_episode:
            return self.start
        if self.to_episode is None or episode >= self.to_episode:
            return self.end
        progress = (episode - self.from_episode) / (self.to_episode - self.from_episode)
        return self.start + (self.end - self.start) * progress

    def __call__(self, situation: Situation) -> int:
        """Return an action sampled with the β of `situation.episode`."""
        return _sample_advice(situation, self.rationality(situation.episode))


@dataclass
class Improving(Boltzmann):
    """A trainer who suggests any action that they prefer to the agent's, not necessarily the optimal one.

    Args:
        rationality: β of each pairwise comparison with the agent's action.
    """

    def __call__(self, situation: Situation) -> int:
        """Return a random action that wins against `situation.action`, or that action if none does."""
        utilities = situation.utilities
        uniforms = situation.rng.random(len(utilities))
        return sample_improving_action(utilities, float(self.rationality), situation.action, uniforms)


@dataclass
class _TrainerDecorator:
    """The base class of trainers that modify the advice of `trainer`: another trainer, or a β."""

    trainer: Any

    def __post_init__(self) -> None:
        """Convert a numeric `trainer` to a `Boltzmann` trainer."""
        self.trainer = as_trainer(self.trainer)


@dataclass
class Slipping(_TrainerDecorator):
    """A trainer who sometimes endorses a uniformly random action other than the intended one.

    Args:
        trainer: Another trainer, or a β.
        probability: The probability of this error on each answer, regardless of the utilities.
    """

    probability: float = 0.1

    def __post_init__(self) -> None:
        """Validate `trainer` and `probability`."""
        super().__post_init__()
        _check_number(self.probability, "probability", low=0, high=1)

    def __call__(self, situation: Situation) -> int:
        """Return the advice of `trainer` in `situation` or, with `probability`, another action."""
        advice = self.trainer(situation)
        if advice < 0 or situation.rng.random() >= self.probability:
            return advice
        n_actions = situation.n_actions
        return int(advice + situation.rng.integers(1, n_actions)) % n_actions


@dataclass
class Skipping(_TrainerDecorator):
    """A trainer who gives no advice where every action has a low utility.

    Args:
        trainer: Another trainer, or a β.
        threshold: The minimum utility of the optimal action at which advice is given.
    """

    threshold: float

    def __post_init__(self) -> None:
        """Validate `trainer` and `threshold`."""
        super().__post_init__()
        _check_number(self.threshold, "threshold")

    def __call__(self, situation: Situation) -> int:
        """Return `NO_ADVICE` if all utilities in `situation` are below `threshold`, else call `trainer`."""
        return NO_ADVICE if situation.utilities.max() < self.threshold else self.trainer(situation)


@dataclass
class Indifferent(_TrainerDecorator):
    """A trainer who approves the agent's action if its utility is close to that of the intended advice.

    Args:
        trainer: Another trainer, or a β.
        margin: The absolute utility difference below which the agent's action is approved.
    """

    margin: float

    def __post_init__(self) -> None:
        """Validate `trainer` and `margin`."""
        super().__post_init__()
        _check_number(self.margin, "margin", low=0)

    def __call__(self, situation: Situation) -> int:
        """Return `situation.action` if it is within `margin` of the advice of `trainer`, else that advice."""
        advice = self.trainer(situation)
        utilities = situation.utilities
        is_within_margin = advice >= 0 and abs(utilities[advice] - utilities[situation.action]) < self.margin
        return situation.action if is_within_margin else advice


@dataclass
class Flattering(_TrainerDecorator):
    """A trainer with a response bias toward approving the agent's action.

    Args:
        trainer: Another trainer, or a β.
        probability: The probability of approving regardless of the utilities.
    """

    probability: float = 0.8

    def __post_init__(self) -> None:
        """Validate `trainer` and `probability`."""
        super().__post_init__()
        _check_number(self.probability, "probability", low=0, high=1)

    def __call__(self, situation: Situation) -> int:
        """Return `situation.action` with `probability`, and otherwise the advice of `trainer`."""
        return situation.action if situation.rng.random() < self.probability else self.trainer(situation)


@dataclass
class Favouring(_TrainerDecorator):
    """A trainer with a response bias toward one action.

    Args:
        trainer: Another trainer, or a β.
        action: The favoured action.
        probability: The probability of endorsing it regardless of the utilities.
    """

    action: int
    probability: float = 1.0

    def __post_init__(self) -> None:
        """Validate `trainer`, `action` and `probability`."""
        super().__post_init__()
        _check_number(self.action, "action", low=0)
        _check_number(self.probability, "probability", low=0, high=1)

    def __call__(self, situation: Situation) -> int:
        """Return `action` with `probability`, and otherwise the advice of `trainer` in `situation`."""
        return self.action if situation.rng.random() < self.probability else self.trainer(situation)


@dataclass
class Late(_TrainerDecorator):
    """A trainer who gives no advice in the first episodes.

    Args:
        trainer: Another trainer, or a β.
        episode: The zero-based index of the first episode with advice.
    """

    episode: int

    def __post_init__(self) -> None:
        """Validate `trainer` and `episode`."""
        super().__post_init__()
        _check_number(self.episode, "episode", low=0)

    def __call__(self, situation: Situation) -> int:
        """Return `NO_ADVICE` if `situation` is before `episode`, and otherwise the advice of `trainer`."""
        return NO_ADVICE if situation.episode < self.episode else self.trainer(situation)


@dataclass
class OtherGoal(_TrainerDecorator):
    """A trainer whose utilities come from a separate oracle.

    Args:
        trainer: Another trainer, or a β.
        oracle, utility_scale, discount: As for `PreferenceOracleWrapper`. A low `discount` alone makes the
            trainer myopic.
    """

    oracle: Any = "exact"
    utility_scale: float | None = None
    discount: float | None = None

    def __call__(self, situation: Situation) -> int:
        """Return the advice of `trainer` in `situation` with its oracle replaced."""
        cache_key = id(self)
        if cache_key not in situation.memory:
            situation.memory[cache_key] = self._build_oracle(situation.env)
        return self.trainer(replace(situation, oracle=situation.memory[cache_key]))

    def _build_oracle(self, env: gym.Env) -> Oracle:
        """Return this trainer's oracle for `env`. Raise `ValueError` if it is stateful."""
        oracle = make_oracle(env, self.oracle, self.utility_scale, self.discount)
        if isinstance(oracle, StatefulOracle):
            raise ValueError(
                "OtherGoal is not called on every step, so its oracle cannot be a recurrent or maskable "
                "model; pass that model as the wrapper's oracle="
            )
        return oracle


TRAINER_CLASSES = (
    Boltzmann,
    Perfect,
    Drifting,
    Improving,
    Slipping,
    Skipping,
    Indifferent,
    Flattering,
    Favouring,
    Late,
    OtherGoal,
)


def _sample_advice(situation: Situation, rationality: float) -> Any:
    """Sample an action in `situation` at β = `rationality`: softmax if discrete, Gaussian if continuous."""
    if not situation.precision:
        return sample_boltzmann_action(situation.utilities, float(rationality), situation.rng.random())
    if rationality <= 0:
        raise ValueError(f"with continuous actions β is a precision, and must be above 0, not {rationality}")
    precisions = np.array([situation.precision * rationality])
    return sample_actions(situation.utilities[None], precisions, situation.rng)[0, 0]


def _check_number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> None:
    """Raise `ValueError` unless `value`, the argument `name`, is a finite number in [`low`, `high`]."""
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        range_text = f" from {low:g} to {high:g}" if low > -math.inf else ""
        raise ValueError(f"{name} must be a finite number{range_text}, not {value!r}")
