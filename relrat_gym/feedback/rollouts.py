"""Recording trajectories from an environment, replacing its reward, and sampling queries."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import compress, cycle, islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import sparse

from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.envs.model import TERMINAL, exact_model
from relrat_gym.envs.utils.flattening import ObservationFlattener
from relrat_gym.envs.utils.names import get_event_names
from relrat_gym.envs.utils.true_reward import TrueRewardTracker
from relrat_gym.envs.utils.wrapper_stack import find_autoreset_wrapper
from relrat_gym.feedback.hindsight import (
    TRANSITION_KEY,
    GoalTransition,
    compute_hindsight_rewards,
    is_goal_space,
)
from relrat_gym.feedback.segment_sampling import SegmentSampler
from relrat_gym.preferences.demonstrations import Task
from relrat_gym.preferences.trajectories import (
    COMPARISON,
    E_STOP,
    QUERY_TYPES,
    RUNNING,
    TERMINATED,
    TRUNCATED,
    BestOf,
    Comparison,
    EStop,
    Query,
    Trajectory,
)

BEST_OF_SEGMENT_COUNT = 4

# Maps batches of (observations, actions, next observations, events) to a reward for each step.
RewardFunction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class _RecordedStep(NamedTuple):
    """One row of a `Trajectory`. Each array has a leading batch axis of length 1."""

    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray
    events: np.ndarray
    true_reward: float
    frames: tuple[bytes | None, bytes | None]  # the PNG files before and after the step
    end: int


class LearnedRewardWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces the environment's reward with `reward`, and moves the true one to `info["true_reward"]`.

    Args:
        env: Any environment. `Dict` and `Tuple` observations are passed to `reward` as flat rows.
        reward: A reward learner, or any function of batches of (observations, actions, next observations,
            events). Refitting a learner takes effect on the next step.
        frames: Whether to render every recorded step, for clips. It needs `render_mode="rgb_array"`.

    Attributes:
        learned_reward: The current `reward`.
        recorded_space: The observation space at this wrapper, which outer wrappers may change.
    """

    def __init__(self, env: gym.Env, reward: RewardFunction, frames: bool = False) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, reward=reward, frames=frames)
        gym.Wrapper.__init__(self, env)
        if env.action_space.shape is None:
            raise ValueError(f"actions must be numbers or arrays, not {env.action_space}")
        self.learned_reward = reward
        self.recorded_space = env.observation_space
        self.true_reward_tracker = TrueRewardTracker(env)
        is_composite = env.observation_space.shape is None
        self._flattener = ObservationFlattener(env.observation_space) if is_composite else None
        self._event_names = get_event_names(env)
        self._autoreset_wrapper = find_autoreset_wrapper(env)
        self._has_goals = is_goal_space(env.observation_space)
        self._captures_frames = False
        self._recorded_steps: list[_RecordedStep] | None = None  # None unless recording
        self._observation_batch: Any = None  # the current observation, as a batch of one
        self._current_frame: bytes | None = None
        if frames:
            self.enable_frame_capture()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Reset the environment with `seed` and `options`. A recording continues into the new episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin_episode(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Apply `action`, record the transition if recording, and return the learned reward."""
        if self._autoreset_wrapper is not None and self._autoreset_wrapper.autoreset:
            return self._run_autoreset_step(action)
        needs_frames = self._captures_frames and self._recorded_steps is not None
        frame_before = (self._current_frame or self._capture_frame()) if needs_frames else None
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        true_reward = self.true_reward_tracker.record_step(info.get("true_reward", env_reward))

        # The reward function takes batches, so each of these has one row.
        observations = self._observation_batch
        actions = np.array([action])
        next_observations = self._to_batch(observation)
        events = np.array([self.get_wrapper_attr("last_events") if self._event_names else ()], float)
        self._observation_batch = next_observations
        self._current_frame = self._capture_frame(events[0]) if needs_frames else None
        if self._recorded_steps is not None:
            end = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
            frames = (frame_before, self._current_frame)
            self._recorded_steps.append(
                _RecordedStep(observations, actions, next_observations, events, true_reward, frames, end)
            )

        reward = float(self.learned_reward(observations, actions, next_observations, events)[0])
        if not math.isfinite(reward):
            raise ValueError(f"the learned reward must be finite, but is {reward} at {observation!r}")
        info = {**info, "true_reward": true_reward}
        if self._has_goals:
            info[TRANSITION_KEY] = GoalTransition(observations[0], actions[0], next_observations[0], reward)
        return observation, reward, terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """Return the learned reward for relabelled goals, instead of a goal environment's true reward.

        Args:
            achieved_goal: The goal achieved by a step, or by each of a batch.
            desired_goal: The goal to put in each step's observations.
            info: The `info` that each step returned.
        """
        if self._flattener is None or not self._has_goals:
            raise ValueError(f"compute_reward needs achieved_goal and desired_goal in {self.recorded_space}")
        if self._event_names:
            raise ValueError(
                f"the learned reward reads the events {self._event_names}, which cannot be recomputed for a "
                "relabelled goal; remove event_names, or train without HerReplayBuffer"
            )
        is_single = isinstance(info, Mapping)
        infos = [info] if is_single else info
        rewards = compute_hindsight_rewards(
            self.learned_reward, self._flattener, achieved_goal, desired_goal, infos
        )
        return rewards[0] if is_single else rewards

    def set_learned_reward(self, reward: RewardFunction) -> None:
        """Replace the learned reward function with `reward`, from the next step."""
        self.learned_reward = reward

    def enable_frame_capture(self) -> None:
        """Render every recorded step, as the constructor's `frames=True` does."""
        if self.env.render_mode != "rgb_array":
            raise ValueError("frames need an environment made with render_mode='rgb_array'")
        self._captures_frames = True

    def start_recording(self) -> None:
        """Start recording transitions, and discard any recording in progress."""
        self._recorded_steps = []

    @property
    def recorded_step_count(self) -> int:
        """The number of transitions since `start_recording`."""
        return len(self._recorded_steps or ())

    def stop_recording(self) -> Trajectory:
        """Stop recording, and return the transitions since `start_recording`, across episode boundaries."""
        steps = self._recorded_steps
        self._recorded_steps = None
        if not steps:
            raise ValueError("no step was taken since start_recording")
        return Trajectory(
            observations=np.concatenate([step.observation for step in steps]),
            actions=np.concatenate([step.action for step in steps]),
            next_observations=np.concatenate([step.next_observation for step in steps]),
            events=np.concatenate([step.events for step in steps]),
            rewards=np.array([step.true_reward for step in steps]),
            frames=np.array([step.frames for step in steps], object) if self._captures_frames else None,
            ends=np.array([step.end for step in steps]),
        )

    def _run_autoreset_step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Pass `action` to an inner `Autoreset` that only resets. Nothing is rewarded or recorded."""
        observation, _, terminated, truncated, info = self.env.step(action)
        self._begin_episode(observation)
        return observation, 0.0, terminated, truncated, {**info, "true_reward": 0.0}

    def _begin_episode(self, observation: Any) -> None:
        """Store the initial `observation`, and clear the state of the previous episode."""
        self._observation_batch = self._to_batch(observation)
        self._current_frame = None
        self.true_reward_tracker.reset()

    def _to_batch(self, observation: Any) -> np.ndarray:
        """Return a copy of `observation` with a leading batch axis, flattened if it is a dict or tuple."""
        return np.array([self._flattener.flatten(observation) if self._flattener else observation])

    def _capture_frame(self, event_flags: Any = ()) -> bytes:
        """Render the current state as a PNG file that names the events set in `event_flags`."""
        from relrat_gym.feedback.clips import encode_frame  # imports Pillow

        return encode_frame(np.asarray(self.env.render()), compress(self._event_names, event_flags))


def roll_out(
    env: gym.Env,
    steps: int,
    policy: Any = None,
    *,
    frames: bool = False,
    seed: int | None = None,
) -> Trajectory:
    """Run a policy for a number of steps, resetting the environment after each episode.

    Args:
        env: Any environment.
        steps: The number of transitions to record.
        policy: A function from an observation to an action, or a model with Stable-Baselines3's `predict`,
            whose recurrent state is kept through each episode. None samples random actions.
        frames: Whether to store a rendered frame of each state, for clips.
        seed: The seed of the environment and of the random policy.

    Returns:
        All the transitions, with their true rewards.
    """
    recorder = LearnedRewardWrapper(env, lambda *_: np.zeros(1), frames)
    recorder.start_recording()
    if seed is not None:
        env.action_space.seed(seed)
    observation, _ = recorder.reset(seed=seed)
    policy_state = None
    steps = validate_positive_int(steps, "steps")
    while recorder.recorded_step_count < steps:
        if policy is None:
            action = env.action_space.sample()
        elif hasattr(policy, "predict"):
            action, policy_state = policy.predict(observation, policy_state)
            action = np.asarray(action)[()]  # `predict` returns a discrete action as an array of shape ()
        else:
            action = policy(observation)
        observation, _, terminated, truncated, _ = recorder.step(action)
        if terminated or truncated:
            observation, _ = recorder.reset()
            policy_state = None
    return recorder.stop_recording()


def random_queries(
    trajectories: Trajectory | Sequence[Trajectory],
    count: int,
    length: int = 25,
    kinds: str | Sequence[str] = COMPARISON,
    seed: Any = None,
) -> list[Query]:
    """Generate queries about randomly sampled segments.

    A segment that reaches a termination is padded with steps in the absorbing state, so that a learner can
    compare terminating with continuing. If such segments are rare, they are oversampled, up to a third.

    Args:
        trajectories: One or more trajectories, as returned by `roll_out`.
        count: The number of queries.
        length: The number of steps in each segment.
        kinds: The query type, or several types to use in round-robin order.
        seed: A seed or a random number generator.

    Returns:
        The queries, with no raters or answers.

    Raises:
        ValueError: If an argument is invalid, or no trajectory contains a segment of `length` steps.
    """
    if isinstance(trajectories, Trajectory):
        trajectories = [trajectories]
    query_types = [kinds] if isinstance(kinds, str) else list(kinds)
    if not query_types or not set(query_types) <= set(QUERY_TYPES):
        raise ValueError(f"kinds must be among {QUERY_TYPES}, not {query_types}")
    validate_positive_int(length, "length")
    sampler = SegmentSampler(trajectories, length, np.random.default_rng(seed))
    count = validate_positive_int(count, "count")
    return [_sample_query(query_type, sampler) for query_type in islice(cycle(query_types), count)]


def _sample_query(query_type: str, sampler: SegmentSampler) -> Query:
    """Return a query of `query_type` about segments from `sampler`. A demonstration becomes a `BestOf`."""
    if query_type == COMPARISON:
        return Comparison([sampler.sample_segment(), sampler.sample_segment()])
    if query_type == E_STOP:
        return EStop(sampler.sample_segment())
    return BestOf([sampler.sample_segment() for _ in range(BEST_OF_SEGMENT_COUNT)])


def demonstration_task(env: gym.Env, horizon: int, discount: float = 0.95) -> Task:
    """Convert the exact model of an environment to the `Task` that a `Demonstration` needs.

    Args:
        env: An environment with an exact model, such as PacMan, the grid world or FrozenLake.
        horizon: The maximum number of steps in a demonstration.
        discount: The discount factor γ with which demonstrators plan.

    Returns:
        The task, with one step for each outcome of nonzero probability.
    """
    model = exact_model(env)
    outcome_indices = np.nonzero(model.probabilities)
    states, actions, _ = outcome_indices
    successors = model.successors[outcome_indices]
    # A model has no terminal observations, so a terminating step repeats its own observation.
    next_states = np.where(successors == TERMINAL, states, successors)
    events = None
    if get_event_names(env):
        events = env.get_wrapper_attr("model_events")[outcome_indices].astype(float)
    steps = Trajectory(
        observations=model.observations[states],
        actions=actions,
        next_observations=model.observations[next_states],
        events=events,
        rewards=model.rewards[outcome_indices],
    )
    row_indices = actions * model.n_states + states  # the row order of `model.transitions`
    step_probabilities = sparse.csr_array(
        (model.probabilities[outcome_indices], (row_indices, np.arange(len(steps)))),
        shape=(model.n_actions * model.n_states, len(steps)),
    )
    return Task(
        observations=model.observations,
        start=model.start,
        transitions=model.transitions,
        steps=steps,
        step_probabilities=step_probabilities,
        horizon=horizon,
        discount=discount,
    )
