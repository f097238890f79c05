"""The state of a teaching session, independent of its window. A session resumes from its advice log."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from relrat_agents.offline import observe_record, train_on_records
from relrat_gym._utils.storage import StrPath
from relrat_gym.feedback.advice_log import AdviceLog, AdviceRecord
from relrat_gym.preferences.model.advice_codes import NO_ADVICE

MAX_REFIT_TIME_FRACTION = 0.1  # of the wall-clock time, for the extra refits that update the displayed β


class Step(NamedTuple):
    """A step that advice can be about."""

    observation: Any
    action: int
    episode: int


class TeachingSession:
    """The agent proposes `action` at `observation`, learns from any answers, and then takes a step.

    Args:
        env: The environment, inside `PreferenceOracleWrapper` if there are simulated trainers.
        log_path: The advice log. The agent is first trained on any answers in it.
        human_trainers: The names of the people who give advice.
        simulated_trainers: A name for each of the wrapper's trainers.
        seed: Seeds the agent. Episode e is reset with `seed` + e.
        settings: Keyword arguments of `ActionAdviceAgent`.

    Attributes:
        answer_counts: The number of logged answers, by trainer name.
        latest_answers: The last answer of this session, by trainer name.
        episode: The index of the current episode, which continues from the log.
        episode_return: The sum of the rewards in the current episode.
    """

    observation: Any
    action: int

    def __init__(
        self,
        env: gym.Env,
        log_path: StrPath,
        human_trainers: Sequence[str],
        simulated_trainers: Sequence[str] = (),
        seed: int = 0,
        **settings: Any,
    ) -> None:
        names = [*human_trainers, *simulated_trainers]
        if not human_trainers or not all(names) or len(set(names)) < len(names):
            raise ValueError(f"each person needs a unique, non-empty name, not {list(human_trainers)}")
        self.env = env
        self.human_trainers = list(human_trainers)
        self.simulated_trainers = list(simulated_trainers)
        self.seed = seed
        self.log = AdviceLog(log_path, env)
        self.agent = train_on_records(self.log.answers, env, names, seed=seed, **settings)
        self.answer_counts = Counter(answer.rater for answer in self.log.answers)
        self.latest_answers: dict[str, AdviceRecord] = {}
        self.episode = max((answer.episode for answer in self.log.answers), default=-1)
        self._previous_step: Step | None = None
        self._next_refit_time = 0.0
        self._start_episode()

    def submit_advice(self, trainer: str, advice: int | None = None, is_late: bool = False) -> None:
        """Log a person's answer and learn from it. After a correction, the agent selects its action again.

        Args:
            trainer: The person's name.
            advice: An action, `VETO`, or None to approve the agent's action.
            is_late: Whether the answer is about the previous step, instead of the proposed one.
        """
        step = self._previous_step if is_late and self._previous_step else self._get_current_step()
        self._record_answer(trainer, step, step.action if advice is None else advice)
        self._refit_if_due()
        if not is_late and advice is not None:
            self.action = self.agent.act(self.observation)

    def step(self) -> None:
        """Take `action`, learn from the simulated trainers' advice, and propose the next action."""
        step = self._get_current_step()
        self._previous_step = step
        next_observation, reward, terminated, truncated, info = self.env.step(self.action)
        if self.simulated_trainers:
            for trainer, advice in zip(self.simulated_trainers, info["advice"], strict=True):
                if advice != NO_ADVICE:
                    self._record_answer(trainer, step, advice)
        self.episode_return += float(reward)
        if terminated or truncated:
            self.agent.returns.append(self.episode_return)
            self._start_episode()
        else:
            self.observation = next_observation
            self.action = self.agent.act(next_observation)

    def _get_current_step(self) -> Step:
        """Return the step that the agent proposes."""
        return Step(self.observation, self.action, self.episode)

    def _start_episode(self) -> None:
        """Reset the environment for the next episode, and propose its first action."""
        self.episode += 1
        self.episode_return = 0.0
        self.observation, _ = self.env.reset(seed=self.seed + self.episode)
        self.action = self.agent.act(self.observation)

    def _record_answer(self, trainer: str, step: Step, advice: int) -> None:
        """Append the `advice` of `trainer` about `step` to the log, and pass it to the agent."""
        self.log.append(trainer, step.observation, step.action, advice, step.episode)
        record = self.log.answers[-1]
        observe_record(self.agent, record)
        self.answer_counts[trainer] += 1
        self.latest_answers[trainer] = record

    def _refit_if_due(self) -> None:
        """Refit the agent, unless that would exceed `MAX_REFIT_TIME_FRACTION` of the time."""
        start_time = time.monotonic()
        if start_time >= self._next_refit_time:
            self.agent.refit()
            duration = time.monotonic() - start_time
            self._next_refit_time = start_time + duration / MAX_REFIT_TIME_FRACTION
