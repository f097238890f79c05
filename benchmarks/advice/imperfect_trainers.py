"""Trainers who drift, slip, skip states, suggest suboptimal actions, join late or have another goal."""

from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.tables import Table, format_estimate, format_regret
from benchmarks.trials import RESULTS_DIRECTORY, estimate_ratio, stack_results
from relrat_agents import Experiment, compare
from relrat_gym.reports.style import GREY, create_plot
from tests.support.crowds import (
    DRIFTING_TRAINERS,
    IMPERFECT_TRAINERS,
    make_dissenting_crowd,
)

PACMAN = Experiment(oracle="exact")
BEST_TRAINER_INDEX = 1
CHANGE_EPISODE = 500
DETECTION_FRACTION = 0.1  # a change counts as detected when the estimate falls to this fraction


def replace_best_trainer(experiment, trainer):
    """Return `experiment` with the paper's crowd, but with `trainer` in place of the one with β = 10."""
    return replace(experiment, trainers=(1, trainer, 0.1))


def train_agents(experiment, arm, trial_count, episode_count):
    """Yield the agent of each of `trial_count` trials of `arm`, after `episode_count` episodes."""
    env = experiment.make_env()
    for trial in range(trial_count):
        yield experiment.make_agent(env, arm, experiment.derive_trial_seed(trial)).learn(episode_count)


def draw_rationality_estimates(axes, title, trainer, arms):
    """Draw the drifting `trainer`'s true β and its estimates in both `arms` on `axes`, under `title`."""
    for label, arm in zip(("tracked", "constant"), arms.values(), strict=True):
        lower, median, upper = np.quantile(
            arm.rationalities[:, :, BEST_TRAINER_INDEX], [0.1, 0.5, 0.9], axis=0
        )
        (line,) = axes.plot(median, label=label, linewidth=2)
        axes.fill_between(range(len(median)), lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    true_rationalities = np.array([trainer.rationality(episode) for episode in range(len(median))])
    running_mean = true_rationalities.cumsum() / np.arange(1, len(true_rationalities) + 1)
    axes.plot(
        3 * true_rationalities / (1 + running_mean + 0.1),
        "--",
        color=GREY,
        label="true, on the tracker's scale",
    )
    axes.set(title=title, xlabel="Episode", ylabel="β")
    if trainer.end:
        axes.legend(loc="lower right")


def format_drift_row(label, arms):
    """Return `label`, the regret of `arms` with and without drift tracking, and the relative change."""
    drift_arm = arms["drift"]
    constant_arm = arms["estimated"]
    ratio, error = estimate_ratio(drift_arm.regrets, constant_arm.regrets)
    return [
        label,
        len(drift_arm.regrets),
        format_regret(drift_arm),
        format_regret(constant_arm),
        f"{ratio - 1:+.1%} ± {error:.1%}",
    ]


def build_detection_table(arm):
    """Return the episodes that `arm` needs to detect the change at `CHANGE_EPISODE`."""
    estimates = arm.rationalities[:, :, BEST_TRAINER_INDEX]
    is_detected = estimates[:, CHANGE_EPISODE:] < DETECTION_FRACTION * estimates[:, CHANGE_EPISODE - 1, None]
    delays = np.where(is_detected.any(axis=1), is_detected.argmax(axis=1) + 1, np.inf)
    row = ["Episodes until the estimate falls to a tenth", f"{np.median(delays):g}", f"{delays.max():g}"]
    return Table("detection_delay", ["After the trainer turns random", "Median", "Maximum"], [row])


def build_drift_tables(experiment, trial_count):
    """Yield the tables for `DRIFTING_TRAINERS` in `experiment`. Gradual drift uses `trial_count` // 3."""
    arm_names = ["drift", "estimated"]
    rows = []
    with create_plot(RESULTS_DIRECTORY / "imperfect_trainers.png", 1, 3, (14, 4)) as panels:
        for (name, trainer), axes in zip(DRIFTING_TRAINERS.items(), panels, strict=True):
            is_abrupt = trainer.to_episode is None
            count = trial_count if is_abrupt else max(1, trial_count // 3)
            arms = compare(replace_best_trainer(experiment, trainer), arm_names, count).arms
            rows.append(format_drift_row(name, arms))
            draw_rationality_estimates(axes, name, trainer, arms)
            if is_abrupt:
                yield build_detection_table(arms["drift"])
    rows.append(format_drift_row("Does not change", compare(experiment, arm_names, 2 * trial_count).arms))
    yield Table(
        "drift", ["The best trainer", "Trials", "`drift=True`", "Constant β", "Change in regret"], rows
    )


def build_imperfections_table(experiment, trial_count):
    """Return the regret over `trial_count` trials of `experiment` with each of `IMPERFECT_TRAINERS`."""
    rows = []
    for name, trainer in IMPERFECT_TRAINERS.items():
        arms = compare(
            replace_best_trainer(experiment, trainer), ["estimated", "fixed", "vote"], trial_count
        ).arms
        rows.append([name, *map(format_regret, arms.values())])
    return Table("imperfections", ["The best trainer", "β estimated", "β fixed", "Majority vote"], rows)


def build_dissent_table(trial_count, episode_count):
    """Return each trainer's estimated β and diagnosis, in a crowd where one has another reward function.

    There are `trial_count` trials of `episode_count` episodes.
    """
    crowd = make_dissenting_crowd()
    experiment = replace(PACMAN, trainers=tuple(crowd.values()))
    rationalities = []
    diagnoses = []
    for agent in train_agents(experiment, "estimated", trial_count, episode_count):
        rationalities.append(agent.rationalities)
        diagnoses.append(agent.diagnose())
    rows = []
    for index, name in enumerate(crowd):
        diagnosis = stack_results([trial_diagnoses[index] for trial_diagnoses in diagnoses])
        columns = [
            np.array(rationalities)[:, index],
            diagnosis.departure_rate,
            diagnosis.shared_bits,
            diagnosis.own_bits,
        ]
        verdicts = ", ".join(
            f"{verdict}: {count}" for verdict, count in Counter(diagnosis.verdict).most_common()
        )
        rows.append([name, *(format_estimate(values, 2) for values in columns), verdicts])
    return Table(
        "dissent",
        ["Trainer", "Agent's β", "Departure rate", "Shared bits", "Own bits", "Trials by verdict"],
        rows,
    )


def run_benchmark(quick):
    """Yield the tables on imperfect trainers."""
    yield from build_drift_tables(
        replace(PACMAN, episodes=CHANGE_EPISODE + 20 if quick else 1000), 1 if quick else 45
    )
    yield build_imperfections_table(replace(PACMAN, episodes=50 if quick else 1000), 1 if quick else 15)
    yield build_dissent_table(2, 50) if quick else build_dissent_table(20, 300)
