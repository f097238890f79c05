"""The multilayer perceptron behind `utility="neural"`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from relrat_agents.common.adamw import FusedAdamW
from relrat_agents.common.cnn import ImageFeatureExtractor, torch
from relrat_agents.common.seeding import seed_torch_cpu
from relrat_gym._utils.forking import limit_torch_threads_after_fork
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.envs.utils.encoding import SpaceEncoder

HIDDEN_SIZE = 64  # the units in each of the two hidden layers, and so part of the file format
MAX_INPUT_SIZE = 100_000  # bounds the memory of the first layer and of the stored observations
MIN_INPUT_STD = 1e-9  # an input that varies less than this is constant, and is not rescaled

# Maps (answer indices, network outputs for those answers) to d(log-likelihood) / d(outputs).
ScoreFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The hyperparameters of `MultilayerPerceptron.train`.

    Attributes:
        batch_size: The answers in a minibatch.
        learning_rate: AdamW's rate in the first half of the steps. It then decays linearly towards 0.
        weight_decay: AdamW's decoupled weight decay.
        epoch_count: The passes over the answers in each call.
        min_step_count: The minimum number of gradient steps in each call.
        max_standardization_samples: The maximum number of answers from which the inputs' mean and standard
            deviation are estimated.
    """

    batch_size: int = 128
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    epoch_count: int = 8
    min_step_count: int = 60
    max_standardization_samples: int = 2048


DEFAULT_TRAINING_CONFIG = TrainingConfig()


class _HiddenLayers(NamedTuple):
    """The activations of the two hidden layers, each of shape (n_rows, HIDDEN_SIZE)."""

    first: Any
    second: Any


class MultilayerPerceptron:
    """A network with two hidden ReLU layers, on flattened observations. Images first pass through a CNN.

    The layers are stored as NumPy arrays, whose forward pass on one row is several times faster than torch's.

    Args:
        space: The observation space.
        n_outputs: The size of the linear output layer, whose weights start at 0.
        rng: Draws the initial weights and the minibatches.
        config: The training hyperparameters.

    Raises:
        ValueError: If the encoded observation has more than `MAX_INPUT_SIZE` inputs.
    """

    def __init__(
        self,
        space: gym.Space,
        n_outputs: int,
        rng: np.random.Generator,
        config: TrainingConfig = DEFAULT_TRAINING_CONFIG,
    ) -> None:
        self.encoder = SpaceEncoder(space)
        self.rng = rng
        self.config = config
        input_size = self.encoder.n_features
        if input_size > MAX_INPUT_SIZE:
            raise ValueError(
                f"utility='neural' takes up to {MAX_INPUT_SIZE:,} inputs and {space} has {input_size:,}; "
                "shrink the observation, or pass a feature function as utility"
            )
        self.input_mean = np.zeros(input_size)
        self.input_std = np.ones(input_size)
        self.image_extractor = None
        if self.encoder.image_regions:
            with seed_torch_cpu(rng.integers(2**32)), limit_torch_threads_after_fork():
                self.image_extractor = ImageFeatureExtractor(input_size, self.encoder.image_regions)
        fan_in = self.image_extractor.output_size if self.image_extractor else input_size
        self.parameters = {  # by saved key
            "weights0": rng.normal(0, fan_in**-0.5, (fan_in, HIDDEN_SIZE)),
            "weights1": rng.normal(0, HIDDEN_SIZE**-0.5, (HIDDEN_SIZE, HIDDEN_SIZE)),
            "biases0": rng.normal(0, 0.1, HIDDEN_SIZE),
            "biases1": rng.normal(0, 0.1, HIDDEN_SIZE),
            "weights2": np.zeros((HIDDEN_SIZE, n_outputs)),
        }

    @property
    def output_weights(self) -> np.ndarray:
        """The weights of the output layer, shape (HIDDEN_SIZE, n_outputs)."""
        return self.parameters["weights2"]

    def compute_hidden_layer(self, rows: np.ndarray) -> np.ndarray:
        """Return the last hidden layer, shape (n_rows, HIDDEN_SIZE), for flattened observations `rows`."""
        if not self.image_extractor:
            return _apply_hidden_layers(self._standardize_inputs(rows), self.parameters).second
        batch_size = self.config.batch_size
        activations = []
        with torch.no_grad(), limit_torch_threads_after_fork():
            for start in range(0, len(rows), batch_size):
                features = self._extract_features(rows[start : start + batch_size])
                activations.append(_apply_hidden_layers(features.numpy(), self.parameters).second)
        return np.vstack(activations)

    @limit_torch_threads_after_fork()
    def train(self, rows: np.ndarray, row_indices: np.ndarray, compute_scores: ScoreFunction) -> None:
        """Maximize the log-likelihood of a set of answers with AdamW, from the current parameters.

        Args:
            rows: Flattened observations, shape (n_rows, n_columns).
            row_indices: The index in `rows` of each answer's observation, shape (n_answers,).
            compute_scores: Maps a minibatch's answer indices, shape (batch_size,), and outputs, shape
                (batch_size, n_outputs), to the gradient of the log-likelihood in those outputs.
        """
        config = self.config
        self._fit_standardization(rows, row_indices)
        tensors = {key: torch.tensor(array, dtype=torch.float32) for key, array in self.parameters.items()}
        trainable = [*tensors.values(), *(self.image_extractor.parameters() if self.image_extractor else ())]
        optimizer = FusedAdamW(config.weight_decay)
        step_count = max(config.min_step_count, config.epoch_count * len(row_indices) // config.batch_size)
        minibatches = self.rng.integers(len(row_indices), size=(step_count, config.batch_size))
        for step, answer_indices in enumerate(minibatches):
            features = self._extract_features(rows[row_indices[answer_indices]])
            hidden_layers = _apply_hidden_layers(features.detach(), tensors)
            outputs = hidden_layers.second @ tensors["weights2"]
            loss_gradient = -compute_scores(answer_indices, outputs.numpy()) / config.batch_size
            _backpropagate_gradient(torch.from_numpy(loss_gradient).float(), features, hidden_layers, tensors)
            optimizer.apply_gradients(trainable, config.learning_rate * min(1, 2 * (1 - step / step_count)))
        self.parameters = {key: tensor.double().numpy() for key, tensor in tensors.items()}

    def get_state(self) -> dict[str, np.ndarray]:
        """Return views of the input statistics and of all parameters, by saved key."""
        filters = self.image_extractor.state_dict() if self.image_extractor else {}
        return {
            "centre": self.input_mean,
            "size": self.input_std,
            **self.parameters,
            **{key: tensor.numpy() for key, tensor in filters.items()},
        }

    def set_state(self, state: SavedState) -> None:
        """Overwrite the input statistics and the parameters with `state`, a result of `get_state`."""
        if self.image_extractor and self.image_extractor.state_dict().keys().isdisjoint(state):
            # The file has no filters: its network takes each pixel as an input of the first layer.
            self.image_extractor = None
            self.parameters["weights0"] = np.empty((self.encoder.n_features, HIDDEN_SIZE))
        for key, array in self.get_state().items():
            array[...] = state.get_array(key, array.shape, finite=True)

    def _fit_standardization(self, rows: np.ndarray, row_indices: np.ndarray) -> None:
        """Estimate each continuous input's mean and std from an even subsample of `rows[row_indices]`."""
        is_continuous = self.encoder.continuous_mask
        if not is_continuous.any():
            return
        stride = math.ceil(len(row_indices) / self.config.max_standardization_samples)
        inputs = self.encoder(rows[row_indices[::stride]], scaled=False)[:, is_continuous]
        std = inputs.std(axis=0)
        self.input_mean[is_continuous] = inputs.mean(axis=0)
        self.input_std[is_continuous] = np.where(std > MIN_INPUT_STD, std, 1)

    def _standardize_inputs(self, rows: np.ndarray) -> np.ndarray:
        """Return the encoded and standardized inputs, shape (n_rows, n_features), for `rows`."""
        return (self.encoder(rows, scaled=False) - self.input_mean) / self.input_std

    def _extract_features(self, rows: np.ndarray) -> Any:
        """Return the input of the first hidden layer for `rows`, as a float32 tensor."""
        inputs = torch.from_numpy(self._standardize_inputs(rows)).float()
        return self.image_extractor(inputs) if self.image_extractor else inputs


def _apply_hidden_layers(inputs: Any, parameters: Mapping[str, Any]) -> _HiddenLayers:
    """Return both hidden layers. `inputs` and `parameters` are either all arrays or all tensors."""
    first_layer = (inputs @ parameters["weights0"] + parameters["biases0"]).clip(0)
    second_layer = (first_layer @ parameters["weights1"] + parameters["biases1"]).clip(0)
    return _HiddenLayers(first_layer, second_layer)


def _backpropagate_gradient(
    output_gradient: Any, inputs: Any, hidden_layers: _HiddenLayers, parameters: Mapping[str, Any]
) -> None:
    """Set the `grad` of each of `parameters`. At this size, autograd's overhead exceeds the arithmetic.

    Args:
        output_gradient: The loss's gradient in the outputs, shape (n_rows, n_outputs).
        inputs: The first layer's inputs. If a CNN computed them, autograd continues through it.
        hidden_layers: The activations for `inputs`.
        parameters: The layers' tensors, by saved key.
    """
    # The sign of a ReLU's output is its derivative.
    second_gradient = (output_gradient @ parameters["weights2"].T) * hidden_layers.second.sign()
    first_gradient = (second_gradient @ parameters["weights1"].T) * hidden_layers.first.sign()
    parameters["weights2"].grad = hidden_layers.second.T @ output_gradient
    parameters["weights1"].grad = hidden_layers.first.T @ second_gradient
    parameters["biases1"].grad = second_gradient.sum(dim=0)
    parameters["weights0"].grad = inputs.detach().T @ first_gradient
    parameters["biases0"].grad = first_gradient.sum(dim=0)
    if inputs.requires_grad:
        inputs.backward(first_gradient @ parameters["weights0"].T)
