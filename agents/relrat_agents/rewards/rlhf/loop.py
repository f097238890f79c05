"""The RLHF loop: collect rollouts, query the raters, refit the reward, and train the agent on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from relrat_agents.rewards.learners.base import RewardLearner
from relrat_agents.rewards.providers import FeedbackProvider, SimulatedProvider, Trainers
from relrat_agents.rewards.rlhf.metrics import FeedbackMetrics
from relrat_agents.rewards.rlhf.novelty import NoveltyReward
from relrat_agents.rewards.rlhf.progress import Round, TrainingPlan, TrainingProgress, schedule_queries
from relrat_agents.rewards.rlhf.replay import (
    TransitionStore,
    configure_hindsight_buffer,
    reject_reward_wrappers,
)
from relrat_gym._utils.forking import limit_torch_threads_after_fork
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.storage import StrPath
from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.feedback.rollouts import random_queries
from relrat_gym.preferences.trajectories import COMPARISON, Query, Trajectory

SELECTION_METHODS = ("information", "disagreement", "random")
CANDIDATES_PER_QUERY = 10  # the time to select a query is proportional to it
# Without pretraining, a random policy supplies the first segments. It runs for this many segment lengths in
# total, and for at least the minimum in each environment, so that the segments rarely coincide.
WARM_UP_SEGMENT_COUNT = 50
MIN_WARM_UP_SEGMENTS_PER_ENV = 4


def learn_from_feedback(
    agent: Any,
    trainers: Trainers | FeedbackProvider,
    steps: int,
    queries: int,
    *,
    rounds: int = 10,
    kinds: str | Sequence[str] = COMPARISON,
    length: int = 25,
    selection: str = "information",
    schedule: str | Sequence[float] = "constant",
    pretraining: int | None = None,
    checkpoint: StrPath | None = None,
    callback: Callable[[Round], object] | None = None,
) -> list[Round]:
    """Train `agent` on a reward that is learned online from answers about its own rollouts.

    Each round posts its share of the queries, refits the reward, and trains for its share of the steps.

    Args:
        agent: A Stable-Baselines3 agent, with its environments in `LearnedRewardWrapper(env, learner)`.
        trainers: Simulated trainers by name; or a `Study`, whose participants answer while training goes on.
        steps: The total number of environment steps.
        queries: The total number of queries.
        rounds: The number of rounds into which `steps` and `queries` are divided.
        kinds: The query type, or several.
        length: The number of steps in a segment.
        selection: "information" selects both the query and its rater by expected information gain.
            "disagreement" takes the queries whose answers are most uncertain under the posterior, and
            "random" samples them; both assign the raters in equal shares.
        schedule: Each round's share of the queries: "constant", "decay" (linear), or a number for each.
        pretraining: How many of the `steps` to spend first on a novelty reward. By default it is a tenth, if
            that fills a rollout and the reward is unfitted. With 0, a random policy gives the first segments.
        checkpoint: A file that is rewritten after each round. If it exists, the run resumes from it.
        callback: Called with each `Round`.

    Returns:
        The record of each round.

    Raises:
        ValueError: If an argument is invalid, the environments do not share one learner, or `checkpoint` is
            of another run.
    """
    if selection not in SELECTION_METHODS:
        raise ValueError(f"selection must be one of {SELECTION_METHODS}, not {selection!r}")
    learner = _get_shared_learner(agent.get_env())
    steps = validate_positive_int(steps, "steps")
    length = validate_positive_int(length, "length")
    if pretraining is None:
        rollout_steps = max(getattr(agent, "n_steps", 1), length) * agent.n_envs
        pretraining = steps // 10 if steps // 10 >= rollout_steps and not learner.sources else 0
    if not 0 <= pretraining < steps:
        raise ValueError(f"pretraining must be from 0 to below the {steps} steps, not {pretraining!r}")
    round_count = min(validate_positive_int(rounds, "rounds"), validate_positive_int(queries, "queries"))
    loop = _FeedbackLoop(
        agent=agent,
        learner=learner,
        provider=trainers if isinstance(trainers, FeedbackProvider) else SimulatedProvider(trainers),
        plan=TrainingPlan(steps, pretraining, schedule_queries(schedule, round_count, queries)),
        query_types=kinds,
        segment_length=length,
        selection_method=selection,
        checkpoint_path=checkpoint,
        round_callback=callback,
    )
    return loop.run_training()


@dataclass(kw_only=True)
class _FeedbackLoop:
    """The state of one call of `learn_from_feedback`, which describes the fields."""

    agent: Any
    learner: RewardLearner
    provider: FeedbackProvider
    plan: TrainingPlan
    query_types: str | Sequence[str]
    segment_length: int
    selection_method: str
    checkpoint_path: StrPath | None
    round_callback: Callable[[Round], object] | None

    def __post_init__(self) -> None:
        """Initialize the state that changes during the run."""
        self._envs = self.agent.get_env()
        self._progress = TrainingProgress()
        self._metrics = FeedbackMetrics(self.learner)
        self._transition_store: TransitionStore | None = None
        self._round_start_step: int | None = None  # None until the first rollout starts

    @limit_torch_threads_after_fork()
    def run_training(self) -> list[Round]:
        """Train for the remaining steps of `plan`, and return the record of each round."""
        is_resumed = self._load_checkpoint()
        self._prepare_replay_buffer()
        remaining_steps = self.plan.total_steps - (self.agent.num_timesteps if is_resumed else 0)
        if remaining_steps <= 0:
            return self._progress.history
        if self.provider.need_frames:
            self._envs.env_method("enable_frame_capture")
        try:
            self._initialize_reward(is_resumed)
            # One call, so that the schedules of the learning rate and of exploration span the whole run.
            callback = _make_rollout_callback(self._on_rollout_start)
            self.agent.learn(remaining_steps, callback, reset_num_timesteps=not is_resumed)
            self._finish_round()
            self._process_answers()
        finally:
            self._set_env_reward(use_learner=True)
        self._metrics.record_metrics(self.agent.logger)
        self.agent.logger.dump(self.agent.num_timesteps)
        self._save_checkpoint()
        return self._progress.history

    def _prepare_replay_buffer(self) -> None:
        """Validate and configure the replay buffer of an off-policy agent for relabelling."""
        buffer = getattr(self.agent, "replay_buffer", None)
        if buffer is None:
            return
        reject_reward_wrappers(self._envs)
        configure_hindsight_buffer(buffer, self._envs)
        self._transition_store = TransitionStore.get_or_create(buffer)

    def _initialize_reward(self, is_resumed: bool) -> None:
        """Set the reward of the first rollout. A new run without pretraining fits it to random rollouts."""
        if is_resumed:
            self._set_env_reward(use_learner=bool(self.learner.sources))
        elif self.plan.pretraining_steps:
            self._set_env_reward(use_learner=False)
        else:
            trajectories = _collect_random_rollouts(self._envs, self.segment_length)
            self._post_queries(trajectories, self.plan.cumulative_query_counts[0])
            self._process_answers()

    def _on_rollout_start(self) -> None:
        """Start the first round, or the next one if its queries are due, and record the metrics."""
        if self._round_start_step is None:
            self._start_round()
        else:
            due_query_count = self.plan.get_due_query_count(self.agent.num_timesteps)
            # A round that is shorter than a rollout or a segment is merged with the next.
            steps_per_env = (self.agent.num_timesteps - self._round_start_step) / self._envs.num_envs
            if due_query_count > self._progress.posted_query_count and steps_per_env >= self.segment_length:
                self._advance_round(due_query_count)
        self._metrics.record_metrics(self.agent.logger)  # the logger clears its values at each dump

    def _advance_round(self, due_query_count: int) -> None:
        """Finish the round, post queries up to `due_query_count` in total, refit, and start the next."""
        # Waiting for half of the earlier queries keeps the agent from running far ahead of human raters.
        min_answer_count = math.ceil(self._progress.posted_query_count / 2)
        self._post_queries(self._finish_round(), due_query_count)
        self._process_answers(min_answer_count)
        self._save_checkpoint()
        self._start_round()

    def _start_round(self) -> None:
        """Start to record the steps of each environment."""
        self._round_start_step = self.agent.num_timesteps
        self._envs.env_method("start_recording")

    def _finish_round(self) -> list[Trajectory]:
        """Append the round to the history, unless it was pretraining. Return each environment's steps."""
        trajectories = self._envs.env_method("stop_recording")
        if self._transition_store:
            self._transition_store.extend(trajectories)
        if self._progress.posted_query_count:
            record = Round(
                steps=self.agent.num_timesteps,
                answers=self.learner.n_answers,
                true_reward=float(np.mean([trajectory.true_rewards for trajectory in trajectories])),
                rationalities=self.learner.rationalities,
            )
            self._progress.history.append(record)
            if self.round_callback:
                self.round_callback(record)
        return trajectories

    def _post_queries(self, trajectories: list[Trajectory], due_query_count: int) -> None:
        """Post queries about `trajectories`, until `due_query_count` have been posted in total."""
        query_count = due_query_count - self._progress.posted_query_count
        self.provider.post(self._select_queries(trajectories, query_count))
        self._progress.posted_query_count = due_query_count

    def _select_queries(self, trajectories: list[Trajectory], query_count: int) -> list[Query]:
        """Return `query_count` queries about segments of `trajectories`, each assigned to a rater."""
        learner = self.learner
        raters = self.provider.names
        method = self.selection_method if learner.sources else "random"  # the others need a fitted posterior
        candidate_count = query_count if method == "random" else CANDIDATES_PER_QUERY * query_count
        queries = random_queries(
            trajectories, candidate_count, self.segment_length, self.query_types, learner.rng
        )
        if method == "information":
            return learner.choose(queries, raters, query_count)
        if method == "disagreement":
            queries = sorted(queries, key=learner.compute_disagreement)[-query_count:]
        query_numbers = self._progress.posted_query_count + np.arange(query_count)
        rater_indices = learner.rng.permutation(query_numbers) % len(raters)
        return [
            replace(query, rater=raters[index]) for query, index in zip(queries, rater_indices, strict=True)
        ]

    def _process_answers(self, min_answer_count: int = 0) -> None:
        """Wait for `min_answer_count` answers in total, refit to any changes, and update the rewards."""
        learner = self.learner
        updates = self.provider.collect(min_answer_count)
        answers = [query for query in updates if query.answer is not None]
        retracted_count = learner.remove_answers(query for query in updates if query.answer is None)
        self._metrics.score_answers(answers)
        learner.add(answers)
        if (answers or retracted_count) and learner.n_answers:
            learner.fit()
        self._set_env_reward(use_learner=bool(learner.sources))
        if self._transition_store and learner.sources:
            self._transition_store.relabel_rewards(learner)

    def _set_env_reward(self, use_learner: bool) -> None:
        """Make the environments return the learned reward if `use_learner`, or else a new novelty reward."""
        reward = self.learner if use_learner else NoveltyReward(self._envs.get_attr("recorded_space")[0])
        self._envs.env_method("set_learned_reward", reward)

    def _save_checkpoint(self) -> None:
        """Write the run to `checkpoint_path`, if that is set."""
        if self.checkpoint_path:
            from relrat_agents.rewards.rlhf.checkpoints import save_checkpoint  # imports torch

            save_checkpoint(self.checkpoint_path, self.agent, self.learner, self.plan, self._progress)

    def _load_checkpoint(self) -> bool:
        """Load the run from `checkpoint_path`, and return whether that file exists."""
        if not (self.checkpoint_path and Path(self.checkpoint_path).exists()):
            return False
        from relrat_agents.rewards.rlhf.checkpoints import load_checkpoint  # imports torch

        self._progress = load_checkpoint(self.checkpoint_path, self.agent, self.learner, self.plan)
        self.agent._last_obs = None  # makes `learn` reset the environments
        return True


def _get_shared_learner(envs: Any) -> RewardLearner:
    """Return the reward learner that all environments of the `VecEnv` `envs` share in this process."""
    if envs is not None and envs.has_attr("learned_reward"):
        # An environment in another process returns a new copy for each request, which no refit would reach.
        learner, *other_learners = envs.get_attr("learned_reward") + envs.get_attr("learned_reward")
        if isinstance(learner, RewardLearner) and all(other is learner for other in other_learners):
            return learner
    raise ValueError(
        "each of the agent's environments must be in this process (DummyVecEnv) and wrapped in "
        "LearnedRewardWrapper(env, learner), all with the same learner"
    )


def _collect_random_rollouts(envs: Any, segment_length: int) -> list[Trajectory]:
    """Return a random policy's steps in each of `envs`, enough to sample segments of `segment_length`."""
    segments_per_env = max(WARM_UP_SEGMENT_COUNT // envs.num_envs, MIN_WARM_UP_SEGMENTS_PER_ENV)
    envs.reset()
    envs.env_method("start_recording")
    for _ in range(segment_length * segments_per_env):
        envs.step(np.array([envs.action_space.sample() for _ in range(envs.num_envs)]))
    return envs.env_method("stop_recording")


def _make_rollout_callback(on_rollout_start: Callable[[], None]) -> Any:
    """Return a Stable-Baselines3 callback that calls `on_rollout_start` before each rollout."""
    callbacks = import_extra("stable_baselines3.common.callbacks", "sb3")

    class RolloutCallback(callbacks.BaseCallback):  # type: ignore[name-defined]
        """Defined here because Stable-Baselines3 is an optional dependency."""

        def _on_rollout_start(self) -> None:
            """Call `on_rollout_start`."""
            on_rollout_start()

        def _on_step(self) -> bool:
            """Return True, so that training continues."""
            return True

    return RolloutCallback()
