"""The base classes of the agents: the training loop, and saving and loading."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from relrat_agents.common.seeding import make_agent_rng
from relrat_agents.playing import play_episode
from relrat_gym._utils.saved_state import SavedState
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays
from relrat_gym._utils.validation import validate_positive_int


class BaseAgent(ABC):
    """An agent that learns while it plays episodes of one environment.

    Args:
        env: The environment that `learn` steps.
        seed: Seeds `rng`, and the environment's first reset in `learn`.

    Attributes:
        rng: The agent's random number generator.
        returns: The true return of each episode of `learn`.
    """

    def __init__(self, env: Any, seed: int | None) -> None:
        self.env = env
        self.rng = make_agent_rng(seed)
        self.returns: list[float] = []
        self._env_seed = None if seed is None else int(seed)

    def learn(self, episodes: int = 1000, callback: Callable[[Self], object] | None = None) -> Self:
        """Play and learn for `episodes` episodes, call `callback(agent)` after each, and return the agent."""
        return self._record_returns(self._play_episodes(episodes), callback)

    @abstractmethod
    def _play_episode(self, seed: int | None) -> float:
        """Reset the environment with `seed`, play and learn until the episode ends, and return its return."""

    def _play_episodes(self, episodes: int) -> Iterator[float]:
        """Play `episodes` episodes, and yield the return of each when it ends."""
        for _ in range(validate_positive_int(episodes, "episodes")):
            yield self._play_episode(self._pop_env_seed())

    def _record_returns(self, returns: Iterable[float], callback: Callable[[Self], object] | None) -> Self:
        """Append each of `returns` to `self.returns`, call `callback(self)` after each, and return `self`."""
        for episode_return in returns:
            self.returns.append(episode_return)
            if callback:
                callback(self)
        return self

    def _pop_env_seed(self) -> int | None:
        """Return the seed of the environment's next reset: the constructor's `seed` once, and then None."""
        seed = self._env_seed
        self._env_seed = None
        return seed


class BaseAdviceAgent(BaseAgent):
    """An agent that learns from `info["advice"]` through `act` and `observe`, and that can be saved.

    Attributes:
        file_type: The type name in the header of a saved agent.
        format_version: The version of the format that `save` writes.
        settings: The constructor's arguments as JSON values. Its keys are part of the file format.
    """

    file_type: ClassVar[str]
    format_version: ClassVar[int]
    settings: dict[str, Any]

    @abstractmethod
    def act(self, observation: Any) -> Any:
        """Return the action to take at `observation`."""

    @abstractmethod
    def observe(self, info: Mapping[str, Any]) -> None:
        """Learn from the `info` of one step."""

    def save(self, path: StrPath) -> None:
        """Write the agent's settings and learned state to an .npz file at `path`, atomically."""
        header = {
            "settings": self.settings,
            "fits": self._describe_env(self.env, SavedState(self.settings)),
            "rng": self.rng.bit_generator.state,
            **self._get_header_entries(),
        }
        save_arrays(path, self.file_type, self.format_version, header, self._get_arrays())

    @classmethod
    def _load(cls, path: StrPath, env: Any, read_arguments: Callable[[SavedState], dict[str, Any]]) -> Self:
        """Return the agent that `save` wrote to `path`.

        Args:
            path: The saved file.
            env: The environment in which the agent is to act and learn.
            read_arguments: Maps the file's header to the constructor's keyword arguments.

        Raises:
            ValueError: If the file is corrupt, or `_describe_env` differs between `env` and the file.
        """
        with open_saved_arrays(path, cls.file_type, cls.format_version) as (header, arrays):
            description = cls._describe_env(env, header.get_section("settings"))
            if header.get_value("fits", type(description)) != description:
                raise ValueError(f"{path} was trained with {header['fits']}, but env has {description}")
            agent = cls(env, **read_arguments(header))
            agent._set_state(header, arrays)
            header.restore_rng("rng", agent.rng)
        return agent

    @staticmethod
    @abstractmethod
    def _describe_env(env: Any, settings: SavedState) -> Any:
        """Return, as a JSON value, the properties of `env` that an agent with `settings` depends on."""

    @abstractmethod
    def _get_header_entries(self) -> dict[str, Any]:
        """Return the JSON values that this class adds to a saved header, by saved key."""

    @abstractmethod
    def _get_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, by saved key."""

    @abstractmethod
    def _set_state(self, header: SavedState, arrays: SavedState) -> None:
        """Migrate a file's `header` and `arrays`, and load them into this untrained agent."""

    def _play_episode(self, seed: int | None) -> float:
        """Play an episode from a reset with `seed` through `act` and `observe`, and return its return."""
        return play_episode(self, self.env, seed)
