"""Checks that no wrapper remaps actions between an agent and its trainers.

Advice refers to the actions that the trainers' wrapper receives, so these must be the agent's actions.
"""

from typing import Any

from relrat_gym.envs.utils.wrapper_stack import (
    ACTION_WRAPPER_CLASSES,
    is_remapping_wrapper,
    iter_wrapper_stack,
)

MAX_CONSECUTIVE_MISMATCHES = 20  # more than a sticky or noisy action wrapper plausibly causes
_REMAPPED_ACTIONS_MESSAGE = (
    "changes the actions before the trainers receive them, so their advice would not refer to the agent's "
    "actions. Put it inside the trainers' wrapper, and pass an oracle for the changed actions."
)


def check_action_wrapper_order(env: Any) -> None:
    """Raise `ValueError` if `env` has a remapping action wrapper outside the trainers' wrapper."""
    outer_action_wrappers: list[Any] = []
    for layer in iter_wrapper_stack(env):
        if outer_action_wrappers and hasattr(layer, "n_trainers"):
            raise ValueError(f"{type(outer_action_wrappers[0]).__name__} {_REMAPPED_ACTIONS_MESSAGE}")
        if isinstance(layer, ACTION_WRAPPER_CLASSES) and is_remapping_wrapper(layer):
            outer_action_wrappers.append(layer)


def check_received_action(mismatch_counts: dict[int, int], sent_action: int, received_action: int) -> None:
    """Detect at run time a wrapper that remaps actions but is not an `ActionWrapper`.

    Args:
        mismatch_counts: The number of consecutive mismatches of each action. It is updated in place.
        sent_action: The action that the agent passed to `step`.
        received_action: The action that the trainers' wrapper reported.

    Raises:
        ValueError: If the count of `sent_action` reaches `MAX_CONSECUTIVE_MISMATCHES`.
    """
    mismatch_count = mismatch_counts.pop(sent_action, 0) + 1
    if received_action == sent_action:
        return
    mismatch_counts[sent_action] = mismatch_count
    if mismatch_count >= MAX_CONSECUTIVE_MISMATCHES:
        raise ValueError(
            f"action {sent_action} is repeatedly received as {received_action}: "
            f"a wrapper {_REMAPPED_ACTIONS_MESSAGE}"
        )
