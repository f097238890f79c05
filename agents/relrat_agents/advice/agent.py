"""The paper's agent and its extensions: greedy on utilities learned from advice, without the reward."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from math import ceil
from typing import Any, Self

import gymnasium as gym
import numpy as np

from relrat_agents.advice.action_model import ActionModel
from relrat_agents.advice.discrete import LEARNER_CLASSES, DiscreteActionModel
from relrat_agents.advice.features.base import FeatureMap
from relrat_agents.advice.features.linear import FeatureFunction
from relrat_agents.asking import Asker
from relrat_agents.common.base_agent import BaseAdviceAgent
from relrat_agents.common.env_inspection import count_trainers, describe_env, get_env_identity, get_single_env
from relrat_agents.playing import play_episode, play_vector_env
from relrat_gym._utils.saved_state import SavedState
from relrat_gym._utils.storage import StrPath, open_saved_arrays
from relrat_gym._utils.validation import parse_fixed_rationalities, validate_positive_int
from relrat_gym.envs.utils.action_checks import check_action_wrapper_order
from relrat_gym.envs.utils.spaces import count_actions, get_component_ranges, get_single_spaces, is_continuous
from relrat_gym.preferences.analysis.diagnosis import Diagnosis
from relrat_gym.preferences.inference.online.learner import OnlineLearner

_FUNCTION_UTILITY = "own"  # the saved value of `utility` where that is a function


class ActionAdviceAgent(BaseAdviceAgent):
    """Learns a policy, and each trainer's rationality β, from `info["advice"]` alone.

    Args:
        env: An environment inside `PreferenceOracleWrapper`, or any that has `n_trainers` and the same info.
            Inside `VectorPreferenceOracleWrapper`, the agent acts and observes in batches.
        rationality: "estimated", "fixed" (every β is 1), or the true β of each trainer.
        utility: "table" learns each state independently, as in the paper. "factored" shares evidence between
            states through the components of a discrete observation. "neural" supports any observation, and
            continuous actions. A function from an observation to features makes the utilities linear in
            those. The default is "table" for discrete observations and actions, and otherwise "neural".
        drift: Whether to track rationalities that change over time.
        method: "marginal" estimates β with the utilities integrated out. "paper" is the paper's SGD.
        reference: A trainer whose β is 1 by definition. By default the mean β is 1; the paper's method
            needs a reference and takes trainer 0.
        trainers: The trainers' names, if `env` gives no advice and the caller passes it to `observe`.
        seed: Seeds the tie-breaking, the network, and the environment's first reset in `learn`.

    Attributes:
        action_model: The discrete or continuous model that learns from the advice.
        trainer_names: `trainers`, or the trainers' indices as strings.
        returns: The true return of each episode of `learn`. Learning never reads it.

    Raises:
        ValueError: If an argument is invalid, or is unsupported for the spaces of `env`.
    """

    file_type = "agent"
    format_version = 6

    def __init__(
        self,
        env: Any,
        rationality: Any = "estimated",
        *,
        utility: str | FeatureFunction | None = None,
        drift: bool = False,
        method: str = "marginal",
        reference: int | None = None,
        trainers: Sequence[str] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(env, seed)
        if utility is None:
            utility = _select_default_utility(env)
        if method not in LEARNER_CLASSES:
            raise ValueError(f"method must be one of {list(LEARNER_CLASSES)}, not {method!r}")
        if method == "paper" and (drift or utility != "table"):
            raise ValueError("method='paper' is for utility='table' without drift")
        check_action_wrapper_order(env)
        names = range(count_trainers(env)) if trainers is None else trainers
        self.n_trainers = validate_positive_int(len(names), "trainers")
        self.trainer_names = [str(name) for name in names]
        if reference not in (None, *range(self.n_trainers)):
            raise ValueError(f"reference must be a rater from 0 to {self.n_trainers - 1}, not {reference!r}")
        fixed_rationalities = parse_fixed_rationalities(rationality, self.n_trainers)
        if fixed_rationalities is not None and not isinstance(rationality, str):
            rationality = fixed_rationalities.tolist()
        self.settings = {
            "rationality": rationality,
            "utility": utility if isinstance(utility, str) else _FUNCTION_UTILITY,
            "drift": bool(drift),
            "method": method,
            "trainers": None if trainers is None else self.trainer_names,
            "reference": None if reference is None else int(reference),
        }
        self.action_model = self._build_action_model(utility, fixed_rationalities)
        self._is_vectorized = isinstance(env, gym.vector.VectorEnv)

    @property
    def n_answers(self) -> int:
        """The number of answers observed, over all trainers."""
        return self.action_model.n_answers

    @property
    def rationalities(self) -> np.ndarray:
        """Each trainer's β as of the last refit, shape (n_trainers,)."""
        return self.action_model.rationalities

    @property
    def n_actions(self) -> int:
        """The number of discrete actions."""
        return self._get_discrete_model("n_actions").n_actions

    @property
    def features(self) -> FeatureMap:
        """The feature map of the discrete action model."""
        return self._get_discrete_model("features").features

    @property
    def learner(self) -> OnlineLearner:
        """The online learner of the discrete action model."""
        return self._get_discrete_model("learner").learner

    @property
    def habits(self) -> np.ndarray:
        """Each trainer's response biases in log-odds, shape (n_trainers, n_actions + 1).

        There is a column for each action, and a last one for approving the agent's action.
        """
        return self._get_discrete_model("habits").learner.rater_model.response_biases.copy()

    def rationality_intervals(self, coverage: float = 0.95) -> np.ndarray:
        """Return the bounds of each β's interval with probability `coverage`, shape (n_trainers, 2)."""
        return self.action_model.compute_rationality_intervals(coverage)

    def diagnose(self, list_departures: bool = False) -> list[Diagnosis]:
        """Return each trainer's verdict (such as reliable, guessing or contrary), departure rate and biases.

        With `list_departures`, each result also has the observations at which the trainer departs.
        """
        return self.action_model.diagnose_trainers(get_single_env(self.env), list_departures)

    def utilities(self, observation: Any) -> np.ndarray:
        """Return the utilities at `observation`: shape (n_actions,), or (n_rows, n_actions) for a batch."""
        return self._get_discrete_model("utilities").compute_utilities(observation)

    def act(self, observation: Any) -> Any:
        """Return the greedy action at `observation`, with ties broken at random.

        In a vector environment, `observation` and the result are batches.
        """
        if self._is_vectorized:
            actions, _ = self.predict(observation, deterministic=False)
            return actions
        return self.action_model.select_action(observation, self.rng)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the greedy action, with the signature of Stable-Baselines3's `predict`.

        Args:
            observation: One observation, or a batch.
            state, episode_start: Not used.
            deterministic: Whether ties go to the lowest action. Otherwise they are broken at random.

        Returns:
            The action, or one for each observation of a batch; and `state`.
        """
        return self.action_model.predict_actions(observation, None if deterministic else self.rng), state

    def observe(self, info: Mapping[str, Any]) -> None:
        """Learn from the `info` of one step of a single or vector environment."""
        try:
            advice = info["advice"]
            observation = info["advice_observation"]
            action = info["advice_action"]
        except KeyError as key:
            raise ValueError(f"info has no {key}; it must come from PreferenceOracleWrapper") from None
        self.action_model.observe_advice(advice, observation, action, info.get("_advice", True))

    def refit(self) -> None:
        """Refit to all the answers, of which there must be at least one, ahead of the schedule."""
        self.action_model.refit()

    def learn(
        self,
        episodes: int = 1000,
        callback: Callable[[Self], object] | None = None,
        budget: int | None = None,
        *,
        steps: int | None = None,
    ) -> Self:
        """Play the environment and learn from its advice.

        Args:
            episodes: The number of episodes. In a vector environment it is the total over the
                sub-environments, and episodes that are still running when it is reached are left unfinished.
            callback: Called with the agent after each episode.
            budget: The maximum number of queries, for which the agent selects the state and the trainer.
            steps: For a vector environment, instead of `episodes`: the total number of steps.

        Returns:
            The agent.
        """
        asker = None if budget is None else Asker(self, budget, episodes)
        if self._is_vectorized:
            returns = self._play_vector_env(episodes, steps)
        elif steps is not None:
            raise ValueError("steps is for vector environments; with one environment, give episodes")
        elif asker is not None:
            returns = self._play_with_queries(asker)
        else:
            returns = self._play_episodes(episodes)
        return self._record_returns(returns, callback)

    @classmethod
    def load(cls, path: StrPath, env: Any, utility: FeatureFunction | None = None) -> Self:
        """Return the agent that `save` wrote to `path`.

        Args:
            path: The saved file.
            env: The environment in which the agent is to act and learn. It must have the same spaces, maze
                layout and number of trainers.
            utility: The feature function, if the agent was trained with one. Functions are not saved.

        Raises:
            ValueError: If the file is corrupt, or `env` or `utility` does not match it.
        """
        return cls._load(path, env, partial(_read_arguments, path=path, env=env, utility=utility))

    def _build_action_model(
        self, utility: str | FeatureFunction, fixed_rationalities: np.ndarray | None
    ) -> ActionModel:
        """Return the model for the action space, with `utility`, `fixed_rationalities` and `settings`."""
        observation_space, action_space = get_single_spaces(self.env)
        if not is_continuous(action_space):
            return DiscreteActionModel(
                observation_space,
                count_actions(self.env),
                self.n_trainers,
                fixed_rationalities,
                self.rng,
                utility=utility,
                drift=self.settings["drift"],
                method=self.settings["method"],
                reference=self.settings["reference"],
            )
        if utility != "neural" or self.settings["drift"]:
            raise ValueError("continuous actions need utility='neural', without drift or the paper's method")
        from relrat_agents.advice.continuous import ContinuousActionModel  # imports torch, which is optional

        return ContinuousActionModel(
            observation_space,
            action_space,
            self.n_trainers,
            fixed_rationalities,
            self.rng,
            reference=self.settings["reference"],
        )

    def _get_discrete_model(self, member_name: str) -> DiscreteActionModel:
        """Return `action_model`, or raise a `ValueError` about `member_name` if actions are continuous."""
        if not isinstance(self.action_model, DiscreteActionModel):
            raise ValueError(
                f"agent.{member_name} needs Discrete actions; with continuous actions, "
                "a utility is −‖action − agent.act(observation)‖² / 2"
            )
        return self.action_model

    def _play_with_queries(self, asker: Asker) -> Iterator[float]:
        """Play `asker.episodes` episodes in which `asker` requests advice, and yield the return of each."""
        for episode in range(asker.episodes):
            yield play_episode(self, self.env, self._pop_env_seed(), partial(asker.ask, episode=episode))

    def _play_vector_env(self, episodes: int, steps: int | None) -> Iterator[float]:
        """Return a lazy iterator over the returns of `steps` steps or, if that is None, of `episodes`."""
        returns_by_step = play_vector_env(self, self.env, self._pop_env_seed())
        if steps is None:
            return islice(chain.from_iterable(returns_by_step), validate_positive_int(episodes, "episodes"))
        vector_step_count = ceil(validate_positive_int(steps, "steps") / self.env.num_envs)
        return chain.from_iterable(islice(returns_by_step, vector_step_count))

    @staticmethod
    def _describe_env(env: Any, settings: SavedState) -> dict[str, Any]:
        """Return the space sizes of `env`, and the number of trainers in `settings` or else in `env`."""
        return describe_env(env, settings.get_value("trainers", list[str] | None))

    def _get_header_entries(self) -> dict[str, Any]:
        """Return the environment's identity, by saved key."""
        return {"game": get_env_identity(self.env)}

    def _get_arrays(self) -> dict[str, np.ndarray]:
        """Return the action model's arrays and the episode returns, by saved key."""
        return self.action_model.get_state() | {"returns": np.array(self.returns)}

    def _set_state(self, header: SavedState, arrays: SavedState) -> None:
        """Load the action model and the episode returns from a file's `header` and `arrays`."""
        self.action_model.set_state(header, arrays)
        self.returns = arrays.get_array("returns", (None,)).tolist()


def read_trainer_names(path: StrPath) -> list[str] | None:
    """Return the `trainers` argument of the agent saved at `path`. If it is None, `load` needs a wrapper."""
    file_type = ActionAdviceAgent.file_type
    with open_saved_arrays(path, file_type, ActionAdviceAgent.format_version) as (header, _):
        return header.get_section("settings").get_value("trainers", list[str] | None)


def _select_default_utility(env: Any) -> str:
    """Return "table" if the observations and the actions of `env` are discrete, and otherwise "neural"."""
    observation_space, action_space = get_single_spaces(env)
    is_tabular = get_component_ranges(observation_space) and not is_continuous(action_space)
    return "table" if is_tabular else "neural"


def _read_arguments(
    header: SavedState, path: StrPath, env: Any, utility: FeatureFunction | None
) -> dict[str, Any]:
    """Return the constructor's keyword arguments from `header`. The others are the arguments of `load`."""
    _check_layout(path, header, env)
    settings = header.get_section("settings")
    saved_utility = settings.get_value("utility", str)
    if (saved_utility == _FUNCTION_UTILITY) != callable(utility):
        raise ValueError(
            f"{path} has utility={saved_utility!r}; pass load a function as utility= "
            "if, and only if, the agent was trained with one"
        )
    return {
        "rationality": settings.get_value("rationality", str | list[float]),
        "utility": utility or saved_utility,
        "drift": settings.get_value("drift", bool),
        "method": settings.get_value("method", str),
        "reference": settings.get_value("reference", int | None),
        "trainers": settings.get_value("trainers", list[str] | None),
    }


def _check_layout(path: StrPath, header: SavedState, env: Any) -> None:
    """Raise `ValueError` if `header`, read from `path`, records a maze layout other than that of `env`."""
    saved_layout = header.get_section("game").get("layout") if header.get("game") else None
    env_layout = (get_env_identity(env) or {}).get("layout")
    if saved_layout not in (None, env_layout):
        raise ValueError(f"{path} was trained on another maze, so it needs this layout:\n{saved_layout}")
