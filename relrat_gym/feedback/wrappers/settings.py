"""The settings of both advice wrappers. Construction and assignment share one validation."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from relrat_gym._utils.validation import validate_finite_array, validate_rationalities
from relrat_gym.envs.utils.spaces import is_continuous
from relrat_gym.feedback.oracles.base import Oracle
from relrat_gym.feedback.oracles.factory import make_oracle, resolve_utility_scale
from relrat_gym.feedback.oracles.function import StatefulOracle
from relrat_gym.feedback.trainers import Trainer, as_trainer

PAPER_RATIONALITIES = (1.0, 10.0, 0.1)


class TrainerSettings:
    """The settings as properties. An assignment applies from the next step, or raises `ValueError`.

    Args:
        template_env: The advised environment, or one that represents a sub-environment of a vector.
        rationalities, feedback_likelihood, oracle, utility_scale, discount, hide_reward, trainers,
            suggestions: As for `PreferenceOracleWrapper`.
    """

    _oracle: Oracle | None
    _oracle_source: Any
    _utility_scale: float | None
    _discount: float | None

    def __init__(
        self,
        template_env: gym.Env,
        *,
        rationalities: ArrayLike | None,
        feedback_likelihood: ArrayLike,
        oracle: Any,
        utility_scale: float | None,
        discount: float | None,
        hide_reward: bool,
        trainers: Sequence[Trainer | float] | None,
        suggestions: bool | Sequence[bool],
    ) -> None:
        self._template_env = template_env
        self._is_continuous = is_continuous(template_env.action_space)
        if trainers is None:
            rationalities = PAPER_RATIONALITIES if rationalities is None else rationalities
            self._trainer_count = len(validate_rationalities(rationalities))
            self.rationalities = rationalities
        elif rationalities is None:
            self._trainer_count = len(_validate_trainers(trainers))
            self.trainers = trainers
        else:
            raise ValueError("pass rationalities or trainers, not both; a number among the trainers is a β")
        self.feedback_likelihood = feedback_likelihood
        self.suggestions = suggestions
        self.hide_reward = hide_reward
        self._configure_oracle(oracle, utility_scale, discount)

    @property
    def n_trainers(self) -> int:
        """The number of trainers. It is read-only, since it sets the shape of `info["advice"]`."""
        return self._trainer_count

    @property
    def rationalities(self) -> np.ndarray:
        """β of each trainer; NaN if `trainers` is set. Assigning it replaces `trainers`."""
        return _make_read_only_view(self._rationalities)

    @rationalities.setter
    def rationalities(self, values: ArrayLike) -> None:
        """Validate `values`, one β per trainer, and replace any `trainers` with them."""
        rationalities = validate_rationalities(values, self._trainer_count)
        if self._is_continuous and (rationalities <= 0).any():
            raise ValueError(
                "with continuous actions β is a precision, so rationalities must be above 0, "
                f"not {values!r}. Write other trainers as functions."
            )
        self._rationalities = rationalities
        self._trainers: tuple[Trainer, ...] | None = None
        self._invalidate_caches()

    @property
    def trainers(self) -> tuple[Trainer, ...] | None:
        """The trainers, or None if `rationalities` is set. Assigning it replaces `rationalities`."""
        return self._trainers

    @trainers.setter
    def trainers(self, values: Sequence[Trainer | float]) -> None:
        """Validate `values`, one callable or β per trainer, and replace any `rationalities` with them."""
        trainers = _validate_trainers(values)
        if len(trainers) != self._trainer_count:
            raise ValueError(f"trainers must list {self._trainer_count} trainers, not {len(trainers)}")
        self._trainers = trainers
        self._rationalities = np.full(len(trainers), np.nan)
        self._invalidate_caches()

    @property
    def feedback_likelihood(self) -> np.ndarray:
        """The probability that each trainer gives advice on a step."""
        return _make_read_only_view(self._feedback_likelihood)

    @feedback_likelihood.setter
    def feedback_likelihood(self, values: ArrayLike) -> None:
        """Validate and store `values`: one probability, or one per trainer."""
        likelihoods = validate_finite_array(values, "feedback_likelihood")
        if likelihoods.shape not in ((), (1,), (self._trainer_count,)):
            raise ValueError(
                f"feedback_likelihood needs 1 or {self._trainer_count} values (one per trainer), "
                f"not {values!r}"
            )
        if not ((likelihoods >= 0) & (likelihoods <= 1)).all():
            raise ValueError(f"feedback_likelihood must be between 0 and 1, not {values!r}")
        self._feedback_likelihood = np.broadcast_to(likelihoods, self._trainer_count).copy()
        self._invalidate_caches()

    @property
    def suggestions(self) -> np.ndarray:
        """Whether each trainer may suggest an action."""
        return _make_read_only_view(self._suggestions)

    @suggestions.setter
    def suggestions(self, values: bool | Sequence[bool]) -> None:
        """Validate and store `values`: one boolean, or one per trainer."""
        if np.shape(values) not in ((), (self._trainer_count,)) or np.asarray(values).dtype != bool:
            raise ValueError(
                f"suggestions needs True or False, or {self._trainer_count} of them, not {values!r}"
            )
        if self._is_continuous and not np.all(values):
            raise ValueError(f"with continuous actions, suggestions must be True, not {values!r}")
        self._suggestions = np.full(self._trainer_count, values)

    @property
    def hide_reward(self) -> bool:
        """Whether `step` returns a reward of 0."""
        return self._hide_reward

    @hide_reward.setter
    def hide_reward(self, value: bool) -> None:
        """Validate and store the boolean `value`."""
        if np.ndim(value) or value not in (True, False):
            raise ValueError(f"hide_reward must be True or False, not {value!r}")
        self._hide_reward = bool(value)

    @property
    def oracle(self) -> Oracle:
        """The function from an observation to utilities. Assign anything that the constructor accepts."""
        if self._oracle is None:
            self._oracle = make_oracle(self._template_env, None, self._utility_scale, self._discount)
        return self._oracle

    @oracle.setter
    def oracle(self, source: Any) -> None:
        """Build the oracle from `source`, with the current `utility_scale` and `discount`."""
        self._configure_oracle(source, self._utility_scale, self._discount)

    @property
    def utility_scale(self) -> float:
        """The utility per unit of the oracle's values. Assigning None restores the oracle's default."""
        return resolve_utility_scale(self._template_env, self._oracle_source, self._utility_scale)

    @utility_scale.setter
    def utility_scale(self, value: float | None) -> None:
        """Rebuild the oracle with the scale `value`, keeping any LSTM state."""
        previous_oracle = self._oracle
        self._configure_oracle(self._oracle_source, value, self._discount)
        if isinstance(previous_oracle, StatefulOracle) and isinstance(self._oracle, StatefulOracle):
            self._oracle.lstm_state = previous_oracle.lstm_state

    @property
    def discount(self) -> float | None:
        """γ of the exact oracle, or None for the default."""
        return self._discount

    @discount.setter
    def discount(self, value: float | None) -> None:
        """Rebuild the exact oracle with the discount factor `value`."""
        self._configure_oracle(self._oracle_source, self._utility_scale, value)

    def _configure_oracle(self, source: Any, utility_scale: float | None, discount: float | None) -> None:
        """Build the oracle from `source`, `utility_scale` and `discount`, and store these if that succeeds.

        With `trainers`, the default oracle is built on first use, since they may never read utilities.
        """
        resolved_scale = resolve_utility_scale(self._template_env, source, utility_scale)
        is_deferred = source is None and discount is None and self._trainers is not None
        self._oracle = (
            None if is_deferred else make_oracle(self._template_env, source, utility_scale, discount)
        )
        self._oracle_source = source
        self._utility_scale = utility_scale
        self._discount = discount
        # The precision of continuous advice at β = 1.
        self._unit_precision = resolved_scale if self._is_continuous else 0.0
        self._invalidate_caches()

    def _invalidate_caches(self) -> None:
        """Discard any values that a subclass has cached from the settings."""


def _validate_trainers(trainers: Any) -> tuple[Trainer, ...]:
    """Return `trainers` as callables; a number becomes a Boltzmann trainer of that β."""
    if not isinstance(trainers, list | tuple | np.ndarray) or not len(trainers):
        raise ValueError(f"trainers must list one or more trainers, not {trainers!r}")
    return tuple(as_trainer(trainer) for trainer in trainers)


def _make_read_only_view(array: np.ndarray) -> np.ndarray:
    """Return a view of `array` that rejects item assignment, which would bypass validation."""
    view = array.view()
    view.flags.writeable = False
    return view
