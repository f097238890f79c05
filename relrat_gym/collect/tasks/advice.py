"""A study in which all participants advise one shared agent, each in a separate environment."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any, Protocol, Self

import gymnasium as gym
from PIL import Image

from relrat_gym.collect.store import select_counted_question_ids, select_value
from relrat_gym.collect.tasks.base import ADVICE, NewQuestion, RefitResult, Task, get_media_url
from relrat_gym.envs.utils.names import get_action_names, get_event_names
from relrat_gym.envs.utils.spaces import to_components
from relrat_gym.feedback.advice_log import AdviceRecord, compute_env_fingerprint, read_study_advice
from relrat_gym.tables.readers.sqlite import connect_to_study

MAX_ACTIVE_EPISODES = 2000  # beyond this, the least recently used is evicted; its participant starts anew


class AdvisedAgent(Protocol):
    """An agent with a fast online update, and a slower batch fit for the refit worker."""

    def act(self, observation: Any) -> int:
        """Return the action to take at `observation`."""

    def process_advice(self, answer: AdviceRecord) -> None:
        """Update the agent with `answer`."""

    def train_replacement(self, answers: list[AdviceRecord]) -> Self:
        """Return a new agent with the same settings, fitted to `answers`."""

    def summarize_raters(self) -> dict[str, dict[str, Any]]:
        """Return the "rationality", "verdict" and "flags" of each trainer, by name."""


@dataclass
class _Episode:
    """The episode that one participant is advising on.

    Attributes:
        index: The number of episodes that the study had completed when this one started.
        message: The description of the last step, shown above the next question.
        pending_options: The options of the question that the episode is waiting on, or None.
    """

    env: gym.Env
    observation: Any
    index: int
    total_reward: float = 0.0
    message: str = "A new game starts."
    pending_options: dict[str, Any] | None = None


class AdviceTask(Task):
    """Shows the agent's next action in each participant's environment, and asks for advice on it.

    Args:
        make_env: Returns a new environment with `render_mode="rgb_array"`.
        agent: The untrained agent. Each refit replaces the attribute `agent`.

    Raises:
        ValueError: If the environment's observations are not numeric.
    """

    answers_view = "advised_pairs"
    default_instructions = (
        "You coach an agent at a game. It shows its next move. Say whether that is good, or what is best."
    )

    def __init__(self, make_env: Callable[[], gym.Env], agent: AdvisedAgent) -> None:
        super().__init__()
        env = make_env()
        if env.observation_space.shape is None and not isinstance(env.observation_space, gym.spaces.Tuple):
            raise ValueError(f"an advice study needs numeric observations, not {env.observation_space}")
        self.agent = agent
        self.fixed_settings = {"kind": "coaching", "game": compute_env_fingerprint(env)}
        self._make_env = make_env
        self._action_names = get_action_names(env)
        self._episodes: dict[int, _Episode] = {}  # by participant id, least recently used first

    def initialize_study(self, database: Connection) -> None:
        """Insert the actions into `database` as items, and fit the agent to any stored advice."""
        database.executemany(
            "INSERT OR IGNORE INTO items (id, name) VALUES (?, ?)", enumerate(self._action_names, 1)
        )
        if answers := read_study_advice(database):
            self.agent = self.agent.train_replacement(list(answers.values()))

    def choose_question(self, database: Connection, participant_id: int, answer_count: int) -> NewQuestion:
        """Return a question about the agent's next action in the episode of `participant_id`."""
        episode = self._get_or_start_episode(database, participant_id)
        episode.pending_options = {
            "observation": list(to_components(episode.observation)),
            "action": int(self.agent.act(episode.observation)),
            "episode": episode.index,
        }
        return NewQuestion(ADVICE, "", episode.pending_options)

    def describe_question(self, database: Connection, question: Row) -> dict[str, Any] | None:
        """Return the image URL, actions and state of `question`, or None if no episode is waiting on it."""
        episode = self._find_waiting_episode(question)
        if episode is None:
            return None
        alt_text = getattr(episode.env.unwrapped, "render_text", str)()
        return {
            "options": [{"image": get_media_url(question, 0), "board": alt_text}],
            "actions": self._action_names,
            "prompt": episode.message,
            **(episode.pending_options or {}),
        }

    def get_media(self, database: Connection, question: Row, option_index: int) -> bytes | None:
        """Return the current frame of the episode that is waiting on `question` as PNG data, or None."""
        episode = self._find_waiting_episode(question)
        if option_index != 0 or episode is None:
            return None
        frame: Any = episode.env.render()
        buffer = io.BytesIO()
        Image.fromarray(frame).save(buffer, "png", compress_level=1)
        return buffer.getvalue()

    def count_choices(self, database: Connection, question: Row) -> int:
        """Return the number of actions."""
        return len(self._action_names)

    def close_question(self, database: Connection, question: Row) -> None:
        """Update the agent with any advice on `question`, and then take the action that it proposed."""
        self._update_agent(database, question["id"])
        episode = self._find_waiting_episode(question)
        if episode is None:
            return
        episode.pending_options = None
        action = json.loads(question["options"])["action"]
        episode.observation, reward, terminated, truncated, _ = episode.env.step(action)
        episode.total_reward += float(reward)
        episode.message = self._describe_step(episode.env, action)
        if terminated or truncated:
            self._restart_episode(database, question["person"])

    def prepare_refit(self, study_path: Path) -> Callable[[], RefitResult]:
        """Return a function that fits a new agent to the advice in `study_path`."""
        untrained_agent = self.agent.train_replacement([])
        return partial(_refit_agent, study_path, untrained_agent)

    def apply_refit(self, database: Connection, result: RefitResult) -> None:
        """Adopt the agent in `result`, and update it with the advice that arrived during the refit."""
        super().apply_refit(database, result)
        self.agent, fitted_question_ids = result.task_state
        for question_id in sorted(select_counted_question_ids(database) - fitted_question_ids):
            self._update_agent(database, question_id)

    def _update_agent(self, database: Connection, question_id: int) -> None:
        """Pass the answer to the question `question_id` in `database` to the agent, if the answer counts."""
        for answer in read_study_advice(database, question_id).values():
            self.agent.process_advice(answer)

    def _describe_step(self, env: gym.Env, action: int) -> str:
        """Return a sentence that names `action`, and the events that it has just caused in `env`."""
        names = get_event_names(env)
        events = ", ".join(compress(names, env.get_wrapper_attr("last_events"))) if names else ""
        suffix = f" ({events})" if events else ""
        return f"Last move: {self._action_names[action]}{suffix}."

    def _find_waiting_episode(self, question: Row) -> _Episode | None:
        """Return the episode that is waiting on `question`, or None if it has advanced or was discarded."""
        episode = self._episodes.get(question["person"])
        if episode is None or question["state"] != "open":
            return None
        return episode if episode.pending_options == json.loads(question["options"]) else None

    def _get_or_start_episode(self, database: Connection, participant_id: int) -> _Episode:
        """Return the episode of `participant_id`, new if there is none, and mark it as most recently used."""
        episode = self._episodes.pop(participant_id, None) or self._start_episode(database, self._make_env())
        self._episodes[participant_id] = episode
        if len(self._episodes) > MAX_ACTIVE_EPISODES:
            least_recent_id = next(iter(self._episodes))
            self._episodes.pop(least_recent_id).env.close()
        return episode

    def _start_episode(self, database: Connection, env: gym.Env) -> _Episode:
        """Reset `env` with a random seed, and return its new episode."""
        completed_count = select_value(database, "SELECT coalesce(max(id), 0) FROM episodes")
        observation, _ = env.reset(seed=self.rng.getrandbits(32))
        return _Episode(env, observation, completed_count)

    def _restart_episode(self, database: Connection, participant_id: int) -> None:
        """Record the return of the finished episode of `participant_id` in `database`, and start another."""
        finished_episode = self._episodes[participant_id]
        database.execute(
            "INSERT INTO episodes (person, total) VALUES (?, ?)",
            (participant_id, finished_episode.total_reward),
        )
        episode = self._start_episode(database, finished_episode.env)
        episode.message = f"{finished_episode.message} {episode.message}"
        self._episodes[participant_id] = episode


def _refit_agent(study_path: Path, untrained_agent: AdvisedAgent) -> RefitResult:
    """Fit a copy of `untrained_agent` to the advice in `study_path`.

    Returns:
        A result whose `task_state` is the fitted agent, and the ids of the questions that it was fitted to.
    """
    with connect_to_study(study_path, verify=False) as database:
        answer_by_question_id = read_study_advice(database)
    agent = untrained_agent.train_replacement(list(answer_by_question_id.values()))
    return RefitResult(raters=agent.summarize_raters(), task_state=(agent, set(answer_by_question_id)))
