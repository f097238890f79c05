"""Section 4 and appendix A of the paper, and the Fisher analysis of the cost of estimating β."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.paper._ranking_task import UTILITIES, fit_utilities, sample_answers
from benchmarks.tables import Table
from benchmarks.trials import RESULTS_DIRECTORY, run_trials, stack_results
from relrat_gym.feedback.wrappers.settings import PAPER_RATIONALITIES
from relrat_gym.preferences.analysis.information import (
    compute_answer_bits,
    compute_fisher_covariance,
    compute_jensen_gap,
)
from relrat_gym.reports.style import GREY, create_plot
from relrat_gym.reports.terminal import print_table
from tests.support.crowds import RATIONALITIES_BY_TASK

UTILITY_DIFFERENCE = 0.5
PAPER_ACCURACIES = expit(np.array(PAPER_RATIONALITIES) * UTILITY_DIFFERENCE)
TRUE_RATIONALITY = 2.0
ASSUMED_RATIONALITIES = np.array([0.5, 1, 2, 4, 8])
ITEM_COUNTS = [3, 4, 8, 16, 32]
ANSWERS_PER_ITEM = 400  # from each trainer
RATIONALITIES = np.array(RATIONALITIES_BY_TASK["fisher_information"])


class EstimationCost(NamedTuple):
    """The squared error of the utilities with β estimated, divided by that with β known."""

    predicted: float
    simulated: float
    standard_error: float


def measure_utility_scales():
    """Return the factor by which each of `ASSUMED_RATIONALITIES` scales the fitted utilities."""
    answers = sample_answers(UTILITIES, np.array([TRUE_RATIONALITY]), 10**8, np.random.default_rng(0))
    estimates = [
        fit_utilities(answers, len(UTILITIES), "ideal", np.array([beta])) for beta in ASSUMED_RATIONALITIES
    ]
    return np.ptp(estimates, axis=1) / np.ptp(UTILITIES)


def measure_squared_errors(seed, utilities):
    """Return the squared error in estimating the centred `utilities`, with β estimated and with β known."""
    rng = np.random.default_rng(seed)
    answers = sample_answers(utilities, RATIONALITIES, ANSWERS_PER_ITEM * len(utilities), rng)
    estimates = [fit_utilities(answers, len(utilities), arm, RATIONALITIES) for arm in ("estimated", "ideal")]
    return [np.sum((estimate - estimate.mean() - utilities) ** 2) for estimate in estimates]


def measure_estimation_cost(item_count, trial_count):
    """Return the `EstimationCost` over `trial_count` trials, for `item_count` utilities from −1 to 1."""
    utilities = np.linspace(-1, 1, item_count)
    variance_estimated = np.trace(compute_fisher_covariance(utilities, RATIONALITIES, True))
    variance_known = np.trace(compute_fisher_covariance(utilities, RATIONALITIES, False))
    estimated_errors, known_errors = run_trials(
        measure_squared_errors, trial_count, utilities, first_seed=0
    ).T
    ratio = estimated_errors.mean() / known_errors.mean()
    error = np.std(estimated_errors - ratio * known_errors) / np.sqrt(trial_count) / known_errors.mean()
    return EstimationCost(variance_estimated / variance_known, ratio, error)


def plot_information(scales, costs):
    """Plot the bits in an answer, the utility `scales` and the stacked estimation `costs`."""
    with create_plot(RESULTS_DIRECTORY / "information.png", 1, 3, (13, 4)) as (
        bits_axes,
        scale_axes,
        fisher_axes,
    ):
        probabilities = np.linspace(0, 1, 201)
        bits_axes.plot(probabilities, compute_answer_bits(probabilities), color=GREY)
        bits_axes.plot(
            PAPER_ACCURACIES, compute_answer_bits(PAPER_ACCURACIES), "o", label="β = 1, 10, 0.1 at gap 0.5"
        )
        bits_axes.plot(
            PAPER_ACCURACIES.mean(), compute_answer_bits(PAPER_ACCURACIES).mean(), "^", label="kept apart"
        )
        bits_axes.plot(
            PAPER_ACCURACIES.mean(), compute_answer_bits(PAPER_ACCURACIES.mean()), "v", label="pooled"
        )
        bits_axes.set(
            xlabel="Probability of a correct answer", ylabel="Bits", title="Information in an answer"
        )
        expected_scales = TRUE_RATIONALITY / ASSUMED_RATIONALITIES
        scale_axes.loglog(ASSUMED_RATIONALITIES, expected_scales, color=GREY, label="β / assumed", base=2)
        scale_axes.plot(ASSUMED_RATIONALITIES, scales, "o", label="fitted")
        scale_axes.set(xlabel="Assumed β", ylabel="Scale of utilities", title="A wrong β only rescales")
        fisher_axes.semilogx(ITEM_COUNTS, costs.predicted, color=GREY, label="Fisher", base=2)
        fisher_axes.errorbar(
            ITEM_COUNTS, costs.simulated, 1.96 * costs.standard_error, fmt="o", capsize=3, label="simulated"
        )
        fisher_axes.set(
            xlabel="Items", ylabel="Squared error, estimated / known", title="The cost of estimating β"
        )
        for axes in (bits_axes, scale_axes, fisher_axes):
            axes.legend()


def run_benchmark(quick):
    """Yield the bits in an answer, and the cost of estimating β."""
    bits = compute_answer_bits(PAPER_ACCURACIES).mean()
    pooled_bits = bits - compute_jensen_gap(PAPER_RATIONALITIES, UTILITY_DIFFERENCE)
    yield Table("bits", ["Trainer known", "Trainer unknown"], [[f"{bits:.3f}", f"{pooled_bits:.3f}"]])

    scales = measure_utility_scales()
    rows = [
        [beta, f"{scale:.3f}", f"{TRUE_RATIONALITY / beta:.3f}"]
        for beta, scale in zip(ASSUMED_RATIONALITIES, scales, strict=True)
    ]
    print_table("Scale of the utilities when the true β is 2", ["Assumed β", "Fitted", "β / assumed"], rows)

    costs = [measure_estimation_cost(count, 5 if quick else 300) for count in ITEM_COUNTS]
    rows = [
        ["Squared error, estimated / known β: Fisher", *(f"{cost.predicted:.3f}" for cost in costs)],
        ["Simulated", *(f"{cost.simulated:.3f} ± {cost.standard_error:.3f}" for cost in costs)],
    ]
    yield Table("estimation_cost", ["Items", *map(str, ITEM_COUNTS)], rows)
    plot_information(scales, stack_results(costs))
