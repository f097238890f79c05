"""Agents that learn from action advice."""
