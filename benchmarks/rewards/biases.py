"""Rewards inferred from biased demonstrators: four networks (Shah et al. 2019), and the exact planner.

Each result is cached under results/biases/, so a stopped run resumes. A finished run deletes its cache.
"""

import shutil
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.tables import Table
from benchmarks.timing import Stopwatch
from benchmarks.trials import RESULTS_DIRECTORY, estimate_ratio, run_trials
from relrat_agents import biases
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_gym._utils.storage import open_saved_arrays, save_arrays
from relrat_gym.envs.biased_planning import Bias
from relrat_gym.envs.grid import random_grid
from relrat_gym.feedback.demonstrators import BIASES
from relrat_gym.reports.style import create_plot
from relrat_gym.reports.terminal import print_table
from tests.support.crowds import NOISE_FREE_DEMONSTRATORS as NOISE_FREE

NOISY = [f"noisy {name}" for name in NOISE_FREE]
CONDITIONS = NOISE_FREE + NOISY
RISK_AVERSE = ["risk-averse", "noisy risk-averse"]  # outside the exact planner's family of biases
BASELINE_METHODS = ["Optimal", "Boltzmann"]
LEARNED_METHODS = ["Algorithm 1", "Algorithm 2"]
NETWORK_METHODS = BASELINE_METHODS + LEARNED_METHODS
EXACT_BIAS_METHODS = ["Exact", "Exact, none known"]
EXACT_METHODS = [*EXACT_BIAS_METHODS, "Exact Boltzmann"]
ALL_METHODS = NETWORK_METHODS + EXACT_METHODS
METHODS_BY_CONDITION = dict.fromkeys(CONDITIONS, ALL_METHODS) | {
    name: ["Boltzmann", *EXACT_METHODS] for name in RISK_AVERSE
}
MATCH_TOLERANCE = 5  # percentage points by which one method may trail another and still match it


class MethodResult(NamedTuple):
    """The true value of the inferred policy on each test grid, the CPU seconds, and the reported bias."""

    values: np.ndarray
    seconds: float
    report: str


class SeedResult(NamedTuple):
    """The optimal value of each test grid, and the `MethodResult` by (condition, method)."""

    optimal_values: np.ndarray
    methods: dict[tuple[str, str], MethodResult]


@dataclass(frozen=True)
class BiasExperiment:
    """The sizes of a run, and the trials of one seed."""

    seed_count: int = 2
    train_grid_count: int = 5000
    exact_train_grid_count: int = 20
    test_grid_count: int = 100
    grid_size: int = 14
    epoch_count: int = 20
    inference_step_count: int = 100

    @property
    def cache_directory(self):
        """The directory of the results of an unfinished run with these sizes."""
        return RESULTS_DIRECTORY / "biases" / f"{self.train_grid_count}-train-{self.test_grid_count}-test"

    def sample_grids(self, seed, train_count=0):
        """Return the test grids for `seed`, and `train_count` grids whose rewards are known."""
        rng = np.random.default_rng(seed)
        grids = [random_grid(rng, self.grid_size) for _ in range(self.test_grid_count + train_count)]
        return grids[: self.test_grid_count], grids[self.test_grid_count :]

    def load_or_compute(self, key, compute):
        """Return the dict of arrays that `compute()` returns, from the cache entry `key` if it exists."""
        path = self.cache_directory / f"{key}.npz"
        if not path.exists():
            save_arrays(path, "result", 1, {}, compute())
        with open_saved_arrays(path, "result", 1) as (_, arrays):
            return arrays

    def load_or_train_planner(self, seed, condition):
        """Return a network that imitates the demonstrator `condition`, and its training's CPU seconds."""
        path = self.cache_directory / f"{seed}-{condition}-network.npz"

        def train_and_save():
            _, grids = self.sample_grids(seed, self.train_grid_count)
            demonstrations = biases.demonstrate(grids, BIASES[condition])
            with Stopwatch(time.process_time) as stopwatch:
                biases.train_planner(demonstrations, self.epoch_count, seed).save(path)
            return {"seconds": stopwatch.seconds}

        seconds = self.load_or_compute(f"{seed}-{condition}-training", train_and_save)["seconds"]
        return biases.ValueIterationNetwork.load(path), seconds

    def infer_rewards(self, method, test_demonstrations, train_demonstrations, network, seed):
        """Return the rewards that `method` infers from `test_demonstrations`, and the bias that it reports.

        Only "Exact" uses `train_demonstrations`, and only `NETWORK_METHODS` use `network`.
        """
        if method == "Exact Boltzmann":
            return biases.fit_rewards(test_demonstrations, Bias(rationality=1.0)), ""
        if method in EXACT_BIAS_METHODS:
            result = biases.learn_bias(test_demonstrations, train_demonstrations if method == "Exact" else [])
            return result.rewards, str(result)
        if method == "Algorithm 2":
            _, rewards = biases.tune_jointly(network, test_demonstrations, self.inference_step_count, seed)
            return rewards, ""
        return biases.infer_rewards(network, test_demonstrations, self.inference_step_count), ""

    def run_method(self, seed, condition, method):
        """Return the fields of the `MethodResult` of `method` on the demonstrator `condition`."""
        test_grids, train_grids = self.sample_grids(seed, self.exact_train_grid_count)
        test_demonstrations = [
            demonstration.without_rewards()
            for demonstration in biases.demonstrate(test_grids, BIASES[condition])
        ]
        train_demonstrations = biases.demonstrate(train_grids, BIASES[condition])
        network = None
        training_seconds = 0.0
        if method in NETWORK_METHODS:
            imitated_condition = {"Boltzmann": "noisy optimal", "Algorithm 1": condition}.get(
                method, "optimal"
            )
            network, training_seconds = self.load_or_train_planner(seed, imitated_condition)
        with Stopwatch(time.process_time) as stopwatch:
            rewards, report = self.infer_rewards(
                method, test_demonstrations, train_demonstrations, network, seed
            )
        return MethodResult(
            biases.compute_true_values(test_grids, rewards), training_seconds + stopwatch.seconds, report
        )._asdict()

    def run_seed(self, seed):
        """Return the `SeedResult` of every method in every condition, for `seed`."""
        test_grids, _ = self.sample_grids(seed)
        results = {}
        for condition, methods in METHODS_BY_CONDITION.items():
            for method in methods:
                fields = self.load_or_compute(
                    f"{seed}-{condition}-{method}", partial(self.run_method, seed, condition, method)
                )
                results[condition, method] = MethodResult(**fields)
        return SeedResult(
            biases.compute_true_values(test_grids, [grid.rewards for grid in test_grids]), results
        )


def average_values(results, method, conditions):
    """Return the values of `method` in the stacked `results` by (seed, grid), averaged over `conditions`."""
    return np.mean([results.methods[condition, method].values for condition in conditions], axis=0)


def estimate_percent(results, values):
    """Return `values` as a percentage of `results.optimal_values`, and its standard error over grids."""
    return 100 * np.array(estimate_ratio(values, results.optimal_values))


def build_values_table(results):
    """Return each method's percentage of the optimal value in `results`, by demonstrator."""

    def format_cell(method, conditions):
        if method not in METHODS_BY_CONDITION[conditions[0]]:
            return ""
        return "{:.1f} ± {:.1f}".format(
            *estimate_percent(results, average_values(results, method, conditions))
        )

    def format_row(label, conditions):
        return [label, *(format_cell(method, conditions) for method in ALL_METHODS)]

    has_reward = results.optimal_values > 0
    per_grid_row = ["all 12, grid by grid"]
    seconds_row = ["CPU seconds"]
    for method in ALL_METHODS:
        fractions = (
            average_values(results, method, CONDITIONS)[has_reward] / results.optimal_values[has_reward]
        )
        per_grid_row.append(f"{100 * fractions.mean():.1f}")
        seconds_row.append(
            f"{np.mean([results.methods[condition, method].seconds for condition in CONDITIONS]):.2f}"
        )
    rows = [
        *(format_row(condition, [condition]) for condition in CONDITIONS),
        format_row("noise-free", NOISE_FREE),
        format_row("noisy", NOISY),
        [f"**{cell}**" for cell in format_row("all 12", CONDITIONS)],
        per_grid_row,
        seconds_row,
        *(format_row(condition, [condition]) for condition in RISK_AVERSE),
    ]
    return Table("values", ["Demonstrator", *ALL_METHODS], rows)


def format_finding(results, claim, method, baseline, conditions, threshold=0):
    """Return the row for `claim`: a test at two standard errors of `method` − `baseline` > `threshold`.

    The values in `results` are averaged over `conditions`.
    """
    differences = average_values(results, method, conditions) - average_values(results, baseline, conditions)
    difference, error = estimate_percent(results, differences)
    seed_differences = 100 * differences.sum(axis=1) / results.optimal_values.sum(axis=1)
    if len(seed_differences) > 1:  # the variance from training a network shows only between seeds
        error = max(error, compute_standard_error(seed_differences))
    verdict = "Unclear"
    if abs(difference - threshold) > 2 * error:
        verdict = "Holds" if difference > threshold else "Fails"
    seed_cell = ", ".join(f"{value:.1f}" for value in seed_differences)
    return [claim, f"{method} − {baseline}", f"{difference:.1f} ± {error:.1f}", seed_cell, verdict]


def build_findings_table(results):
    """Return the paired test of each claim on `results`."""

    def find_best_method(methods, conditions):
        return max(methods, key=lambda method: average_values(results, method, conditions).mean())

    format_claim = partial(format_finding, results)
    rows = [format_claim("Assuming Boltzmann suits noisy people", "Boltzmann", "Optimal", NOISY)]
    for method in LEARNED_METHODS:
        for label, conditions in {"noise-free": NOISE_FREE, "noisy": NOISY}.items():
            claim = f"{method} matches the better baseline, {label}"
            rows.append(
                format_claim(
                    claim,
                    method,
                    find_best_method(BASELINE_METHODS, conditions),
                    conditions,
                    -MATCH_TOLERANCE,
                )
            )
    claim = "An exact planner with no bias beats the best network"
    rows.append(
        format_claim(claim, "Exact Boltzmann", find_best_method(NETWORK_METHODS, CONDITIONS), CONDITIONS)
    )
    claim = "Learning the bias helps an exact planner"
    rows += [format_claim(claim, method, "Exact Boltzmann", CONDITIONS) for method in EXACT_BIAS_METHODS]
    claim = "It does no harm under risk aversion, which is outside its family"
    rows += [
        format_claim(claim, "Exact", baseline, RISK_AVERSE) for baseline in ("Exact Boltzmann", "Boltzmann")
    ]
    return Table("findings", ["Claim", "Difference", "Points", "By seed", "Verdict"], rows)


def print_reports(results):
    """Print the first line of each `learn_bias` report in `results`."""
    rows = [
        [condition, seed, method, report.splitlines()[0]]
        for method in EXACT_BIAS_METHODS
        for condition in METHODS_BY_CONDITION
        for seed, report in enumerate(results.methods[condition, method].report)
    ]
    print_table("What the exact planner reports", ["Demonstrator", "Seed", "Method", "Report"], rows)


def plot_values(results):
    """Plot the percentage of the optimal value for five methods in `results`, with 95% intervals."""
    with create_plot(RESULTS_DIRECTORY / "biases.png", 2, 1, (10, 6.5), sharey=True) as panels:
        for axes, (title, conditions) in zip(
            panels, {"Noise-free": NOISE_FREE, "Noisy": NOISY}.items(), strict=True
        ):
            positions = np.arange(len(conditions))
            for index, method in enumerate([*NETWORK_METHODS, "Exact"]):
                estimates = [
                    estimate_percent(results, results.methods[name, method].values) for name in conditions
                ]
                heights, errors = np.transpose(estimates)
                axes.bar(positions + 0.17 * (index - 2), heights, 0.16, yerr=1.96 * errors, label=method)
            axes.set(title=f"{title} demonstrators", ylabel="% of the optimal value")
            axes.set_xticks(positions, NOISE_FREE)
            axes.grid(axis="x", visible=False)
        axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)


def run_benchmark(quick):
    """Yield each method's results, and the tests of the claims."""
    experiment = BiasExperiment()
    if quick:
        experiment = BiasExperiment(
            seed_count=1,
            train_grid_count=32,
            exact_train_grid_count=2,
            test_grid_count=2,
            grid_size=8,
            epoch_count=1,
            inference_step_count=3,
        )
    results = run_trials(experiment.run_seed, experiment.seed_count, first_seed=0)
    yield build_values_table(results)
    yield build_findings_table(results)
    print_reports(results)
    plot_values(results)
    shutil.rmtree(experiment.cache_directory)  # cached results would hide a later regression
