"""Checkpoints of an RLHF run: the agent, its replay buffer, the reward and the progress, in one file."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from relrat_agents.rewards.learners.base import RewardLearner
from relrat_agents.rewards.rlhf.progress import Round, TrainingPlan, TrainingProgress
from relrat_agents.rewards.rlhf.replay import TransitionStore
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.saved_state import CorruptStateError, SavedState
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays
from relrat_gym.feedback.query_serialization import decode_trajectory, encode_trajectory

torch = import_extra("torch", "sb3")

FILE_TYPE = "RLHF checkpoint"
FORMAT_VERSION = 1
REWARD_KEY_PREFIX = "reward "
# The fields of a `Round`, with the rationalities as a list of ((rater, query type), β).
_SavedRound = tuple[int, int, float, list[tuple[tuple[str | int | None, str], float]]]


def save_checkpoint(
    path: StrPath, agent: Any, learner: RewardLearner, plan: TrainingPlan, progress: TrainingProgress
) -> None:
    """Write the state of `agent` and `learner`, with the run's `plan` and `progress`, to `path`."""
    reward_header, reward_arrays = learner.get_state() if learner.sources else ({}, {})
    header = {
        "progress": _encode_plan(plan) | _encode_progress(progress),
        "reward": reward_header,
        "steps": agent.num_timesteps,
        "counts": [float(statistics.count) for statistics in _get_running_statistics(agent)],
    }
    arrays = {REWARD_KEY_PREFIX + key: values for key, values in reward_arrays.items()}
    arrays |= dict(_iter_array_views(agent))
    buffer = getattr(agent, "replay_buffer", None)
    if buffer is not None:
        header["buffer"] = [int(buffer.pos), bool(buffer.full)]
        arrays |= _encode_transitions(TransitionStore.get_or_create(buffer))
    arrays["weights"] = _encode_weights(agent)
    save_arrays(path, FILE_TYPE, FORMAT_VERSION, header, arrays)


def load_checkpoint(
    path: StrPath, agent: Any, learner: RewardLearner, plan: TrainingPlan
) -> TrainingProgress:
    """Load the checkpoint at `path` into `agent` and `learner`.

    Args:
        path: A file that `save_checkpoint` wrote.
        agent: A Stable-Baselines3 agent with the same settings as the saved one.
        learner: A reward learner with the same features and settings as the saved one.
        plan: The plan of the resumed run.

    Returns:
        The saved progress.

    Raises:
        ValueError: If the file is damaged, or is of another plan, agent or learner.
    """
    with open_saved_arrays(path, FILE_TYPE, FORMAT_VERSION) as (header, arrays):
        saved_progress = header.get_section("progress")
        progress = _decode_progress(saved_progress)
        for key, value in _encode_plan(plan).items():
            if saved_progress[key] != value:
                raise ValueError(
                    f"{path} is of a run with {key}={saved_progress[key]}; use that, or a new file"
                )
        parameters, variables = _decode_weights(arrays)
        try:
            agent.set_parameters(parameters)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"{path} is of another kind of agent: {error}") from None
        try:
            _restore_training_state(agent, header, arrays, variables)
        except CorruptStateError as error:
            raise ValueError(f"{path} is of an agent with other settings, or is damaged: {error}") from error
        if reward_header := header.get_section("reward"):
            learner.set_state(reward_header, arrays.select_prefix(REWARD_KEY_PREFIX), path)
        agent.num_timesteps = header.get_value("steps", int)
    return progress


def _encode_plan(plan: TrainingPlan) -> dict[str, Any]:
    """Return the fields of `plan` by saved key."""
    return {
        "steps": plan.total_steps,
        "pretraining": plan.pretraining_steps,
        "due": plan.cumulative_query_counts,
    }


def _encode_progress(progress: TrainingProgress) -> dict[str, Any]:
    """Return the fields of `progress` by saved key, as JSON values."""
    history = [
        [record.steps, record.answers, record.true_reward, list(record.rationalities.items())]
        for record in progress.history
    ]
    return {"asked": progress.posted_query_count, "history": history}


def _decode_progress(state: SavedState) -> TrainingProgress:
    """Return the progress for which `_encode_progress` returned `state`."""
    posted_query_count = state.get_value("asked", int)
    history = [
        Round(steps, answers, true_reward, {tuple(source): beta for source, beta in rationalities})
        for steps, answers, true_reward, rationalities in state.get_value("history", list[_SavedRound])
    ]
    return TrainingProgress(posted_query_count, history)


def _encode_transitions(store: TransitionStore) -> dict[str, np.ndarray]:
    """Return the arrays of each trajectory in `store`, by saved key."""
    return {
        f"run {env_index} {key}": values
        for env_index, trajectory in enumerate(store.trajectories)
        for key, values in encode_trajectory(trajectory).items()
        if values is not None
    }


def _encode_weights(agent: Any) -> np.ndarray:
    """Return the parameters and the other tensors of `agent`, as the bytes that `torch.save` writes."""
    file = io.BytesIO()
    torch.save([agent.get_parameters(), _get_torch_variables(agent)], file)
    return np.frombuffer(file.getvalue(), np.uint8)


def _decode_weights(arrays: SavedState) -> tuple[dict[str, Any], SavedState]:
    """Return the agent's parameters and its other tensors, from the bytes in `arrays["weights"]`."""
    file = io.BytesIO(arrays.get_array("weights", (None,)).tobytes())
    try:
        weights = torch.load(file, weights_only=True)
    except Exception as error:  # the unpickler has no fixed set of exceptions for malformed bytes
        raise CorruptStateError(
            f"'weights' was rejected by torch.load with {type(error).__name__}"
        ) from error
    parameters, variables = SavedState({"weights": weights}).get_value("weights", tuple[dict, dict])
    return parameters, SavedState(variables, "weights.")


def _restore_training_state(
    agent: Any, header: SavedState, arrays: SavedState, variables: SavedState
) -> None:
    """Load into `agent` its `variables`, and its statistics and buffer from `header` and `arrays`."""
    for name, variable in _get_torch_variables(agent).items():
        variable.data = variables.get_value(name, torch.Tensor).data
    running_statistics = _get_running_statistics(agent)
    counts = header.get_list("counts", float, len(running_statistics))
    for statistics, count in zip(running_statistics, counts, strict=True):
        statistics.count = count
    buffer = getattr(agent, "replay_buffer", None)
    if buffer is not None:
        store = TransitionStore.get_or_create(buffer)
        buffer.pos, buffer.full = header.get_value("buffer", tuple[int, bool])
        store.trajectories = []
        store.extend(
            [decode_trajectory(arrays.select_prefix(f"run {index} ")) for index in range(agent.n_envs)]
        )
    for key, view in _iter_array_views(agent):
        view[...] = arrays.get_array(key, view.shape)
    if buffer is not None:
        store.restore_infos()


def _get_torch_variables(agent: Any) -> dict[str, Any]:
    """Return the tensors of `agent` that are outside its networks, such as SAC's temperature, by name."""
    _, variable_names = agent._get_torch_save_params()
    return {name: getattr(agent, name) for name in variable_names}


def _get_running_statistics(agent: Any) -> list[Any]:
    """Return each `RunningMeanStd` of the `VecNormalize` of `agent`, or an empty list if it has none."""
    running_statistics: list[Any] = []
    for name in ("obs_rms", "ret_rms"):
        statistics = getattr(agent.get_vec_normalize_env(), name, {})
        running_statistics += statistics.values() if isinstance(statistics, dict) else [statistics]
    return running_statistics


def _iter_array_views(agent: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the saved key and a writable view of each running statistic and buffer array of `agent`."""
    for index, statistics in enumerate(_get_running_statistics(agent)):
        # The statistics of the returns are NumPy scalars, which cannot be written in place.
        statistics.mean = np.array(statistics.mean)
        statistics.var = np.array(statistics.var)
        yield f"mean {index}", statistics.mean
        yield f"variance {index}", statistics.var
    buffer = getattr(agent, "replay_buffer", None)
    if buffer is None:
        return
    row_count = buffer.size() + 1  # with `optimize_memory_usage`, the next row holds an observation
    for name, value in vars(buffer).items():
        arrays_by_key = value if isinstance(value, dict) else {"": value}
        for key, array in arrays_by_key.items():
            if isinstance(array, np.ndarray) and array.dtype != object:
                yield f"buffer {name} {key}", array[:row_count]
