"""Von Neumann, Blackwell and linear winners."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from relrat_gym.preferences import blackwell_winner, linear_winner, von_neumann_winner

CYCLE = [[0.5, 0.6, 0.2], [0.4, 0.5, 0.7], [0.8, 0.3, 0.5]]


def make_two_option_tensor(*win_rates):
    win_rates = np.array(win_rates)
    diagonal = np.full(len(win_rates), 0.5)
    return np.array([[diagonal, win_rates], [1 - win_rates, diagonal]])


def make_random_tensor(seed, n_options, n_criteria):
    samples = np.random.default_rng(seed).normal(size=(n_options, n_options, n_criteria))
    return expit(samples - samples.swapaxes(0, 1))


def test_von_neumann_winner_of_a_cycle_ties_every_option():
    winner = von_neumann_winner(CYCLE)
    assert winner.weights == pytest.approx([1 / 3, 1 / 2, 1 / 6], abs=1e-12)
    assert winner.win_rates == pytest.approx(0.5)
    assert winner.reached and winner.distance == 0
    assert von_neumann_winner([[0.5]]).weights.tolist() == [1]


@pytest.mark.parametrize(
    ("win_rates", "thresholds", "weights", "distance"),
    [
        ((1, 0), (0.5, 0.5), (1 / 2, 1 / 2), 1 / 4),
        ((0.9, 0.3), None, (2 / 3, 1 / 3), 2 / 15),
        ((0.9, 0.3), (0.5, 0.3), (1, 0), 0),
        ((0.9, 0.3), 0.2, (2 / 3, 1 / 3), 0),  # the feasible mixture with the largest margin
    ],
)
def test_blackwell_winner_matches_hand_calculation(win_rates, thresholds, weights, distance):
    winner = blackwell_winner(make_two_option_tensor(*win_rates), thresholds)
    assert winner.weights == pytest.approx(weights, abs=1e-12)
    assert winner.distance == pytest.approx(distance, abs=1e-12)
    assert winner.reached == (distance == 0)


def test_half_spaces_constrain_the_winner():
    tensor = make_two_option_tensor(0.9, 0.3)
    winner = blackwell_winner(tensor, half_spaces=[([1, 3], 2.4)])
    assert (winner.weights.tolist(), winner.distance) == ([0, 1], pytest.approx(0.1))
    combined_winner = blackwell_winner(tensor, [0.5, 0], [([0, 2], 1)])
    assert combined_winner.weights == pytest.approx([2 / 3, 1 / 3])


def test_linear_winner_depends_on_the_criterion_weights():
    tensor = make_two_option_tensor(0.9, 0.3)
    assert linear_winner(tensor).weights.tolist() == [1, 0]
    assert linear_winner(tensor, [1, 3]).weights.tolist() == [0, 1]


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_blackwell_winner_matches_grid_search(seed, n_criteria):
    tensor = make_random_tensor(seed, 3, n_criteria)
    thresholds = np.random.default_rng(seed).random(n_criteria)
    mixtures = np.array([(a, b, 60 - a - b) for a in range(61) for b in range(61 - a)]) / 60
    min_distance = np.maximum(thresholds - np.tensordot(mixtures, tensor, 1), 0).max(axis=(1, 2)).min()
    assert min_distance - 0.02 <= blackwell_winner(tensor, thresholds).distance <= min_distance + 1e-9


@pytest.mark.parametrize("n_options", [2, 5, 30])
def test_von_neumann_winner_matches_nashpy(n_options):
    nashpy = pytest.importorskip("nashpy")
    matrix = make_random_tensor(n_options, n_options, 1)[:, :, 0]
    assert von_neumann_winner(matrix).weights == pytest.approx(
        nashpy.Game(matrix).linear_program()[0], abs=1e-8
    )


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        ((0, 1, 1), 1.2, "tensor[0, 1, 1] is 1.2, which is not a probability"),
        ((1, 0, 0), np.nan, "tensor[1, 0, 0] is nan, which is not a probability; write 0.5"),
        ((1, 0, 1), 0.6, "tensor[0, 1, 1] is 0.3 and tensor[1, 0, 1] is 0.6"),
        ((1, 1, 0), 0, "tensor[1, 1, 0] is 0; an option against itself"),
    ],
)
def test_error_names_the_invalid_entry(index, value, message):
    tensor = make_two_option_tensor(0.9, 0.3)
    tensor[index] = value
    with pytest.raises(ValueError, match=re.escape(message)):
        blackwell_winner(tensor)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tensor": CYCLE}, r"\(option, option, criterion\), not \(3, 3\)"),
        ({"tensor": np.full((3, 2, 2), 0.5)}, r"not \(3, 2, 2\)"),
        ({"tensor": [[[0.5]], []]}, "rectangular"),
        ({"tensor": np.full((1500, 1500, 1), 0.5)}, "too many"),
        ({"thresholds": [0.5] * 3}, "1 or 2 values"),
        ({"thresholds": 60}, "between 0 and 1, not 60"),
        ({"half_spaces": [([1, -1], 0)]}, "none negative"),
        ({"half_spaces": [([0, 0], 0)]}, "not all 0"),
        ({"half_spaces": ([1, 1], 1)}, "weights must be 2 numbers"),
        ({"half_spaces": [[1, 1, 1]]}, "a pair"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        blackwell_winner(**{"tensor": make_two_option_tensor(0.9, 0.3), **arguments})
