"""The grid world environment and its rendering. Its layouts are in `relrat_gym.envs.grid`."""
