"""Oracles: the sources of the action values that simulated trainers use."""
