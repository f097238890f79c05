"""Q-values and policies of biased planners."""

import math

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym.envs.biased_planning import Bias, compute_delayed_q_values
from relrat_gym.envs.model import exact_model, value_iteration


@pytest.fixture(scope="module", params=["GridWorld-v0", "FrozenLake-v1", "PacMan5x5-v0"])
def model(request):
    return exact_model(gym.make(request.param))


@pytest.mark.parametrize(
    "bias",
    [Bias(), Bias(impatience=1e-12), Bias(impatience=1e-12, sophisticated=True), Bias(confidence=1 + 1e-12)],
)
def test_infinitesimal_bias_gives_optimal_q_values(model, bias):
    assert np.allclose(compute_delayed_q_values(model, bias)[0], value_iteration(model, 0.95), atol=1e-6)


def test_noisy_policies_match_closed_form():
    q_values = np.array([[1.0, 0.0], [3.0, 3.0]])
    assert Bias(lapse=0.2).compute_policy(q_values) == pytest.approx(np.array([[0.9, 0.1], [0.5, 0.5]]))
    assert Bias(rationality=math.log(3)).compute_policy(q_values)[0] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("impatience", -1),
        ("confidence", 0),
        ("horizon", 0),
        ("horizon", 2.5),
        ("max_delay", 10**6),
        ("lapse", 2),
        ("rationality", math.nan),
        ("risk_aversion", "high"),
    ],
)
def test_bias_rejects_invalid_field(name, value):
    with pytest.raises(ValueError, match=name):
        Bias(**{name: value})
