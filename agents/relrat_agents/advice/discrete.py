"""The action model for a `Discrete` action space: a softmax over utilities that are linear in features."""

from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.advice.action_model import ActionModel
from relrat_agents.advice.features.base import FeatureMap
from relrat_agents.advice.features.factored import FactoredFeatures
from relrat_agents.advice.features.linear import FeatureFunction, FunctionFeatures
from relrat_agents.advice.features.table import TableFeatures
from relrat_agents.advice.migrations import migrate_agent
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.envs.utils.names import get_action_names
from relrat_gym.preferences.analysis.diagnosis import Diagnosis, diagnose_raters
from relrat_gym.preferences.analysis.intervals import compute_interval_levels, compute_rationality_intervals
from relrat_gym.preferences.inference.online.drift import DriftingLearner
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.inference.online.options import select_greedy_option, select_greedy_options
from relrat_gym.preferences.inference.online.sgd_learner import SGDLearner
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO

LEARNER_CLASSES = {"marginal": OnlineLearner, "paper": SGDLearner}  # by `method`


class DiscreteActionModel(ActionModel):
    """Trainer k advises action a in state s with probability ∝ exp(β_k · u(s, a) + response biases).

    Args:
        observation_space, n_trainers: As for `ActionModel`.
        n_actions: The number of actions.
        fixed_rationalities: Each trainer's β, shape (n_trainers,), or None to estimate them.
        rng: Initializes and trains the network of `utility="neural"`.
        utility, drift, method, reference: As for `ActionAdviceAgent`.

    Attributes:
        features: The feature map, which indexes the states.
        learner: The online learner of the coefficients and of the trainers' parameters.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        n_actions: int,
        n_trainers: int,
        fixed_rationalities: np.ndarray | None,
        rng: np.random.Generator,
        *,
        utility: str | FeatureFunction,
        drift: bool,
        method: str,
        reference: int | None,
    ) -> None:
        super().__init__(observation_space, n_trainers)
        self.n_actions = n_actions
        self.features = _make_feature_map(utility, observation_space, n_actions, rng)
        self._utility_model = self.features.utility_model
        learner_class = DriftingLearner if drift else LEARNER_CLASSES[method]
        self.learner = learner_class(
            self._utility_model, n_trainers, fixed_rationalities, reference, self.features.update_features
        )
        self._empty_advice = [NO_ADVICE] * n_trainers

    @property
    def n_answers(self) -> int:
        """The number of answers in the learner's log."""
        return len(self.learner.answers)

    @property
    def rationalities(self) -> np.ndarray:
        """Each trainer's β as of the last refit, shape (n_trainers,)."""
        return self.learner.rationalities

    def compute_rationality_intervals(self, coverage: float) -> np.ndarray:
        """Return the bounds of each β's interval with probability `coverage`, shape (n_trainers, 2)."""
        learner = self.learner
        if isinstance(learner, SGDLearner):
            raise ValueError("method='paper' gives no intervals; the default method does")
        if isinstance(learner, DriftingLearner):
            return learner.compute_quantiles(compute_interval_levels(coverage)) / learner.rationality_unit
        posterior = learner.rater_model.posterior if learner.estimates_rationalities else None
        return compute_rationality_intervals(self.rationalities, posterior, coverage, learner.reference)

    def diagnose_trainers(self, env: gym.Env, list_departures: bool) -> list[Diagnosis]:
        """Return each trainer's diagnosis. See `ActionModel` for `env` and `list_departures`."""
        diagnoses = []
        for diagnosis in diagnose_raters(self.learner, get_action_names(env)):
            rows = self.features.observations[list(diagnosis.departures)] if list_departures else ()
            diagnoses.append(diagnosis._replace(departures=tuple(map(self.flattener.unflatten, rows))))
        return diagnoses

    def compute_utilities(self, observation: Any) -> np.ndarray:
        """Return the utilities at `observation`: shape (n_actions,), or (n_rows, n_actions) for a batch."""
        columns, values, indices = self.features.get_batch_terms(self._flatten_observations(observation))
        utilities = (self._utility_model.mean.rows[columns[indices]] * values[indices]).sum(axis=2)
        if not self.flattener.is_batch(observation):
            utilities = utilities[0]
        return self.learner.rationality_unit * utilities

    def select_action(self, observation: Any, rng: np.random.Generator) -> int:
        """Return the action of highest utility at the single `observation`, with ties broken by `rng`."""
        columns, values = self.features.get_terms(observation)
        return select_greedy_option(self._utility_model.mean.rows, columns, values, rng.random())

    def observe_advice(self, advice: Any, observation: Any, action: Any, env_mask: Any) -> None:
        """Learn from `advice`, shape (n_trainers,) or (n_envs, n_trainers). See `ActionModel`."""
        advice = np.asarray(advice)
        if advice.ndim > 1:
            self._observe_batch(advice, observation, action, env_mask)
            return
        codes = advice.tolist()  # a list is faster than an array at this size
        if codes != self._empty_advice:
            self._validate_advice(len(codes), min(codes), max(codes), action, action)
            state_index = self.features.get_state_index(observation)
            self.learner.observe(state_index, action, np.asarray(advice, np.int64))

    def refit(self) -> None:
        """Refit the coefficients and the rationalities to all the answers."""
        self.learner.refit()

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays of the feature map and of the learner, by saved key."""
        return self.features.get_state() | self.learner.get_state()

    def set_state(self, header: SavedState, arrays: SavedState) -> None:
        """Migrate `arrays` from the format `header["version"]`, and load them into this new model."""
        migrate_agent(header, arrays, self.learner.get_state())
        self.features.set_state(arrays)
        self.learner.set_state(arrays)

    def _select_actions(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Return the greedy action for each flattened observation in `rows`. `rng`, if any, breaks ties."""
        terms = self.features.get_batch_terms(rows)
        tie_breakers = np.zeros(len(rows)) if rng is None else rng.random(len(rows))
        return select_greedy_options(self._utility_model.mean.rows, *terms, tie_breakers)

    def _observe_batch(self, advice: np.ndarray, observations: Any, actions: Any, env_mask: Any) -> None:
        """Learn from the rows of `advice`, shape (n_envs, n_trainers), in `env_mask` that have an answer."""
        has_advice = (advice != NO_ADVICE).any(axis=1) & env_mask
        if not has_advice.any():
            return
        advice = advice[has_advice].astype(np.int64)
        actions = np.asarray(actions, np.int64)[has_advice]
        self._validate_advice(advice.shape[1], advice.min(), advice.max(), actions.min(), actions.max())
        rows = self.flattener.flatten_batch(observations)[has_advice]
        self.learner.observe_batch(self.features.get_state_indices(rows), actions, advice)

    def _validate_advice(
        self, code_count: int, min_code: int, max_code: int, min_action: int, max_action: int
    ) -> None:
        """Raise `ValueError` unless a step has a code for each trainer, and codes and actions in range.

        Args:
            code_count: The number of advice codes for each environment.
            min_code, max_code: The extremes of `info["advice"]`.
            min_action, max_action: The extremes of `info["advice_action"]`.
        """
        if code_count != self.n_trainers or not VETO <= min_code <= max_code < self.n_actions:
            raise ValueError(
                f"advice must be {self.n_trainers} actions below {self.n_actions}, -1 or -2, "
                f"not {code_count} from {min_code} to {max_code}"
            )
        if not 0 <= min_action <= max_action < self.n_actions:
            invalid_action = min_action if min_action < 0 else max_action
            raise ValueError(f"advice_action must be an action below {self.n_actions}, not {invalid_action}")


def _make_feature_map(
    utility: str | FeatureFunction, space: gym.Space, n_actions: int, rng: np.random.Generator
) -> FeatureMap:
    """Return the feature map that `utility` selects, for observations in `space` and `n_actions` actions."""
    if callable(utility):
        return FunctionFeatures(space, n_actions, utility)
    if utility == "table":
        return TableFeatures(space, n_actions)
    if utility == "factored":
        return FactoredFeatures(space, n_actions)
    if utility == "neural":
        from relrat_agents.advice.features.neural import NeuralFeatures  # imports torch, which is optional

        return NeuralFeatures(space, n_actions, rng)
    raise ValueError(f"utility must be 'table', 'factored', 'neural' or a function, not {utility!r}")
