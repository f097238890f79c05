"""The diagnosis of each rater of an online learner: a verdict, departures, biases and predictability."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relrat_gym.preferences.analysis.classification import UNKNOWN, classify_raters
from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG, DiagnosisConfig
from relrat_gym.preferences.inference.online.adf import compute_log_likelihoods
from relrat_gym.preferences.inference.online.departures import DEPARTURE_RATES
from relrat_gym.preferences.inference.online.drift import BETA_GRID
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.inference.online.rater_model import OnlineRaterModel
from relrat_gym.preferences.inference.online.response_biases import describe_biases
from relrat_gym.preferences.model.advice_codes import RATER_COLUMN, STATE_COLUMN

_GUESSER_INDEX = len(BETA_GRID) // 2  # β = 0


class Diagnosis(NamedTuple):
    """The result for one rater. Bits are mean held-out log₂-likelihood ratios against guessing.

    Attributes:
        verdict: One of the verdicts in `classification`.
        answers: The number of the rater's answers.
        shared_bits: The bits from the shared utilities, or NaN for too few answers.
        own_bits: The bits from utilities fitted to the rater alone, or NaN for too few answers.
        flags: The rater's strong response biases, such as "favours approving".
        departure_rate: The estimated fraction of states in which the rater has other utilities than the
            other raters, or NaN for too few answers.
        departures: If requested, the states in which the rater's answers show that, clearest first.
    """

    verdict: str
    answers: int
    shared_bits: float = np.nan
    own_bits: float = np.nan
    flags: str = ""
    departure_rate: float = np.nan
    departures: Sequence[Any] = ()


def diagnose_raters(
    learner: OnlineLearner,
    option_names: Sequence[str],
    config: DiagnosisConfig = DEFAULT_ANALYSIS_CONFIG.diagnosis,
) -> list[Diagnosis]:
    """Return a `Diagnosis` for each rater of `learner`, from a copy that is refitted to the whole log.

    `option_names` are used in the flags, and `config` sets the folds and thresholds. The departures are
    state indices.
    """
    answers = learner.answers.rows
    answer_counts = np.bincount(answers[:, RATER_COLUMN], minlength=learner.n_raters)
    diagnoses = [
        Diagnosis(UNKNOWN, count, flags=describe_biases(biases, option_names, learner.config.response_bias))
        for count, biases in zip(answer_counts.tolist(), learner.rater_model.response_biases, strict=True)
    ]
    eligible_raters = np.flatnonzero(answer_counts >= config.min_answer_count)
    if not len(eligible_raters):
        return diagnoses

    learner = learner.fit_copy()
    rater_model = learner.rater_model
    departures = rater_model.departures
    is_outlier_rate = config.min_outlier_rate < DEPARTURE_RATES
    classification = classify_raters(
        rater_model.posterior, departure_probabilities=departures.probabilities @ is_outlier_rate
    )
    shared_utilities = _predict_out_of_fold(learner, rater_model, answers, config)
    individual_model = rater_model.to_homogeneous()
    for rater in eligible_raters.tolist():
        mask = answers[:, RATER_COLUMN] == rater
        individual_utilities = _predict_out_of_fold(learner, individual_model, answers[mask], config)
        diagnoses[rater] = diagnoses[rater]._replace(
            verdict=str(classification.verdict[rater]),
            shared_bits=_compute_bits(shared_utilities[mask], answers[mask], rater_model),
            own_bits=_compute_bits(individual_utilities, answers[mask], rater_model),
            departure_rate=float(departures.rates[rater]),
            departures=departures.list_states(rater).tolist(),
        )
    return diagnoses


def _predict_out_of_fold(
    learner: OnlineLearner, rater_model: OnlineRaterModel, answers: np.ndarray, config: DiagnosisConfig
) -> np.ndarray:
    """Return utilities for `answers`, shape (n_answers, n_options), from fits to the other folds.

    The fits have the features of `learner`, the raters of `rater_model`, and the settings in `config`.
    """
    model = learner.utilities.copy_posterior()
    folds = np.random.default_rng(0).permutation(len(answers)) % config.n_folds
    utilities = np.empty((len(answers), learner.n_options))
    for fold in range(config.n_folds):
        is_held_out = folds == fold
        training_counts = rater_model.count_answers(answers[~is_held_out])
        rationalities = rater_model.effective_rationalities[training_counts.raters]
        model.reset_to_prior()
        rater_model.fit_utilities(model, training_counts, rationalities, config.newton_steps)
        utilities[is_held_out] = model.predict_means(answers[is_held_out, STATE_COLUMN])
    return utilities


def _compute_bits(utilities: np.ndarray, answers: np.ndarray, rater_model: OnlineRaterModel) -> float:
    """Return the mean bits of one rater's `answers` under `utilities`, at the maximum-likelihood β.

    The baseline is a guesser with the same response biases in `rater_model`.
    """
    log_likelihoods = compute_log_likelihoods(utilities, answers, rater_model.response_biases, BETA_GRID)
    mean_log_likelihoods = log_likelihoods.mean(axis=0)
    return float((mean_log_likelihoods.max() - mean_log_likelihoods[_GUESSER_INDEX]) / np.log(2))
