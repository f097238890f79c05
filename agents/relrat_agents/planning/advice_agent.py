"""An agent that infers the reward behind its trainers' advice, and plans for it."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import gymnasium as gym
import numpy as np

from relrat_agents.common.base_agent import BaseAdviceAgent
from relrat_agents.common.env_inspection import count_trainers, describe_env
from relrat_agents.planning.config import DEFAULT_PLANNING_CONFIG
from relrat_agents.planning.dynamics import Dynamics
from relrat_agents.planning.factored_model import FactoredModel
from relrat_agents.planning.migrations import migrate_planning_agent
from relrat_agents.planning.reward_inference import UNKNOWN_ACTION, Answer, RewardFit, RewardInference
from relrat_gym._utils.saved_state import SavedState
from relrat_gym._utils.storage import StrPath
from relrat_gym._utils.validation import parse_fixed_rationalities
from relrat_gym.envs.utils.flattening import map_observations
from relrat_gym.envs.utils.names import get_event_names
from relrat_gym.envs.utils.spaces import count_actions, get_component_ranges, to_components
from relrat_gym.preferences.analysis.intervals import compute_rationality_intervals
from relrat_gym.preferences.inference.estimates import RaterEstimates, WeightPosterior
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, encode_choice

MAX_OBSERVATION_REWARDS = 1000  # without events each observation has two weights, whose posterior is dense
TIE_TOLERANCE = 1e-9  # Q-values within this relative distance of the best differ only by rounding


class PlanningAdviceAgent(BaseAdviceAgent):
    """Models advice as drawn from softmax(β · Q*) for an unknown reward, infers that, and acts on its Q*.

    Advice in one state therefore generalizes to all the others. The reward is linear in the environment's
    events, if it has `event_names`. Otherwise each observation has a reward for a step from it, and another
    for terminating in that step.

    A termination cannot be undone, while one more step brings more advice. So `act` plans with a lower
    confidence bound on the reward of terminal events. `utilities` and `predict` use the estimate itself.

    Args:
        env: An environment with discrete observations, inside `PreferenceOracleWrapper`.
        rationality: "estimated", "fixed" (every β is 1), or the true β of each trainer.
        dynamics: "given" reads the transitions and the events of the exact model. "learned" estimates them
            from the agent's own steps.
        discount: The discount factor γ that the trainers are assumed to have.
        seed: Seeds the tie-breaking, and the environment's first reset in `learn`.

    Attributes:
        dynamics: The model to plan in. Learned dynamics are None until the first step.
        dynamics_model: The estimator of learned dynamics, or None if they are given.
        reward_fit: The posterior of the reward's weights, and the trainers' estimates.
        returns: The true return of each episode of `learn`. Learning never reads it.

    Raises:
        ValueError: If an argument is invalid, or `env` is unsupported.
    """

    file_type = "planning agent"
    format_version = 4

    def __init__(
        self,
        env: gym.Env,
        rationality: Any = "estimated",
        *,
        dynamics: str = "given",
        discount: float = 0.9,
        seed: int | None = None,
    ) -> None:
        if dynamics not in ("given", "learned"):
            raise ValueError(f"dynamics must be 'given' or 'learned', not {dynamics!r}")
        if not 0 <= discount < 1:
            raise ValueError(f"discount must be at least 0 and under 1, not {discount!r}")
        super().__init__(env, seed)
        self.n_trainers = count_trainers(env)
        ranges = get_component_ranges(env.observation_space)
        if ranges is None:
            raise ValueError(f"planning from advice needs discrete observations, not {env.observation_space}")
        self._ranges = ranges
        self.discount = discount
        self.n_actions = count_actions(env)
        self.event_names = get_event_names(env)
        fixed_rationalities = parse_fixed_rationalities(rationality, self.n_trainers)
        self.reward_fit = RewardFit(
            WeightPosterior.from_prior(self._count_reward_weights(), 1.0),
            RaterEstimates.from_prior(self.n_trainers, self.n_actions + 1, fixed_rationalities),
        )
        self.dynamics: Dynamics | None = None
        self.dynamics_model: FactoredModel | None = None
        if dynamics == "learned":
            self.dynamics_model = FactoredModel(ranges, self.n_actions, len(self.event_names))
        elif env.observation_space != env.unwrapped.observation_space:
            raise ValueError(
                "dynamics='given' needs the base environment's observations; use dynamics='learned'"
            )
        else:
            self.dynamics = Dynamics.from_env(env, has_events=bool(self.event_names))
        self.settings = {
            "rationality": rationality if isinstance(rationality, str) else np.ravel(rationality).tolist(),
            "dynamics": dynamics,
            "discount": float(discount),
        }
        self._config = DEFAULT_PLANNING_CONFIG
        self._answer_counts: Counter[Answer] = Counter()
        self._answer_count = 0
        self._next_reward_refit_at = 1.0
        self._step_count = 0  # counted only for learned dynamics
        self._next_dynamics_refit_at = 1.0
        self._weight_covariance: np.ndarray | None = None  # see `_set_reward_fit`
        self._q_values: np.ndarray | None = None  # shape (n_actions, n_states)
        self._penalized_q_values: np.ndarray | None = None  # the same, with the termination penalty
        self._greedy_action_cache: dict[tuple, list[int]] = {}

    @property
    def rationalities(self) -> np.ndarray:
        """Each trainer's β as of the last refit, shape (n_trainers,)."""
        return self.reward_fit.rater_estimates.rationalities.copy()

    @property
    def habits(self) -> np.ndarray:
        """Each trainer's response biases in log-odds: a column per action, and a last one for approving."""
        return self.reward_fit.rater_estimates.response_biases.copy()

    @property
    def event_rewards(self) -> dict[str, float]:
        """The estimated reward of each event, by name, in units in which the mean β is 1."""
        return dict(zip(self.event_names, self.reward_fit.posterior.mean.tolist(), strict=False))

    def rationality_intervals(self, coverage: float = 0.95) -> np.ndarray:
        """Return the bounds of each β's interval with probability `coverage`, shape (n_trainers, 2)."""
        estimates = self.reward_fit.rater_estimates
        return compute_rationality_intervals(estimates.rationalities, estimates.posterior, coverage)

    def utilities(self, observation: Any) -> np.ndarray:
        """Return the Q-values at `observation`, shape (n_actions,), or zeros if the plan lacks that state."""
        return self._get_state_q_values(self._q_values, observation)

    def act(self, observation: Any) -> int:
        """Return the best action at `observation` under the termination penalty, with random ties."""
        key = to_components(observation)
        greedy_actions = self._greedy_action_cache.get(key)
        if greedy_actions is None:
            q_values = self._get_state_q_values(self._penalized_q_values, observation)
            threshold = q_values.max() - TIE_TOLERANCE * abs(q_values.max())
            greedy_actions = np.flatnonzero(q_values >= threshold).tolist()
            self._greedy_action_cache[key] = greedy_actions
        return greedy_actions[int(self.rng.random() * len(greedy_actions))]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the greedy action and `state`, with the arguments of `ActionAdviceAgent.predict`."""
        policy = (lambda single: self.utilities(single).argmax()) if deterministic else self.act
        return map_observations(observation, self.env.observation_space, policy), state

    def observe(self, info: Mapping[str, Any]) -> None:
        """Learn from the `info` of the last step, and plan again if the reward or the dynamics changed.

        For learned dynamics, `info` needs the keys "next_observation" and "terminated" of `play_episode`.
        """
        self._validate_info(info)
        observation = to_components(info["advice_observation"])
        self._record_advice(observation, info)
        has_new_dynamics = self._update_dynamics(observation, info)
        is_refit_due = self._answer_count >= self._next_reward_refit_at
        if self.dynamics is None or not (is_refit_due or has_new_dynamics):
            return
        features = self._compute_reward_features(self.dynamics)
        rater_estimates = self.reward_fit.rater_estimates
        if is_refit_due:
            inference = self._build_inference(self.dynamics, features)
            self._set_reward_fit(inference.refit(self.reward_fit), inference)
            self._next_reward_refit_at = self._config.reward_schedule.compute_threshold(self._answer_count)
        elif self._answer_count and info["terminated"]:
            # An unpredicted termination may reveal an event whose reward the existing answers determine.
            inference = self._build_inference(self.dynamics, features)
            self._set_reward_fit(inference.refit_weights(rater_estimates), inference)
        self._update_plan(self.dynamics, features)

    @classmethod
    def load(cls, path: StrPath, env: gym.Env) -> Self:
        """Return the agent saved at `path`, in `env`, which needs the same spaces, events and trainers."""
        return cls._load(path, env, _read_arguments)

    def _get_state_q_values(self, q_values: np.ndarray | None, observation: Any) -> np.ndarray:
        """Return the column of `q_values` for `observation`, or zeros if the plan lacks that state."""
        state = self.dynamics.state_indices.get(to_components(observation)) if self.dynamics else None
        if state is None or q_values is None:
            return np.zeros(self.n_actions)
        return q_values[:, state]

    def _count_reward_weights(self) -> int:
        """Return the number of columns of `_compute_reward_features`."""
        if self.event_names:
            return len(self.event_names) + 1
        observation_count = math.prod(len(values) for values in self._ranges)
        if observation_count > MAX_OBSERVATION_REWARDS:
            raise ValueError(
                "without `event_names`, each observation gets its own reward; the limit is "
                f"{MAX_OBSERVATION_REWARDS:,} observations and {self.env.observation_space} "
                f"has {observation_count:,}"
            )
        return 2 * observation_count + 1

    def _compute_reward_features(self, dynamics: Dynamics) -> np.ndarray:
        """Return the expected reward features of each row of `dynamics`, shape (n_rows, n_weights).

        The last feature is the probability of an unknown outcome. Its weight is fitted like the others.
        """
        if self.event_names:
            return np.column_stack([dynamics.event_probabilities, dynamics.unknown_probabilities])
        sizes = [len(values) for values in self._ranges]
        offsets = dynamics.observations - [values.start for values in self._ranges]
        observation_indices = np.tile(np.ravel_multi_index(offsets.T, sizes), self.n_actions)
        one_hot = observation_indices[:, None] == np.arange(math.prod(sizes))
        terminations = one_hot * dynamics.termination_probabilities[:, None]
        return np.column_stack([one_hot, terminations, dynamics.unknown_probabilities])

    def _validate_info(self, info: Mapping[str, Any]) -> None:
        """Raise `ValueError` if `info` lacks a key that this agent needs."""
        required_keys = ["advice", "advice_observation"]
        if self.dynamics_model:
            required_keys += ["next_observation", "terminated"]
        for key in required_keys:
            if key not in info:
                raise ValueError(f"info has no {key!r}; this agent needs {required_keys}")

    def _record_advice(self, observation: tuple, info: Mapping[str, Any]) -> None:
        """Count each trainer's answer in `info`, which is about the components `observation`."""
        for trainer, advice in enumerate(np.asarray(info["advice"]).tolist()):
            if advice != NO_ADVICE:
                taken_action = int(info.get("advice_action", UNKNOWN_ACTION))
                choice = encode_choice(advice, max(taken_action, 0), self.n_actions)
                self._answer_counts[Answer(observation, trainer, choice, taken_action)] += 1
                self._answer_count += 1

    def _update_dynamics(self, observation: tuple, info: Mapping[str, Any]) -> bool:
        """Add the step in `info` from `observation` to learned dynamics, and return whether they were refit.

        They are refit on the schedule, and whenever they gave the step a probability of 0.
        """
        if self.dynamics_model is None:
            return False
        self._step_count += 1
        events = self.env.get_wrapper_attr("last_events") if self.event_names else ()
        next_observation = to_components(info["next_observation"])
        is_unpredicted = self.dynamics_model.observe_step(
            observation, int(info["advice_action"]), next_observation, events, info["terminated"]
        )
        is_refit_due = self._step_count >= self._next_dynamics_refit_at
        if not (is_unpredicted or is_refit_due):
            return False
        self.dynamics = self.dynamics_model.fit(search_all_parents=is_refit_due)
        if is_refit_due:
            self._next_dynamics_refit_at = self._config.dynamics_schedule.compute_threshold(self._step_count)
        return True

    def _build_inference(self, dynamics: Dynamics, features: np.ndarray) -> RewardInference:
        """Return the inference problem for all answers so far, in `dynamics` with reward `features`."""
        return RewardInference(self._answer_counts, dynamics, features, self.discount, self._config.solver)

    def _set_reward_fit(self, fit: RewardFit, inference: RewardInference) -> None:
        """Store `fit`, and the covariance for the termination penalty under the answers of `inference`.

        Without events there is no penalty, because only advice near a state measures its termination reward.
        Learned dynamics have none either: it would favour unknown outcomes, which may terminate too.
        """
        self.reward_fit = fit
        if self.event_names and self.dynamics_model is None:
            self._weight_covariance = inference.compute_preposterior_covariance(fit)

    def _update_plan(self, dynamics: Dynamics, features: np.ndarray) -> None:
        """Compute the Q-values in `dynamics` for the fitted reward on `features`, with exploration bonus."""
        config = self._config
        weights = self.reward_fit.posterior.mean.copy()
        weights[-1] = config.exploration_bonus * max(np.abs(weights[:-1]).max(), config.min_reward_scale)
        rewards = features @ weights
        self._q_values = dynamics.compute_q_values(rewards, self.discount)
        self._penalized_q_values = self._q_values
        if self._weight_covariance is not None:
            errors = dynamics.compute_termination_errors(features, weights, self._weight_covariance)
            penalized_rewards = rewards - config.termination_penalty * errors
            self._penalized_q_values = dynamics.compute_q_values(penalized_rewards, self.discount)
        self._greedy_action_cache = {}

    @staticmethod
    def _describe_env(env: Any, settings: SavedState) -> list:
        """Return the sizes and the event names of `env`. They do not depend on `settings`."""
        return [describe_env(env), list(get_event_names(env))]

    def _get_header_entries(self) -> dict[str, Any]:
        """Return the returns, the answers, the refit schedule and the learned dynamics, by saved key."""
        return {
            "returns": self.returns,
            "advice": list(self._answer_counts.items()),
            "progress": [
                self._answer_count,
                self._next_reward_refit_at,
                self._step_count,
                self._next_dynamics_refit_at,
            ],
            "model": self.dynamics_model.get_state() if self.dynamics_model else None,
        }

    def _get_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of `reward_fit`, and any covariance for the termination penalty, by saved key."""
        arrays = self.reward_fit.posterior.get_state() | self.reward_fit.rater_estimates.get_state()
        if self._weight_covariance is not None:
            arrays["weight_covariance"] = self._weight_covariance
        return arrays

    def _set_state(self, header: SavedState, arrays: SavedState) -> None:
        """Migrate a file's `header` and `arrays`, load them, and recompute the plan."""
        migrate_planning_agent(header, arrays)
        self.returns = header.get_value("returns", list[float])
        self._load_answer_counts(header)
        self._answer_count, self._next_reward_refit_at, self._step_count, self._next_dynamics_refit_at = (
            header.get_value("progress", tuple[int, float, int, float])
        )
        self.reward_fit = RewardFit(
            WeightPosterior.from_state(arrays, self._count_reward_weights()),
            RaterEstimates.from_state(arrays, self.n_trainers, self.n_actions + 1),
        )
        if self.dynamics_model and self._step_count:
            self.dynamics_model.set_state(header.get_section("model"))
            self.dynamics = self.dynamics_model.fit()
        if self.dynamics and (self._answer_count or self._step_count):
            features = self._compute_reward_features(self.dynamics)
            if "weight_covariance" in arrays:
                shape = (features.shape[1], features.shape[1])
                self._weight_covariance = arrays.get_array("weight_covariance", shape, finite=True)
            elif self._answer_counts:  # formats before 4 lack the covariance, so it is recomputed
                self._set_reward_fit(self.reward_fit, self._build_inference(self.dynamics, features))
            self._update_plan(self.dynamics, features)

    def _load_answer_counts(self, header: SavedState) -> None:
        """Load the count of each `Answer` from `header`, and validate its indices."""
        for fields, count in header.get_value("advice", list[tuple[tuple[list[float], int, int, int], int]]):
            observation, trainer, choice, taken_action = fields
            is_in_range = (
                trainer in range(self.n_trainers)
                and choice in range(2 * self.n_actions)
                and taken_action in range(UNKNOWN_ACTION, self.n_actions)
            )
            header.require("advice", is_in_range, f"has a trainer or an action out of range in {fields}")
            self._answer_counts[Answer(tuple(observation), trainer, choice, taken_action)] = count


def _read_arguments(header: SavedState) -> dict[str, Any]:
    """Return the keyword arguments of `PlanningAdviceAgent` from the `header` of a saved one."""
    settings = header.get_section("settings")
    return {
        "rationality": settings.get_value("rationality", str | list[float]),
        "dynamics": settings.get_value("dynamics", str),
        "discount": settings.get_value("discount", float),
    }
