"""Initialization of worker processes."""

import os
import threading
import time

PARENT_POLL_INTERVAL_SECONDS = 0.5


def exit_with_parent(parent_pid: int, niceness: int = 0) -> None:
    """Make the calling worker process exit when its parent does.

    A parent that receives SIGKILL cannot terminate its workers, so each worker polls for its exit.

    Args:
        parent_pid: The process id of the parent.
        niceness: The increment to the worker's nice value, on platforms that have one.
    """

    def poll_parent() -> None:
        """Exit this process as soon as it has been reparented."""
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_INTERVAL_SECONDS)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(niceness)
