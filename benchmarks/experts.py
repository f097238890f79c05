"""Expert policies for tasks that have no exact model. Each is trained once, and cached under results/."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.trials import RESULTS_DIRECTORY

DOOR_KEY = "minigrid:MiniGrid-DoorKey-5x5-v0"
LUNAR_LANDER = "LunarLander-v3"
PENDULUM = "Pendulum-v1"
INVERTED_PENDULUM = "InvertedPendulum-v5"
SAC_SETTINGS = {
    "learning_rate": 2e-3,
    "batch_size": 128,
    "gamma": 0.98,
    "tau": 0.02,
    "policy_kwargs": {"net_arch": [64, 64]},
}


def make_door_key_image_env():
    """Return DoorKey with the image as its only observation."""
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gym.make(DOOR_KEY))


def train_expert(env_id, fraction=1.0):
    """Return the path of an SB3 model for `env_id`, trained for `fraction` of the full number of steps."""
    path = RESULTS_DIRECTORY / "experts" / f"{env_id.split(':')[-1]}-{fraction}.zip"
    if path.exists():
        return path
    torch.set_num_threads(1)
    if env_id == PENDULUM:
        model = SAC("MlpPolicy", env_id, seed=0, **SAC_SETTINGS)
        step_count = 10_000
    else:
        model = PPO(
            "MlpPolicy",
            make_vec_env(make_door_key_image_env if env_id == DOOR_KEY else env_id, 8, seed=0),
            learning_rate=lambda progress_remaining: 1e-3 * progress_remaining,
            n_steps=128,
            batch_size=128,
            policy_kwargs={"normalize_images": False},
            seed=0,
        )
        step_count = 70_000
    model.learn(int(fraction * step_count)).save(path)
    return path


def train_cartpole_dqn(step_count):
    """Return the best checkpoint in `step_count` steps of DQN, with the RL Baselines3 Zoo's settings."""
    directory = RESULTS_DIRECTORY / f"cartpole_dqn_{step_count}"
    if not (directory / "done").exists():
        callback = EvalCallback(
            make_vec_env("CartPole-v1", 10, seed=0),
            StopTrainingOnRewardThreshold(500),
            n_eval_episodes=10,
            eval_freq=512,
            best_model_save_path=directory,
            verbose=0,
        )
        model = DQN(
            "MlpPolicy",
            "CartPole-v1",
            learning_rate=2.3e-3,
            buffer_size=step_count,
            learning_starts=1000,
            batch_size=64,
            train_freq=256,
            gradient_steps=128,
            target_update_interval=10,
            exploration_fraction=0.16,
            exploration_final_eps=0.04,
            policy_kwargs={"net_arch": [256, 256]},
            seed=0,
            device="cpu",
        )
        model.learn(step_count, callback)
        (directory / "done").touch()
    return DQN.load(directory / "best_model.zip", device="cpu")


def compute_lander_utilities(observation):
    """Return the action of Gymnasium's LunarLander heuristic at `observation`, as one-hot utilities."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return np.eye(4)[heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=False)), observation)]
