"""Registration of the environments with Gymnasium."""

import gymnasium


def register_environments() -> None:
    """Register each environment id. Its module is imported only when the environment is made."""
    for layout in ("5x5", "9x6"):
        gymnasium.register(
            f"PacMan{layout}-v0",
            entry_point="relrat_gym.envs.pacman.env:PacManEnv",
            vector_entry_point="relrat_gym.envs.pacman.vector_env:PacManVectorEnv",
            max_episode_steps=500,
            kwargs={"layout": layout},
        )
    gymnasium.register(
        "GridWorld-v0", entry_point="relrat_gym.envs.gridworld.env:GridWorldEnv", max_episode_steps=100
    )
