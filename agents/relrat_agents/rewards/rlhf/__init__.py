"""Reinforcement learning from human feedback with Stable-Baselines3 agents."""
