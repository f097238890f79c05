"""The agent that all the participants of an advice study teach together."""

from typing import Any, Self

import gymnasium as gym

from relrat_agents.offline import observe_record, train_on_records
from relrat_gym.feedback.advice_log import AdviceRecord
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit

SPARE_SLOT_COUNT = 8  # trainer slots for the participants who join between two retrainings
MAX_INLINE_REFIT_ANSWERS = 3000  # up to this many answers, a refit takes under 0.1 s


class SharedAgent:
    """An `ActionAdviceAgent` with a bounded cost per answer, for use while a server handles requests.

    Beyond `MAX_INLINE_REFIT_ANSWERS` it applies only online updates, and `train_replacement` does the refits.

    Args:
        env: The environment that the advice is about. It is not stepped.
        answers: The advice to train on initially.
        settings: Keyword arguments of `ActionAdviceAgent`.
    """

    def __init__(self, env: gym.Env, answers: list[AdviceRecord] | None = None, **settings: Any) -> None:
        self.env = env
        self.settings = settings
        placeholder_names = [f" {slot}" for slot in range(SPARE_SLOT_COUNT)]
        self.agent = train_on_records(answers or [], env, placeholder_names, **settings)
        self._used_slot_count = self.agent.n_trainers - SPARE_SLOT_COUNT

    def act(self, observation: Any) -> int:
        """Return the greedy action at `observation`."""
        return self.agent.act(observation)

    def process_advice(self, answer: AdviceRecord) -> None:
        """Learn from `answer`. If its rater is new and no slot is free, it is left to the next retraining."""
        trainer_names = self.agent.trainer_names
        if answer.rater not in trainer_names and self._used_slot_count < len(trainer_names):
            trainer_names[self._used_slot_count] = answer.rater
            self._used_slot_count += 1
        if self.agent.n_answers > MAX_INLINE_REFIT_ANSWERS:
            self.agent.learner.suspend_refits()
        if answer.rater in trainer_names:
            observe_record(self.agent, answer)

    def train_replacement(self, answers: list[AdviceRecord]) -> Self:
        """Return a new agent with the same settings, trained on `answers`. This one is unchanged."""
        return type(self)(self.env, answers, **self.settings)

    def summarize_raters(self) -> dict[str, dict[str, Any]]:
        """Return each participant's "rationality" (with a mean of 1), "verdict" and "flags", by name."""
        if not self._used_slot_count:
            return {}
        rationalities = self.agent.rationalities[: self._used_slot_count]
        rationalities = rationalities / compute_rationality_unit(rationalities)
        rows = zip(self.agent.trainer_names, rationalities, self.agent.diagnose(), strict=False)
        return {
            name: {"rationality": rationality, "verdict": diagnosis.verdict, "flags": diagnosis.flags}
            for name, rationality, diagnosis in rows
        }
