"""Oracles, simulated trainers, the wrappers that deliver their feedback, and feedback files."""
