"""`FusedAdamW` and the perceptron's backpropagation, against `torch.optim` and autograd."""

from copy import deepcopy

import pytest
import torch

from relrat_agents.common import mlp
from relrat_agents.common.adamw import FusedAdamW


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
def test_adamw_matches_torch_when_some_parameters_have_no_gradient(dtype):
    generator = torch.Generator().manual_seed(0)
    actual = [torch.randn(3, 2, dtype=each, generator=generator) for each in (dtype, dtype, torch.float32)]
    expected = deepcopy(actual)
    optimizer = FusedAdamW(weight_decay=0.5)
    torch_optimizer = torch.optim.AdamW(expected, weight_decay=0.5)
    for step, learning_rate in enumerate([0.1, 0.1, 0.05, 0.02, 0.01]):
        torch_optimizer.zero_grad()
        for index in {0, 1, 2} - {step}:
            actual[index].grad = torch.randn(3, 2, dtype=actual[index].dtype, generator=generator)
            expected[index].grad = actual[index].grad.clone()
        optimizer.apply_gradients(actual, learning_rate)
        torch_optimizer.param_groups[0]["lr"] = learning_rate
        torch_optimizer.step()
    torch.testing.assert_close(actual, expected)


def test_backpropagation_matches_autograd():
    generator = torch.Generator().manual_seed(0)
    shapes = {"weights0": (3, 5), "biases0": (5,), "weights1": (5, 4), "biases1": (4,), "weights2": (4, 2)}
    parameters = {
        key: torch.randn(shape, generator=generator).requires_grad_() for key, shape in shapes.items()
    }
    inputs = torch.randn(20, 3, generator=generator).requires_grad_()
    output_gradient = torch.randn(20, 2, generator=generator)
    tensors = [inputs, *parameters.values()]
    hidden_layers = mlp._apply_hidden_layers(inputs, parameters)
    expected = torch.autograd.grad(hidden_layers.second @ parameters["weights2"], tensors, output_gradient)

    with torch.no_grad():
        mlp._backpropagate_gradient(output_gradient, inputs, hidden_layers, parameters)
    torch.testing.assert_close([tensor.grad for tensor in tensors], expected)
