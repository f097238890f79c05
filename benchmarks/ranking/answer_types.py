"""Rankings, best-worst sets, grades and disjoint pairs: accuracy and intervals, beside peers."""

import re
from itertools import product
from typing import NamedTuple

import choix
import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

from benchmarks.tables import Mean, Table, format_estimate
from benchmarks.trials import FIRST_SEED, RESULTS_DIRECTORY, check_real_data, run_trials
from relrat_gym import audit, fit
from relrat_gym.preferences.analysis.classification import CONTRARY, GUESSING, OTHER_UTILITIES, RELIABLE
from relrat_gym.reports.style import GREY, create_plot
from relrat_gym.reports.terminal import print_table
from tests.support.answer_types import SIMULATORS, simulate_disjoint_pairs
from tests.support.datasets import DATA_DIRECTORY, load_ground_truth, load_votes
from tests.support.rankers import fit_dawid_skene, fit_plain
from tests.support.scores import (
    compute_coverage,
    compute_kendall_tau,
    compute_roc_auc,
    compute_split_half_coverage,
)

NASCAR_REFERENCE = {"58": 4.1477, "68": 3.6162, "54": 2.2310, "51": 2.0763, "66": 2.0572, "2": 1.5189}
CROWD_NAMES = ["equal", "unequal", "tastes"]
RATER_COUNT = 30
ITEM_COUNT = 20
RANDOM_EFFECT_STD = 0.7
ROW_LABELS = {
    "Rankings of 2": "40 rankings of 2",
    "Rankings of 5": "10 rankings of 5",
    "Rankings of 9": "5 rankings of 9",
    "Best of 4": "25 picks of the best of 4",
    "Best and worst of 4": "15 best-worst sets of 4",
    "Grades": "40 grades from −3 to 3",
}


class FitScores(NamedTuple):
    """The scores of one fit to a simulated crowd."""

    coverage: float  # percent
    false_verdict: int  # 100 if any verdict is false
    tau_difference: float  # Kendall's τ minus the homogeneous model's


def estimate_utility_scale(utilities, rationalities, has_random_effects, rng, sample_size=3000):
    """Return the factor that converts `utilities` to the log-odds of a rater drawn at random.

    It simulates `sample_size` raters with `rationalities`, and with random effects if `has_random_effects`.
    """
    differences = (utilities[:, None] - utilities).ravel()
    effects = has_random_effects * rng.normal(
        0, RANDOM_EFFECT_STD * np.sqrt(2), (sample_size, len(differences))
    )
    probabilities = expit(np.resize(rationalities, sample_size)[:, None] * (differences + effects)).mean(
        axis=0
    )
    agreement = probabilities @ differences
    return brentq(lambda scale: expit(scale * differences) @ differences - agreement, 0.01, 10)


def score_simulated_fit(seed, answer_type, crowd_name):
    """Return the `FitScores` for `answer_type` in `SIMULATORS` and `crowd_name` in `CROWD_NAMES`."""
    rng = np.random.default_rng(seed)
    true_utilities = rng.normal(size=ITEM_COUNT)
    rationalities = np.ones(RATER_COUNT)
    if crowd_name == "unequal":
        rationalities = rng.lognormal(0, 0.7, RATER_COUNT) * (np.arange(RATER_COUNT) >= RATER_COUNT // 5)
    has_random_effects = crowd_name == "tastes"
    effects = has_random_effects * rng.normal(0, RANDOM_EFFECT_STD, (RATER_COUNT, ITEM_COUNT))
    options = {}
    if answer_type == "Grades" and has_random_effects:
        options["extremity"] = rng.lognormal(0, 0.7, RATER_COUNT)
    votes = SIMULATORS[answer_type](rng, rationalities[:, None] * (true_utilities + effects), **options)
    result = fit(votes)
    scale = estimate_utility_scale(true_utilities, rationalities, has_random_effects, rng)
    verdicts = result.raters.sort(pl.col("rater").cast(int))["verdict"].to_numpy()
    is_false = np.isin(verdicts, [CONTRARY, OTHER_UTILITIES])
    is_false |= (verdicts == RELIABLE) & (rationalities == 0)
    is_false |= (verdicts == GUESSING) & (rationalities >= 1)
    return FitScores(
        coverage=100 * compute_coverage(result, scale * true_utilities),
        false_verdict=100 * is_false.any(),
        tau_difference=compute_kendall_tau(result.utilities, true_utilities)
        - compute_kendall_tau(fit_plain(votes), true_utilities),
    )


def plot_coverage(results):
    """Plot the coverage in `results`, which maps (answer type, crowd name) to stacked `FitScores`."""
    positions = np.arange(len(SIMULATORS))
    with create_plot(RESULTS_DIRECTORY / "answer_types.png") as axes:
        for index, crowd_name in enumerate(CROWD_NAMES):
            values = np.array([results[answer_type, crowd_name].coverage for answer_type in SIMULATORS])
            errors = 2 * values.std(axis=1) / np.sqrt(values.shape[1])
            axes.errorbar(
                values.mean(axis=1), positions + 0.2 * (index - 1), xerr=errors, fmt="o", label=crowd_name
            )
        axes.axvline(95, color=GREY, linestyle="--")
        axes.set(yticks=positions, yticklabels=SIMULATORS, xlabel="Coverage of 95% intervals, ± 2 s.e.")
        axes.figure.legend(loc="outside upper center", ncols=3)


def build_simulation_table(seed_count):
    """Return each answer type's scores over `seed_count` seeds, and print each case with standard errors."""
    results = {
        case: run_trials(score_simulated_fit, seed_count, *case) for case in product(SIMULATORS, CROWD_NAMES)
    }
    plot_coverage(results)
    print_table(
        "Simulated crowds",
        ["Answers", "Raters", "Coverage, %", "τ less plain's"],
        [
            [*case, format_estimate(scores.coverage), format_estimate(scores.tau_difference, 3)]
            for case, scores in results.items()
        ],
    )
    rows = []
    for answer_type, label in ROW_LABELS.items():
        crowd_scores = [results[answer_type, crowd_name] for crowd_name in CROWD_NAMES]
        coverages = ", ".join(f"{scores.coverage.mean():.1f}" for scores in crowd_scores)
        false_rates = ", ".join(f"{scores.false_verdict.mean():.0f}" for scores in crowd_scores)
        rows.append(
            [label, coverages, false_rates, f"{results[answer_type, 'unequal'].tau_difference.mean():+.3f}"]
        )
    headings = [
        "Answers from each rater",
        "Coverage of gaps, %: equal, unequal, tastes",
        "Fits with any false verdict, %",
        "τ less plain's, unequal raters",
    ]
    return Table("simulated", headings, rows)


def score_cities():
    """Return Kendall's τ with the cities' true order: by default, with a β for each voter, and by choix."""
    path = DATA_DIRECTORY / "cities.soi"
    text = path.read_text()
    true_scores = {name: -index for index, name in enumerate(re.findall(r"ALTERNATIVE NAME \d+: (.*)", text))}
    orders = [
        [int(item) - 1 for item in order.split(",")]
        for count, order in re.findall(r"^(\d+): (.*)", text, re.M)
        for _ in range(int(count))
    ]
    estimates = [
        fit(path).utilities,
        fit(path, columns={"rater": "voter"}).utilities,
        dict(zip(true_scores, choix.ilsr_rankings(len(true_scores), orders), strict=True)),
    ]
    return [compute_kendall_tau(utilities, true_scores) for utilities in estimates]


def build_real_rankings_table(split_count):
    """Return the results on four real files of rankings and best-worst sets, with `split_count` splits."""
    races = pl.read_csv(DATA_DIRECTORY / "nascar.csv").filter(pl.col("item") < 84)
    utilities = fit(races, prior=False, reference="1").utilities
    max_error = max(abs(utilities[driver] - expected) for driver, expected in NASCAR_REFERENCE.items())
    default_tau, per_voter_tau, choix_tau = score_cities()
    rows = [
        ["`nascar`", "Largest error in six reference values, with no prior", f"{max_error:.4f}", ""],
        [
            "`cities`",
            "Kendall's τ with the true order",
            f"{default_tau:.3f}; with a β for each voter, {per_voter_tau:.3f}",
            f"choix, {choix_tau:.3f}",
        ],
    ]
    for name in ("grammar_rankings", "issues_best_worst"):
        votes = pl.read_csv(DATA_DIRECTORY / f"{name}.csv")
        default_cell, homogeneous_cell = (
            format_estimate(
                100 * np.array(compute_split_half_coverage(votes, "rater", arm, split_count, FIRST_SEED)),
                0,
                "%",
            )
            for arm in ("estimated", "fixed")
        )
        rows.append(
            [
                f"`{name}`",
                "Gaps on which two halves of the raters agree, within their 95% intervals",
                default_cell,
                f"Plain, {homogeneous_cell}",
            ]
        )
    return Table("real", ["File", "Measure", "relrat", "Beside"], rows)


def score_audit(votes):
    """Return the ROC AUC of `audit` and of Dawid–Skene at predicting the column `wrong` of `votes`."""
    tasks = votes.with_columns(
        item_a=pl.format("{}|{}", "item_a", "item_b"), item_b=pl.format("{}|{}", "item_b", "item_a")
    )
    margins = tasks.select(
        pl.min_horizontal("item_a", "item_b").replace_strict(fit_dawid_skene(tasks))
    ).to_series()
    prefers_first = (tasks["outcome"] == "a") == (tasks["item_a"] < tasks["item_b"])
    predictors = [audit(votes).labels["wrong_probability"], margins * (1 - 2 * prefers_first.cast(int))]
    is_scored = votes["wrong"].is_not_null() & (votes["outcome"] != "tie")
    return [
        compute_roc_auc(votes["wrong"].filter(is_scored), values.filter(is_scored)) for values in predictors
    ]


def score_simulated_audit(seed, pair_count, noise_model, rater_count):
    """Return `score_audit` on `pair_count` disjoint pairs from `rater_count` raters with `noise_model`."""
    return score_audit(
        simulate_disjoint_pairs(np.random.default_rng(seed), pair_count, noise_model, rater_count)
    )


def build_simulated_audit_table(pair_count, seed_count):
    """Return the ROC AUC of label error detection by noise model, for `pair_count` and `seed_count`."""
    cases = {
        "200 raters, who err most on close pairs": ("logit", 200),
        f"The same, with {pair_count // 10:,} raters": ("logit", pair_count // 10),
        "200 raters with side habits, a tenth of them contrary": ("habits", 200),
        "200 raters who each err at a fixed rate, as Dawid–Skene assumes": ("flips", 200),
    }
    rows = [
        [
            label,
            *(
                Mean(values, 3)
                for values in run_trials(score_simulated_audit, seed_count, pair_count, *case).T
            ),
        ]
        for label, case in cases.items()
    ]
    return Table("simulated_audit", ["Simulated labels", "`audit`", "Dawid–Skene"], rows)


def build_real_audit_table():
    """Return the ROC AUC for finding the labels that contradict the true scores in two real files."""
    rows = []
    for name, description in {"readinglevel": "the passages' levels", "exam_scripts": "the marks"}.items():
        true_scores = load_ground_truth(name)
        score_a, score_b = (
            pl.col(column).replace_strict(true_scores, default=None) for column in ("item_a", "item_b")
        )
        is_wrong = pl.when(score_a != score_b).then((score_a > score_b) != (pl.col("outcome") == "a"))
        roc_aucs = score_audit(load_votes(name).with_columns(wrong=is_wrong))
        rows.append([f"`{name}`, against {description}", *(f"{area:.3f}" for area in roc_aucs)])
    return Table("real_audit", ["Real labels", "`audit`", "Dawid–Skene"], rows)


def run_benchmark(quick):
    """Yield the tables on other answer types."""
    if check_real_data():
        yield build_real_rankings_table(1 if quick else 10)
        yield build_real_audit_table()
    yield build_simulated_audit_table(500 if quick else 40_000, 1 if quick else 4)
    yield build_simulation_table(1 if quick else 100)
