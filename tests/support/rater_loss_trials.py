"""Trains a network that can memorize its labels on a buffer that grows in rounds, as PEBBLE's does."""

from dataclasses import dataclass

import torch
from scipy.stats import kendalltau

FEATURE_COUNT = 16
HIDDEN_SIZE = 64
BATCH_SIZE = 50
TEST_SIZE = 1000


@dataclass(frozen=True)
class Schedule:
    """How labels arrive. Each round adds `rows_per_round` rows, then trains `epoch_count` shuffled epochs."""

    round_count: int = 8
    rows_per_round: int = 200
    epoch_count: int = 5
    learning_rate: float = 1e-3
    raters_per_pair: int = 1
    row_copies: int | tuple[int, ...] = 1  # how often each row occurs, for all raters or by rater


def sample_rows(rationalities, schedule):
    """Return the features of each row, shape (n_rows, 2, n_features), chosen option first, and its rater.

    The true utility is feature 0.
    """
    row_count = schedule.round_count * schedule.rows_per_round
    features = torch.randn(row_count, 2, FEATURE_COUNT).repeat_interleave(schedule.raters_per_pair, dim=0)
    raters = torch.rand(row_count, len(rationalities)).argsort()[:, : schedule.raters_per_pair].ravel()
    logits = rationalities[raters] * (features[:, 0, 0] - features[:, 1, 0])
    is_first_chosen = torch.rand(len(raters)) < logits.sigmoid()
    features = features.where(is_first_chosen[:, None, None], features.flip(1))
    copy_counts = torch.tensor(schedule.row_copies).expand(len(rationalities))[raters]
    indices = torch.repeat_interleave(copy_counts)[:row_count]
    return features[indices], raters[indices]


def make_scaled_loss(rationalities):
    """Return the Bradley-Terry loss with the given β for each rater, as a function like `RaterLoss`."""
    scales = torch.tensor(rationalities, dtype=torch.float32)
    return lambda chosen, rejected, raters: torch.nn.functional.softplus(
        scales[raters] * (rejected - chosen)
    ).mean()


def train_in_rounds(seed, loss, rationalities, schedule):
    """Return Kendall's τ on unseen options, after training with `loss` on raters with `rationalities`."""
    torch.manual_seed(seed)
    features, raters = sample_rows(torch.tensor(rationalities, dtype=torch.float32), schedule)
    network = torch.nn.Sequential(
        torch.nn.Linear(FEATURE_COUNT, HIDDEN_SIZE),
        torch.nn.ReLU(),
        torch.nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
        torch.nn.ReLU(),
        torch.nn.Linear(HIDDEN_SIZE, 1),
        torch.nn.Flatten(-2),
    )
    optimizer = torch.optim.Adam(network.parameters(), schedule.learning_rate, fused=True)
    for buffer_size in range(schedule.rows_per_round, len(raters) + 1, schedule.rows_per_round):
        for _ in range(schedule.epoch_count):
            for batch in torch.randperm(buffer_size).split(BATCH_SIZE):
                optimizer.zero_grad()
                loss(*network(features[batch]).unbind(1), raters[batch]).backward()
                optimizer.step()

    test_features = torch.randn(TEST_SIZE, FEATURE_COUNT)
    with torch.no_grad():
        return kendalltau(network(test_features), test_features[:, 0]).statistic
