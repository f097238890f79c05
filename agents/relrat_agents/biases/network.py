"""A planner learned as a value iteration network, and the two algorithms of Shah et al. (2019)."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relrat_agents.biases.demonstrations import Demonstration
from relrat_agents.common.seeding import seed_torch_cpu
from relrat_gym._utils.forking import limit_torch_threads_after_fork
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays
from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.envs.grid import GridAction

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "sb3")

FILE_TYPE = "planner"
FORMAT_VERSION = 1
# The architecture. Saved planners depend on both values.
HIDDEN_CHANNEL_COUNT = 150
VALUE_ITERATION_COUNT = 10

BATCH_SIZE = 20  # grids
DEFAULT_EPOCH_COUNT = 20
DEFAULT_STEP_COUNT = 100
PLANNER_LEARNING_RATE = 0.01
REWARD_LEARNING_RATE = 1.0  # the rewards start at 0, and must reach their size within `DEFAULT_STEP_COUNT`
# Joint tuning uses lower rates, so that the planner stays near the trained one.
JOINT_PLANNER_LEARNING_RATE = 0.001
JOINT_REWARD_LEARNING_RATE = 0.3
JOINT_LOGIT_SCALE = 0.1  # an overconfident planner would explain noisy choices with spurious rewards
REWARD_L1_WEIGHT = 0.03  # of the mean |reward| in the loss, as a prior that few cells have a reward
MAX_GRADIENT_NORM = 1.0  # gradients can explode through the shared value iterations


class GridTensors(NamedTuple):
    """A batch of demonstrations as images."""

    walls: torch.Tensor  # 1 for a wall, shape (n_grids, n_rows, n_columns)
    choices: torch.Tensor  # shape (n_grids, n_actions, n_rows, n_columns); each grid's sum is 1


class ValueIterationNetwork(torch.nn.Module):
    """A differentiable planner, from images of walls and rewards to action logits (Tamar et al. 2016)."""

    def __init__(self) -> None:
        """Build the convolutions, with random weights."""
        super().__init__()
        n_actions = len(GridAction)
        self.hidden = torch.nn.Conv2d(2, HIDDEN_CHANNEL_COUNT, 3)
        self.proxy = torch.nn.Conv2d(HIDDEN_CHANNEL_COUNT, n_actions, 1)
        # One convolution over the proxy rewards and V, in two parts because only V changes in an iteration.
        self.from_proxy = torch.nn.Conv2d(n_actions, n_actions, 3, padding=1, bias=False)
        self.from_values = torch.nn.Conv2d(1, n_actions, 3, padding=1, bias=False)

    def forward(self, walls: torch.Tensor, rewards: torch.Tensor) -> torch.Tensor:
        """Return the logits, shape (n_grids, n_actions, n_rows, n_columns).

        `walls` and `rewards` have shape (n_grids, n_rows, n_columns).
        """
        border = (1, 1, 1, 1)
        padded_walls = torch.nn.functional.pad(walls, border, value=1.0)
        padded_rewards = torch.nn.functional.pad(rewards * (1 - walls), border)
        images = torch.stack([padded_walls, padded_rewards], dim=3).permute(0, 3, 1, 2)  # channels last
        immediate_q_values = self.from_proxy(self.proxy(self.hidden(images).relu_()))
        q_values = immediate_q_values
        for _ in range(VALUE_ITERATION_COUNT - 1):
            q_values = immediate_q_values + self.from_values(q_values.max(dim=1, keepdim=True).values)
        return q_values

    def compute_loss(self, walls: torch.Tensor, rewards: torch.Tensor, choices: torch.Tensor) -> torch.Tensor:
        """Return the cross-entropy of `choices` given `walls` and `rewards`, averaged over the grids."""
        return -(choices * self(walls, rewards).log_softmax(dim=1)).sum() / len(walls)

    def save(self, path: StrPath) -> None:
        """Write the weights to `path`."""
        arrays = {key: parameter.detach().numpy() for key, parameter in self._get_saved_parameters().items()}
        save_arrays(path, FILE_TYPE, FORMAT_VERSION, {}, arrays)

    @classmethod
    def load(cls, path: StrPath) -> "ValueIterationNetwork":
        """Return the planner that `save` wrote to `path`."""
        with seed_torch_cpu(0):  # the initial weights are overwritten below
            planner = cls()
        with open_saved_arrays(path, FILE_TYPE, FORMAT_VERSION) as (_, arrays):
            for key, parameter in planner._get_saved_parameters().items():
                parameter.detach().numpy()[...] = arrays.get_array(key, tuple(parameter.shape))
        return planner

    def _get_saved_parameters(self) -> dict[str, Any]:
        """Return the parameter tensors by saved key."""
        return {
            "hidden.weight": self.hidden.weight,
            "hidden.bias": self.hidden.bias,
            "proxy.weight": self.proxy.weight,
            "proxy.bias": self.proxy.bias,
            "from_proxy.weight": self.from_proxy.weight,
            "from_values.weight": self.from_values.weight,
        }


@limit_torch_threads_after_fork()
def train_planner(
    known: Sequence[Demonstration], epochs: int = DEFAULT_EPOCH_COUNT, seed: int = 0
) -> ValueIterationNetwork:
    """Train a planner to imitate a demonstrator, given the true rewards.

    Args:
        known: Demonstrations on grids of one shape, whose rewards are known.
        epochs: The number of passes over `known`.
        seed: The seed of the initial weights and of the order of the batches.

    Returns:
        The trained planner.
    """
    with seed_torch_cpu(seed):
        planner = ValueIterationNetwork()
    tensors = convert_to_tensors(known)
    rewards = torch.tensor(np.array([demonstration.grid.rewards for demonstration in known], np.float32))
    parameter_groups = [{"params": planner.parameters(), "lr": PLANNER_LEARNING_RATE}]
    _minimize_loss(planner, tensors, rewards, parameter_groups, epochs, seed)
    return planner


@limit_torch_threads_after_fork()
def infer_rewards(
    planner: ValueIterationNetwork, demonstrations: Sequence[Demonstration], steps: int = DEFAULT_STEP_COUNT
) -> np.ndarray:
    """Infer rewards by gradient descent through a frozen planner.

    With a planner trained on the same demonstrator, this is Algorithm 1. With one trained on a simulated
    optimal or Boltzmann agent, it is a baseline.

    Args:
        planner: A result of `train_planner`. It is not modified.
        demonstrations: Choices on grids of one shape. Their rewards are not read.
        steps: The number of gradient steps for each grid.

    Returns:
        The rewards, shape (n_grids, n_rows, n_columns).
    """
    frozen_planner = copy.deepcopy(planner).requires_grad_(False)
    tensors = convert_to_tensors(demonstrations)
    reward_batches = []
    for batch in map(GridTensors, tensors.walls.split(BATCH_SIZE), tensors.choices.split(BATCH_SIZE)):
        rewards = torch.zeros_like(batch.walls, requires_grad=True)
        parameter_groups = [{"params": [rewards], "lr": REWARD_LEARNING_RATE}]
        _minimize_loss(frozen_planner, batch, rewards, parameter_groups, steps)
        reward_batches.append(rewards.detach() * (1 - batch.walls))
    return torch.cat(reward_batches).double().numpy()


@limit_torch_threads_after_fork()
def tune_jointly(
    planner: ValueIterationNetwork,
    demonstrations: Sequence[Demonstration],
    steps: int = DEFAULT_STEP_COUNT,
    seed: int = 0,
) -> tuple[ValueIterationNetwork, np.ndarray]:
    """Optimize a copy of a planner and the rewards together (Algorithm 2).

    Args:
        planner: A result of `train_planner` on an optimal agent. It is not modified.
        demonstrations: Choices on grids of one shape. Their rewards are not read.
        steps: The number of gradient steps for each grid.
        seed: The seed of the order of the batches.

    Returns:
        The tuned planner, and the rewards, shape (n_grids, n_rows, n_columns).
    """
    tuned_planner = copy.deepcopy(planner)
    tuned_planner.from_proxy.weight.data *= JOINT_LOGIT_SCALE  # the logits are proportional to these weights
    tensors = convert_to_tensors(demonstrations)
    rewards = torch.zeros_like(tensors.walls, requires_grad=True)
    parameter_groups = [
        {"params": tuned_planner.parameters(), "lr": JOINT_PLANNER_LEARNING_RATE},
        {"params": [rewards], "lr": JOINT_REWARD_LEARNING_RATE},
    ]
    _minimize_loss(tuned_planner, tensors, rewards, parameter_groups, steps, seed)
    return tuned_planner, (rewards.detach() * (1 - tensors.walls)).double().numpy()


def convert_to_tensors(demonstrations: Sequence[Demonstration]) -> GridTensors:
    """Return the walls and the choice frequencies of `demonstrations`, whose grids must have one shape."""
    shapes = {demonstration.grid.walls.shape for demonstration in demonstrations}
    if len(shapes) != 1:
        raise ValueError(f"the network needs one or more grids, all of one shape; got {sorted(shapes)}")
    walls = np.array([demonstration.grid.walls for demonstration in demonstrations], np.float32)
    frequencies = np.array(
        [demonstration.counts / demonstration.counts.sum() for demonstration in demonstrations], np.float32
    )
    choices = torch.tensor(frequencies.reshape(*walls.shape, -1)).permute(0, 3, 1, 2)
    return GridTensors(torch.tensor(walls), choices)


def _minimize_loss(
    planner: ValueIterationNetwork,
    tensors: GridTensors,
    rewards: torch.Tensor,
    parameter_groups: list[dict[str, Any]],
    epoch_count: int,
    seed: int = 0,
) -> None:
    """Minimize the L1-regularized loss by Adam, with learning rates that follow a cosine to 0.

    Args:
        planner: The network that gives the logits.
        tensors: The demonstrations.
        rewards: The rewards of their grids, shaped like `tensors.walls`.
        parameter_groups: Adam's parameter groups: the weights of `planner`, `rewards`, or both.
        epoch_count: The number of passes over `tensors`.
        seed: The seed of the order of the batches.
    """
    generator = torch.Generator().manual_seed(seed)
    batches = [
        batch
        for _ in range(validate_positive_int(epoch_count, "the number of epochs or steps"))
        for batch in torch.randperm(len(rewards), generator=generator).split(BATCH_SIZE)
    ]
    optimizer = torch.optim.Adam(parameter_groups, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        optimizer.zero_grad()
        loss = planner.compute_loss(tensors.walls[batch], rewards[batch], tensors.choices[batch])
        (loss + REWARD_L1_WEIGHT * rewards[batch].abs().mean()).backward()
        torch.nn.utils.clip_grad_norm_(planner.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        scheduler.step()
