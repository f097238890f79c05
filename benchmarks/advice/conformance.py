"""Every learner on the same crowds: the loss with β estimated, relative to the loss with β fixed."""

from typing import NamedTuple

from benchmarks.tables import Table, format_estimate
from benchmarks.trials import run_trials
from tests.support.conformance import LEARNERS, measure_losses
from tests.support.crowds import CONFORMANCE_CROWDS


class RunSize(NamedTuple):
    """The number of seeds, and the `size` argument of `measure_losses`."""

    seed_count: int = 10
    size: int = 300


SLOW_LEARNERS = {"neural": RunSize(6, 150), "planning": RunSize(8, 40), "NetworkReward": RunSize(6, 300)}


def run_benchmark(quick):
    """Yield the percent change in loss from estimating β. With `quick`, only two learners are run."""
    rows = []
    for learner in ["table", "LinearReward"] if quick else LEARNERS:
        run_size = RunSize(1, 20) if quick else SLOW_LEARNERS.get(learner, RunSize())
        row = [learner.capitalize() if learner.islower() else f"`{learner}`"]
        for crowd in CONFORMANCE_CROWDS:
            losses = run_trials(measure_losses, run_size.seed_count, learner, crowd, run_size.size)
            row.append(format_estimate(100 * (losses.estimated - losses.fixed) / losses.fixed.mean(), 0))
        rows.append(row)
    yield Table("losses", ["Learner", *(name.capitalize() for name in CONFORMANCE_CROWDS)], rows)
