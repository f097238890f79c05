"""The migration of version 1 replay buffer pickles, which name this module and its class."""

from typing import Any

from relrat_agents.rewards.rlhf.replay import TransitionStore


class Ledger:
    """Unpickles the version 1 attribute `feedback_ledger` of a replay buffer into a `TransitionStore`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Attach a store with the transitions in `state` to the buffer that is being unpickled."""
        buffer = state["buffer"]
        buffer.transition_store = TransitionStore.__new__(TransitionStore)
        buffer.transition_store.__setstate__(
            {"buffer": buffer, "buffer_position": state["position"], "trajectories": state["runs"]}
        )
