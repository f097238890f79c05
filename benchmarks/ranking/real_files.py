"""`fit` on real comparison files, compared with the homogeneous model, crowd-kit and evalica."""

from functools import partial
from itertools import product

import evalica
import numpy as np
import polars as pl

from benchmarks.tables import Table, format_estimate
from benchmarks.trials import FIRST_SEED, RESULTS_DIRECTORY, check_real_data, run_parallel, run_trials
from relrat_gym.reports.style import COLOURS, GREY, create_plot
from relrat_gym.reports.terminal import print_table
from relrat_gym.tables.comparisons import read_comparisons
from tests.support import scores
from tests.support.datasets import DATA_DIRECTORY, load_ground_truth, load_votes
from tests.support.rankers import (
    fit_dawid_skene,
    fit_default,
    fit_majority_vote,
    fit_noisy_bradley_terry,
    fit_plain,
)
from tests.support.ranking_trials import (
    measure_held_out_loss,
    measure_held_out_losses,
    measure_llmbar_accuracy,
    measure_unseen_rater_losses,
)

LARGE_FILES = ["cems", "colleges", "readinglevel", "mtbench_llm_judges", "llmfao", "mtbench", "tonemapping"]
PREDICTION_FILES = ["cems", "llmfao", "readinglevel", "ukpconvarg1", "mtbench", "tonemapping"]
SPLITS = [  # a file, and the column by which it is split
    ("cems", "rater"),
    ("colleges", "rater"),
    ("judging/Spehar2016_expt2-Mountain", "rater"),
    ("judging/Spehar2016_expt2-Edges", "rater"),
    ("mtbench_llm_judges", "rater"),
    ("mtbench_llm_judges", "prompt"),
    ("llmfao", "prompt"),
]
TUNING_FOLD_SEED = 0
HELD_OUT_FOLD_SEEDS = [10, 11]


def fit_peer(votes, max_rows):
    """Return crowd-kit's utilities from the first `max_rows` of `votes`, or from all if it is None."""
    return fit_noisy_bradley_terry(votes[:max_rows])


def compute_losses(names, rankers, fold_seed):
    """Return the losses on unseen raters with `fold_seed`, shape (len(`rankers`), len(`names`))."""
    return np.transpose(
        run_parallel(measure_unseen_rater_losses, [(name, rankers, fold_seed) for name in names])
    )


def build_sessions_table(sessions, peer_ranker):
    """Return the excess loss on unseen raters of `fit` and `peer_ranker`, summarized over `sessions`.

    The baseline is the homogeneous model.
    """

    def format_row(label, excess_losses):
        return [
            label,
            format_estimate(excess_losses, 4),
            (excess_losses > 0.005).sum(),
            f"{excess_losses.max():+.4f}",
        ]

    default_losses, homogeneous_losses, peer_losses = compute_losses(
        sessions, [fit_default, fit_plain, peer_ranker], TUNING_FOLD_SEED
    )
    with create_plot(RESULTS_DIRECTORY / "real_raters.png") as axes:
        axes.axhline(0, color=GREY, linewidth=1)
        axes.plot(
            np.arange(len(sessions)) + 1, np.sort(default_losses - homogeneous_losses), "o", color=COLOURS[3]
        )
        axes.set(xlabel="Judging sessions, best first", ylabel="Log loss for unseen raters, less plain's")
    rows = [format_row("Default", default_losses - homogeneous_losses)]
    for seed in HELD_OUT_FOLD_SEEDS:
        excess_losses = np.subtract(*compute_losses(sessions, [fit_default, fit_plain], seed))
        rows.append(format_row(f"Default, fold seed {seed}, not used in choosing settings", excess_losses))
    rows.append(format_row("crowd-kit", peer_losses - homogeneous_losses))
    return Table(
        "sessions", [f"{len(sessions)} sessions of `judging/`", "Mean", "Sessions over +0.005", "Worst"], rows
    )


def build_large_files_table(names, peer_ranker):
    """Return the homogeneous model's loss on unseen raters for each of `names`.

    The other columns are the excess losses of the default fit and of `peer_ranker`.
    """
    losses = compute_losses(names, [fit_default, fit_plain, peer_ranker], TUNING_FOLD_SEED)
    rows = [
        [
            f"`{name}`",
            f"{homogeneous_loss:.4f}",
            f"{default_loss - homogeneous_loss:+z.4f}",
            f"{peer_loss - homogeneous_loss:+z.4f}",
        ]
        for name, default_loss, homogeneous_loss, peer_loss in zip(names, *losses, strict=True)
    ]
    return Table("large_files", ["File", "Plain's loss", "Default", "crowd-kit"], rows)


def build_ground_truth_table(names, peer_ranker):
    """Return Kendall's τ with the true scores for each of `names`, for both fits and `peer_ranker`."""
    rows = []
    for name in names:
        votes = load_votes(name)
        true_scores = load_ground_truth(name)
        taus = [
            scores.compute_kendall_tau(ranker(votes), true_scores)
            for ranker in (fit_default, fit_plain, peer_ranker)
        ]
        rows.append([f"`{name}`", *(f"{tau:.3f}" for tau in taus)])
    return Table("ground_truth", ["Kendall's τ", "Default", "Plain", "crowd-kit"], rows)


def measure_three_label_accuracy(seed, ranker, max_rows):
    """Return the held-out accuracy of `ranker` on `max_rows` of ukpconvarg1, with pairs treated as disjoint.

    Three labels of each pair, selected with `seed`, are the training set.
    """
    votes = load_votes("ukpconvarg1")[:max_rows].sample(fraction=1, shuffle=True, seed=seed)
    pair = pl.format("{} {}", pl.min_horizontal("item_a", "item_b"), pl.max_horizontal("item_a", "item_b"))
    votes = votes.with_columns(
        item_a=pair + "/" + pl.col("item_a"),
        item_b=pair + "/" + pl.col("item_b"),
        is_train=pl.int_range(pl.len()).over(pair) < 3,
    )
    test = votes.filter(~pl.col("is_train"))
    differences = scores.compute_differences(test, ranker(votes.filter("is_train")))
    return scores.compute_accuracy(differences, scores.encode_outcomes(test))


def build_label_accuracy_table(seed_count, max_rows):
    """Return each method's accuracy over `seed_count` seeds, on llmbar and `max_rows` of ukpconvarg1."""
    rankers = [fit_default, fit_plain, fit_dawid_skene]
    llmbar = [run_trials(measure_llmbar_accuracy, seed_count, ranker) for ranker in [None, *rankers]]
    ukpconvarg = [
        run_trials(measure_three_label_accuracy, seed_count, ranker, max_rows) for ranker in rankers
    ]
    rows = [
        ["`llmbar`", *(format_estimate(values, 3) for values in llmbar)],
        ["`ukpconvarg1`", "", *(format_estimate(values, 4) for values in ukpconvarg)],
    ]
    majority_rows = [
        ["llmbar", format_estimate(run_trials(measure_llmbar_accuracy, seed_count, fit_majority_vote), 3)],
        [
            "ukpconvarg1",
            format_estimate(
                run_trials(measure_three_label_accuracy, seed_count, fit_majority_vote, max_rows), 4
            ),
        ],
    ]
    print_table("Majority vote, which should equal the plain model", ["File", "Accuracy"], majority_rows)
    headings = [
        f"Accuracy, {seed_count} draws",
        "Gold trusted",
        "Default",
        "Plain, or majority vote",
        "Dawid–Skene",
    ]
    return Table("label_accuracy", headings, rows)


def build_split_half_table(splits, split_count):
    """Return the percent split-half coverage over `split_count` random halvings, for each of `splits`."""
    jobs = [
        (load_votes(name), column, rationality, split_count, FIRST_SEED)
        for (name, column), rationality in product(splits, ("estimated", "fixed"))
    ]
    percentages = 100 * np.reshape(
        run_parallel(scores.compute_split_half_coverage, jobs), (len(splits), 2, -1)
    )
    rows = [
        [f"`{name}`", column.capitalize(), *map(format_estimate, arm_percentages)]
        for (name, column), arm_percentages in zip(splits, percentages, strict=True)
    ]
    return Table("split_half", ["File", "Split by", "Default", "Plain"], rows)


def predict_with_evalica(train_table, test_table):
    """Return P(first item wins) for `test_table` from evalica's fit to `train_table`, within [0.01, 0.99]."""
    train = read_comparisons(train_table)
    test = read_comparisons(test_table)
    winner_by_score = {1: evalica.Winner.X, 0.5: evalica.Winner.Draw, 0: evalica.Winner.Y}
    winners = [winner_by_score[score] for score in train.score]
    result = evalica.bradley_terry(
        np.take(train.items, train.item_a), np.take(train.items, train.item_b), winners
    )
    strengths = result.scores.reindex(test.items).fillna(result.scores.median()).to_numpy() + 1e-300
    return np.clip(strengths[test.item_a] / (strengths[test.item_a] + strengths[test.item_b]), 0.01, 0.99)


def build_prediction_table(names):
    """Return the log loss on a random fifth of the rows of each of `names`."""
    losses = [
        [*measure_held_out_losses(name), measure_held_out_loss(name, predict_with_evalica)] for name in names
    ]
    rows = [
        [method, *(f"{loss:.4f}" for loss in file_losses)]
        for method, file_losses in zip(["Default", "Plain", "evalica"], np.transpose(losses), strict=True)
    ]
    return Table("prediction", ["File", *(f"`{name}`" for name in names)], rows)


def run_benchmark(quick):
    """Yield the tables on real files. With `quick`, each table uses one file."""
    if not check_real_data():
        return
    file_slice = slice(1 if quick else None)
    peer_ranker = partial(fit_peer, max_rows=20 if quick else None)
    sessions = sorted(f"judging/{path.stem}" for path in DATA_DIRECTORY.glob("judging/*.csv"))
    yield build_sessions_table(sessions[file_slice], peer_ranker)
    yield build_large_files_table(LARGE_FILES[file_slice], peer_ranker)
    yield build_ground_truth_table(["exam_scripts", "readinglevel"][file_slice], peer_ranker)
    yield build_label_accuracy_table(1 if quick else 10, 2000 if quick else None)
    yield build_split_half_table(SPLITS[file_slice], 2 if quick else 60)
    yield build_prediction_table(PREDICTION_FILES[file_slice])
