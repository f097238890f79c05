"""Compiled sampling of simulated trainers' advice.

Every function takes its uniform random numbers as an argument, so the caller owns the random stream.
"""

import numpy as np

from relrat_gym._utils.jit import jit_compile, jit_inline
from relrat_gym.preferences.inference.online.options import compute_softmax
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO


@jit_compile
def compute_advice_cdfs(utilities: np.ndarray, rationalities: np.ndarray) -> np.ndarray:
    """Compute the cumulative distribution of softmax(β · utilities) for each state and trainer.

    Args:
        utilities: The utility of each action, shape (n_states, n_actions).
        rationalities: β of each trainer, shape (n_trainers,).

    Returns:
        An array of shape (n_states, n_trainers, n_actions).
    """
    cdfs = np.empty((len(utilities), len(rationalities), utilities.shape[1]))
    for state, trainer in np.ndindex(cdfs.shape[:2]):
        cumulative_probability = 0.0
        for action, probability in enumerate(compute_softmax(utilities[state], rationalities[trainer])):
            cumulative_probability += probability
            cdfs[state, trainer, action] = cumulative_probability
        cdfs[state, trainer, -1] = 1  # removes the rounding error
    return cdfs


@jit_inline
def _invert_advice_cdf(cdfs: np.ndarray, state: int, trainer: int, likelihood: float, uniform: float) -> int:
    """Return an action from `cdfs[state, trainer]` with probability `likelihood`, and otherwise `NO_ADVICE`.

    One random number decides both: if `uniform` < `likelihood`, their ratio is again uniform. The code has
    no branches, because they would be unpredictable.
    """
    n_actions = cdfs.shape[2]
    sampled_action = 0
    for action in range(n_actions):
        # An unsigned index skips numba's check for a negative index.
        sampled_action += uniform >= likelihood * cdfs[np.uint64(state), trainer, action]
    return sampled_action + (sampled_action == n_actions) * (NO_ADVICE - n_actions)


@jit_inline
def replace_suggestion_with_veto(advice: int, agent_action: int) -> int:
    """Return `VETO` if `advice` endorses an action other than `agent_action`, and otherwise `advice`."""
    is_suggestion = (advice != NO_ADVICE) & (advice != agent_action)
    return advice + (VETO - advice) * is_suggestion


@jit_compile
def sample_batch_advice(
    cdfs: np.ndarray,
    states: np.ndarray,
    agent_actions: np.ndarray,
    likelihoods: np.ndarray,
    suggestion_mask: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """Sample each trainer's advice on one step of each sub-environment.

    Args:
        cdfs: The result of `compute_advice_cdfs`.
        states: The row of `cdfs` for each sub-environment, shape (num_envs,).
        agent_actions: The action taken in each, shape (num_envs,).
        likelihoods: Each trainer's feedback likelihood, multiplied by the upper bound of `uniforms`.
        suggestion_mask: Whether each trainer may suggest an action, shape (n_trainers,).
        uniforms: Uniform random numbers with a lower bound of 0, shape (num_envs, n_trainers).

    Returns:
        An action, `NO_ADVICE` or `VETO` for each entry of `uniforms`.
    """
    advice = np.empty(uniforms.shape, np.int64)
    for trainer in range(uniforms.shape[1]):
        likelihood = likelihoods[trainer]
        may_suggest = suggestion_mask[trainer]
        for env_index in range(len(uniforms)):
            answer = _invert_advice_cdf(
                cdfs, states[env_index], trainer, likelihood, uniforms[env_index, trainer]
            )
            advice[env_index, trainer] = (
                answer if may_suggest else replace_suggestion_with_veto(answer, agent_actions[env_index])
            )
    return advice


@jit_compile
def sample_step_advice(
    utilities: np.ndarray,
    rationalities: np.ndarray,
    agent_action: int,
    likelihoods: np.ndarray,
    suggestion_mask: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """Sample each trainer's advice on one step.

    Args:
        utilities: The utility of each action, shape (n_actions,).
        rationalities: β of each trainer, shape (n_trainers,).
        agent_action: The action taken.
        likelihoods: Each trainer's feedback likelihood.
        suggestion_mask: Whether each trainer may suggest an action.
        uniforms: A uniform random number in [0, 1) for each trainer.

    Returns:
        An action, `NO_ADVICE` or `VETO` for each trainer.
    """
    advice = np.full(len(uniforms), NO_ADVICE)
    for trainer, uniform in enumerate(uniforms):
        if uniform < likelihoods[trainer]:
            cdfs = compute_advice_cdfs(utilities[None], rationalities[trainer : trainer + 1])
            answer = _invert_advice_cdf(cdfs, 0, 0, likelihoods[trainer], uniform)
            advice[trainer] = (
                answer if suggestion_mask[trainer] else replace_suggestion_with_veto(answer, agent_action)
            )
    return advice


@jit_compile
def sample_categorical(probabilities: np.ndarray, uniform: float) -> int:
    """Return an index into `probabilities`, by inverse transform sampling with `uniform` in [0, 1).

    An index of probability 0 is never returned, even if rounding makes the sum less than `uniform`.
    """
    sampled_index = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            sampled_index = index
            uniform -= probabilities[index]
            if uniform < 0:
                break
    return sampled_index


@jit_compile
def sample_boltzmann_action(utilities: np.ndarray, rationality: float, uniform: float) -> int:
    """Return an action from softmax(`rationality` · `utilities`), given the random number `uniform`."""
    return sample_categorical(compute_softmax(utilities, rationality), uniform)


@jit_compile
def sample_improving_action(
    utilities: np.ndarray, rationality: float, agent_action: int, uniforms: np.ndarray
) -> int:
    """Return a uniformly random action among those that win a noisy comparison with `agent_action`.

    Args:
        utilities: The utility of each action, shape (n_actions,).
        rationality: β. An action wins with probability σ(β · its utility difference from `agent_action`).
        agent_action: The action taken. It is returned if no other action wins.
        uniforms: A uniform random number in [0, 1) for each action.
    """
    selected_action = agent_action
    min_ratio = 1.0
    for action, uniform in enumerate(uniforms):
        # This is `uniform` over the win probability. A winner's is uniform on [0, 1), so each winner is
        # equally likely to have the minimum.
        ratio = uniform * (1 + np.exp(rationality * (utilities[agent_action] - utilities[action])))
        if ratio < min_ratio and action != agent_action:
            selected_action = action
            min_ratio = ratio
    return selected_action
