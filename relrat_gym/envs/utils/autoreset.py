"""The autoreset mode of a Gymnasium vector environment, and reading its `info` in any mode."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode


def get_autoreset_mode(envs: gym.vector.VectorEnv) -> AutoresetMode:
    """Return the autoreset mode of `envs`, by default `NEXT_STEP`."""
    # All vectors of one environment class can share one `metadata` dict, so the attribute takes precedence.
    metadata_mode = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", metadata_mode))


def merge_final_info(info: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    """Return a copy of `info` in which `keys` describe the step that each environment just took.

    In `SAME_STEP` mode, the top-level row of an environment whose episode ended comes from its reset, and
    the row of its last step is in `info["final_info"]`.
    """
    merged = dict(info)
    final_info = info.get("final_info", {})
    for key in final_info.keys() & keys:
        is_final = final_info[f"_{key}"]
        merged[key] = _select_rows(is_final, final_info[key], info.get(key, final_info[key]))
        merged[f"_{key}"] = is_final | info.get(f"_{key}", False)
    return merged


def get_true_rewards(info: dict[str, Any], rewards: Any) -> Any:
    """Return each environment's `true_reward` in `info`, or its entry of `rewards` if it reports none."""
    if "final_info" in info:
        info = merge_final_info(info, ("true_reward",))
    if "true_reward" not in info:
        return rewards
    return np.where(info.get("_true_reward", True), info["true_reward"], rewards)


def _select_rows(mask: np.ndarray, if_true: np.ndarray, if_false: np.ndarray) -> np.ndarray:
    """Return the rows of `if_true` where the one-dimensional `mask` is True, and of `if_false` elsewhere."""
    return np.where(mask.reshape(-1, *[1] * (if_true.ndim - 1)), if_true, if_false)
