"""The Gymnasium wrappers that add the advice of simulated trainers to `info`."""
