"""Reward learning and planning."""
