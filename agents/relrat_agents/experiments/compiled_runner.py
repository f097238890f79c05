"""A numba version of `ActionAdviceAgent.learn` on an exact tabular model.

It calls the same kernels, and draws the same random numbers in the same order, so it plays the same episodes.
"""

from typing import NamedTuple

import numpy as np

from relrat_agents.advice.agent import ActionAdviceAgent
from relrat_gym._utils.jit import jit_compile
from relrat_gym.envs.model import TERMINAL, TabularModel
from relrat_gym.feedback.sampling import sample_categorical, sample_step_advice
from relrat_gym.feedback.wrappers.single_env import PreferenceOracleWrapper
from relrat_gym.preferences.inference.online.adf import FilterArrays, process_advice
from relrat_gym.preferences.inference.online.options import select_greedy_option


class TabularTask(NamedTuple):
    """An environment whose dynamics and oracle are available as arrays."""

    env: PreferenceOracleWrapper  # supplies the trainers' settings and the random number generators
    model: TabularModel
    oracle_utilities: np.ndarray  # shape (n_states, n_actions)
    max_episode_steps: int


class LearningCurve(NamedTuple):
    """The record of an agent's episodes."""

    returns: np.ndarray  # the true return of each episode, shape (n_episodes,)
    rationalities: np.ndarray  # the estimates at the end of each episode, shape (n_episodes, n_trainers)
    step_count: int
    answer_count: int


class _ModelArrays(NamedTuple):
    """The fields of `TabularModel` that the kernel reads, and the time limit."""

    start_probabilities: np.ndarray
    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    max_episode_steps: int


class _TrainerArrays(NamedTuple):
    """The oracle's utilities, and each trainer's settings."""

    utilities: np.ndarray
    rationalities: np.ndarray
    feedback_likelihoods: np.ndarray
    gives_suggestions: np.ndarray


class _Progress(NamedTuple):
    """The point at which the kernel stopped, and from which it resumes."""

    episode: int
    episode_step: int
    state: int  # `TERMINAL` between two episodes
    step_count: int
    answer_count: int


def run_compiled_episodes(agent: ActionAdviceAgent, task: TabularTask, episode_count: int) -> LearningCurve:
    """Train `agent` on `task` for `episode_count` episodes.

    Args:
        agent: An agent without answers. Any states that it has stored must be the first of `task.model`.
        task: Its `env` must have just been reset with the trial's seed.
        episode_count: The number of episodes.
    """
    env, model, oracle_utilities, max_episode_steps = task
    learner = agent.learner
    # With every state stored in order, the model's state indices are also the learner's.
    agent.features.add_states(model.observations[len(agent.features.state_indices) :])
    model_arrays = _ModelArrays(
        model.start, model.successors, model.probabilities, model.rewards, max_episode_steps
    )
    # Copies of the read-only views, for which numba would compile `sample_step_advice` a second time.
    trainer_arrays = _TrainerArrays(
        oracle_utilities, env.rationalities.copy(), env.feedback_likelihood.copy(), env.suggestions.copy()
    )
    returns = np.zeros(episode_count)
    rationalities = np.empty((episode_count, agent.n_trainers), np.float32)
    progress = _Progress(episode=0, episode_step=0, state=TERMINAL, step_count=0, answer_count=0)
    while progress.episode < episode_count:
        first_episode = progress.episode
        max_new_answers = learner.next_refit_at - progress.answer_count + env.n_trainers
        progress = _play_until_refit(
            model_arrays,
            trainer_arrays,
            FilterArrays(*learner.get_filter_arrays(max_new_answers)),
            env.np_random,
            env.trainer_rng,
            agent.rng,
            progress,
            learner.next_refit_at,
            returns,
        )
        rationalities[first_episode : progress.episode] = agent.rationalities
        learner.commit_answers(progress.answer_count)
    return LearningCurve(returns, rationalities, progress.step_count, progress.answer_count)


@jit_compile
def _play_until_refit(
    model: _ModelArrays,
    trainers: _TrainerArrays,
    filter_arrays: FilterArrays,
    env_rng: np.random.Generator,
    trainer_rng: np.random.Generator,
    agent_rng: np.random.Generator,
    progress: _Progress,
    next_refit_at: int,
    returns: np.ndarray,
) -> _Progress:
    """Step from `progress` until there are `next_refit_at` answers or `len(returns)` finished episodes.

    Each reward is added to its episode's entry in `returns`, and each answer updates `filter_arrays`.
    """
    start_probabilities, successors, probabilities, rewards, max_episode_steps = model
    utilities, rationalities, feedback_likelihoods, gives_suggestions = trainers
    episode, episode_step, state, step_count, answer_count = progress
    mean = filter_arrays.mean
    columns = filter_arrays.columns
    values = filter_arrays.values
    filter_arguments = filter_arrays[:]  # a plain tuple, which numba can unpack in a call
    uniforms = np.empty(len(rationalities))
    while episode < len(returns) and answer_count < next_refit_at:
        if state == TERMINAL:
            episode_step = 0
            # Like the environment, this draws no random number for a deterministic start.
            start_uniform = 0.0 if start_probabilities[0] == 1 else env_rng.random()
            state = sample_categorical(start_probabilities, start_uniform)
        action = select_greedy_option(mean, columns[state], values[state], agent_rng.random())
        outcome = sample_categorical(probabilities[state, action], env_rng.random())
        for trainer in range(len(uniforms)):
            uniforms[trainer] = trainer_rng.random()
        advice = sample_step_advice(
            utilities[state], rationalities, action, feedback_likelihoods, gives_suggestions, uniforms
        )
        answer_count = process_advice(state, action, advice, answer_count, *filter_arguments)
        returns[episode] += rewards[state, action, outcome]
        episode_step += 1
        step_count += 1
        state = TERMINAL if episode_step == max_episode_steps else successors[state, action, outcome]
        if state == TERMINAL:
            episode += 1
    return _Progress(episode, episode_step, state, step_count, answer_count)
