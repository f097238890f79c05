"""`RaterLoss()` with no arguments, on a label buffer that grows in rounds and on pairs that repeat."""

from dataclasses import replace

import numpy as np
import torch

from benchmarks.tables import Mean, Table
from benchmarks.trials import estimate_ratio, run_trials
from relrat_agents.rewards import RaterLoss
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from tests.support.rater_loss_trials import Schedule, make_scaled_loss, train_in_rounds

MIXED_CROWD = (3, 3, 1, 0, -3)
NOISY_CROWD = (2, 2, 0, 0, -2)
GUESSING_CROWD = (2, 2, 0, 0, 0, 0)
LONG_ROUNDS = Schedule(round_count=10, rows_per_round=100, epoch_count=10, learning_rate=3e-3)
SEED_COUNT = 10
LONG_ROUNDS_SEED_COUNT = 3
SETTINGS = [
    ("Rounds", Schedule(), MIXED_CROWD),
    ("Rounds", Schedule(), GUESSING_CROWD),
    ("Rounds", Schedule(), NOISY_CROWD),
    ("Rounds, three raters on each pair", Schedule(raters_per_pair=3), NOISY_CROWD),
    ("Rounds, every row twice", Schedule(row_copies=2), NOISY_CROWD),
    ("Rounds, guessers' rows three times", Schedule(row_copies=(1, 1, 3, 3, 1)), NOISY_CROWD),
    ("Long rounds", LONG_ROUNDS, NOISY_CROWD),
]


def compare_losses(seed, rationalities, schedule):
    """Return Kendall's τ of each loss by name, for raters with `rationalities` on `schedule`."""
    torch.set_num_threads(1)
    true_rationalities = np.array(rationalities) / compute_rationality_unit(np.array(rationalities))
    losses = {
        "fixed": make_scaled_loss(np.ones(len(rationalities))),
        "estimated": RaterLoss(),
        "true": make_scaled_loss(true_rationalities),
    }
    return {name: train_in_rounds(seed, loss, rationalities, schedule) for name, loss in losses.items()}


def run_benchmark(quick):
    """Yield Kendall's τ of each loss in each of `SETTINGS`, and the fraction of the gap that is closed."""
    rows = []
    for name, schedule, rationalities in SETTINGS:
        trial_schedule = replace(schedule, epoch_count=1) if quick else schedule
        seed_count = LONG_ROUNDS_SEED_COUNT if schedule == LONG_ROUNDS else SEED_COUNT
        results = run_trials(compare_losses, 2 if quick else seed_count, rationalities, trial_schedule)
        fixed, estimated, true = results.values()
        closed_fraction, standard_error = estimate_ratio(estimated - fixed, true - fixed)
        rows.append(
            [
                name,
                ", ".join(map(str, rationalities)),
                *(Mean(taus, 2) for taus in (fixed, estimated, true)),
                f"{100 * closed_fraction:.0f} ± {100 * standard_error:.0f}%",
                f"{np.sum(estimated - fixed > 0.8 * (true - fixed))} of {len(estimated)}",
            ]
        )
    headings = ["Training", "Raters' β", "Fixed β", "`RaterLoss()`", "True β", "Gap closed"]
    yield Table("rounds", [*headings, "Seeds above 80%"], rows)
