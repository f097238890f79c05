"""The warning categories that relrat emits, for use with `warnings.filterwarnings` and `pytest.warns`."""


class ConvergenceWarning(RuntimeWarning):
    """A solver stalled or reached its iteration limit, so its estimates are approximate."""


class TrainerAccuracyWarning(UserWarning):
    """The simulated trainers' advice is close to random at the configured utility scale."""


class ReplayBufferResetWarning(UserWarning):
    """A replay buffer was cleared because its transitions cannot be relabelled with the learned reward."""
