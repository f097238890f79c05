"""The online learner, which filters each answer on arrival and periodically refits to its whole log."""

import sys
from collections.abc import Callable
from copy import deepcopy

import numpy as np

from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.saved_state import INTEGER, SavedState
from relrat_gym._utils.schedule import GeometricSchedule
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.inference.online.adf import process_advice, process_advice_batch
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.config import DEFAULT_ONLINE_CONFIG, OnlineConfig
from relrat_gym.preferences.inference.online.departures import DiscountedAnswers
from relrat_gym.preferences.inference.online.linear_model import LinearUtilityModel
from relrat_gym.preferences.inference.online.rater_model import OnlineRaterModel
from relrat_gym.preferences.model.advice_codes import N_ANSWER_COLUMNS, RATER_COLUMN


class OnlineLearner:
    """Learns utilities and each rater's β from a stream of advice.

    Refits follow a geometric schedule, so the amortized cost of an answer is constant.

    Attributes:
        answers: The log, shape (n_answers, N_ANSWER_COLUMNS).
        held_out_utilities: The utilities of each answer's options as estimated without that answer, shape
            (n_answers, n_options).
        rater_model: The estimates of the raters' parameters.
        estimates_rationalities: Whether β is estimated rather than fixed.
        next_refit_at: The number of answers at which the utilities are next refitted.
        next_rater_update_at: The number of answers from which a refit also re-estimates the raters.
    """

    # Whether the learner has work to do between two steps, so that it cannot filter a batch in one call.
    requires_sequential_updates = False

    def __init__(
        self,
        utilities: LinearUtilityModel,
        n_raters: int,
        fixed_rationalities: np.ndarray | None = None,
        reference: int | None = None,
        before_refit: Callable[["OnlineLearner"], None] | None = None,
        config: OnlineConfig = DEFAULT_ONLINE_CONFIG,
    ) -> None:
        """Create a learner with an empty log.

        Args:
            utilities: The model to fit. Its owner adds the states and coefficients.
            n_raters: The number of raters.
            fixed_rationalities: The known β, shape (n_raters,), or None to estimate them.
            reference: A rater whose β is 1 by definition. If None, the mean β is 1, and the majority's is
                positive.
            before_refit: Called with the learner before each refit of the utilities. It may overwrite
                `utilities.values`.
            config: The refit schedule and the settings of the components.
        """
        self.utilities = utilities
        self.n_raters = n_raters
        self.n_options = utilities.n_options
        self.fixed_rationalities = fixed_rationalities
        self.estimates_rationalities = fixed_rationalities is None
        self.reference = reference
        self.before_refit = before_refit
        self.config = config
        self.answers = DynamicArray((N_ANSWER_COLUMNS,), np.int32)
        self.held_out_utilities = DynamicArray((self.n_options,), float)
        self.rater_model = OnlineRaterModel(n_raters, self.n_options, reference, config)
        if fixed_rationalities is not None:
            self.rater_model.effective_rationalities = fixed_rationalities * self.rationality_unit
        self.next_refit_at = config.first_refit_count
        self.next_rater_update_at = config.first_rater_update_count
        self._refit_schedule = GeometricSchedule(
            utilities.config.refit_growth_factor, offset=1, round_down=True
        )

    @property
    def rationalities(self) -> np.ndarray:
        """The β of each rater, shape (n_raters,), as a new array."""
        if self.fixed_rationalities is not None:
            return self.fixed_rationalities.copy()
        return self.rater_model.rationalities / self.reference_rationality

    @property
    def reference_rationality(self) -> float:
        """The estimated β that is reported as 1, over the mean β."""
        return 1.0 if self.reference is None else max(self.rater_model.rationalities[self.reference], 1e-9)

    @property
    def rationality_unit(self) -> float:
        """The effective β that is reported as 1. Reported utilities are the internal ones times this."""
        if self.fixed_rationalities is not None:
            return 1 / (np.abs(self.fixed_rationalities).mean() or 1.0)
        return self._mean_rationality * self.reference_rationality

    @property
    def _mean_rationality(self) -> float:
        """The mean β, in the unit of the effective rationalities."""
        return compute_rationality_unit(self.rater_model.effective_rationalities)

    @property
    def answer_rationalities(self) -> np.ndarray:
        """The effective β of each answer in the log, shape (n_answers,)."""
        return self.rater_model.effective_rationalities[self.answers.rows[:, RATER_COLUMN]]

    def discount_answers(self) -> DiscountedAnswers:
        """Return the β and the weight with which each answer in the log enters the likelihood."""
        return self.rater_model.departures.discount_answers(self.answers.rows, self.answer_rationalities)

    def compute_quantiles(self, levels: tuple[float, ...]) -> np.ndarray:
        """Return each current β's quantiles at `levels`, shape (n_raters, n_levels), in internal units."""
        if self.estimates_rationalities:
            return self._mean_rationality * self.rater_model.compute_quantiles(levels)
        return np.tile(self.rater_model.effective_rationalities, (len(levels), 1)).T

    def observe(self, state_index: int, taken: int, advice: np.ndarray) -> None:
        """Learn from the advice about a step that took the option `taken` in the state `state_index`.

        `advice`, shape (n_raters,), holds an option, `NO_ADVICE` or `VETO` from each rater.
        """
        arrays = self.get_filter_arrays(len(advice))
        self.commit_answers(process_advice(state_index, taken, advice, len(self.answers.rows), *arrays))

    def observe_batch(self, state_indices: np.ndarray, taken: np.ndarray, advice: np.ndarray) -> None:
        """Learn from each of `state_indices` and `taken`, with `advice` of shape (n_steps, n_raters)."""
        if self.requires_sequential_updates:
            for step in zip(state_indices.tolist(), taken.tolist(), advice, strict=True):
                self.observe(*step)
        else:
            arrays = self.get_filter_arrays(advice.size)
            self.commit_answers(
                process_advice_batch(state_indices, taken, advice, len(self.answers.rows), arrays)
            )

    def get_filter_arrays(self, max_new_answers: int) -> tuple:
        """Return the fields of `FilterArrays`, with capacity for `max_new_answers` more rows in the log.

        The result is a plain tuple, which is faster to build on every step.
        """
        return (
            *self.utilities.get_filter_arrays(),
            self.rater_model.effective_rationalities,
            self.rater_model.response_biases,
            *self.rater_model.departures.get_filter_arrays(len(self.utilities.columns.rows)),
            self.answers.reserve_rows(max_new_answers),
            self.held_out_utilities.reserve_rows(max_new_answers),
        )

    def commit_answers(self, answer_count: int) -> None:
        """Extend the log to the `answer_count` rows that `process_advice` has filled, and refit if due."""
        self.answers.resize(answer_count)
        self.held_out_utilities.resize(answer_count)
        if answer_count >= self.next_refit_at:
            self.refit(update_raters=answer_count >= self.next_rater_update_at)

    def suspend_refits(self) -> None:
        """Disable scheduled refits until `refit` is next called."""
        self.next_refit_at = sys.maxsize
        self.next_rater_update_at = sys.maxsize

    def refit(self, update_raters: bool = True) -> None:
        """Refit the raters if `update_raters`, and then the utilities. The log must not be empty."""
        rater_model = self.rater_model
        answers = self.answers.rows
        previous_influence = rater_model.effective_rationalities * (1 - rater_model.departures.rates)
        if update_raters and self.estimates_rationalities:
            advice_counts = self._update_raters()
        else:
            advice_counts = rater_model.count_answers(answers)
        if self.before_refit:
            self.before_refit(self)
        influence = rater_model.effective_rationalities * (1 - rater_model.departures.rates)
        is_large_change = np.abs(influence - previous_influence).max() > self.config.large_rationality_change
        self._fit_utilities(advice_counts, self.config.restart_newton_steps if is_large_change else 1)
        self.next_refit_at = int(self._refit_schedule.compute_threshold(len(answers)))

    def fit_copy(self) -> "OnlineLearner":
        """Return a learner that estimates constant β, refitted to this one's log, which must not be empty.

        It starts from this learner's estimates. If there are none, it takes several refits.
        """
        learner = OnlineLearner(
            self.utilities.copy_posterior(), self.n_raters, None, self.reference, None, self.config
        )
        learner.answers = self.answers
        learner.held_out_utilities = deepcopy(self.held_out_utilities)
        learner.rater_model = deepcopy(self.rater_model)
        has_estimates = self.rater_model.posterior.node_evidence.any()
        if not has_estimates:
            learner.rater_model.effective_rationalities = np.ones(self.n_raters)
            learner.refit(update_raters=False)
        for _ in range(1 if has_estimates else self.config.cold_refit_count):
            learner.refit()
        return learner

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, by key. The owner of `utilities` saves its states and coefficients."""
        return {
            "answers": self.answers.rows,
            "forecasts": self.held_out_utilities.rows,
            "due": np.array([self.next_refit_at, self.next_rater_update_at]),
            **self.utilities.get_state(),
            **self.rater_model.get_state(self.answers.rows),
        }

    def set_state(self, state: SavedState) -> None:
        """Load `state`, which `get_state` returned, into a new learner with the same states."""
        column_limits = (len(self.utilities.columns), self.n_raters, 2 * self.n_options, self.n_options)
        answers = state.get_indices("answers", (None, N_ANSWER_COLUMNS), column_limits)
        self.utilities.set_state(state)
        self.rater_model.set_state(state, answers)
        self.answers.extend(answers)
        self.held_out_utilities.extend(
            state.get_array("forecasts", (len(answers), self.n_options), finite=True)
        )
        self.next_refit_at, self.next_rater_update_at = state.get_array("due", (2,), INTEGER).tolist()

    def _update_raters(self) -> AdviceCounts:
        """Refit the rater model to the held-out utilities, schedule its next update, and merge the log.

        A table's held-out utilities are first recomputed by leave-one-out. Other features keep the ones that
        the filter recorded before each answer.
        """
        answers = self.answers.rows
        held_out_utilities = self.held_out_utilities.rows
        unique_predictions, inverse = self._merge_equal_predictions()
        if not self.utilities.config.is_overlapping:
            rows = unique_predictions.rows
            rationalities = self.answer_rationalities[unique_predictions.first_indices]
            discounted = self.rater_model.departures.discount_answers(rows, rationalities)
            likelihood = self.rater_model.build_likelihood(rows)
            predictions = self.utilities.predict_leave_one_out(rows, likelihood, *discounted)
            # With mode="clip", `take` writes straight to `out` instead of through a buffer.
            np.ascontiguousarray(predictions).take(inverse, axis=0, out=held_out_utilities, mode="clip")
        advice_counts = self.rater_model.refit(
            self.utilities, answers, held_out_utilities, unique_predictions
        )
        if not self.requires_sequential_updates:  # a drifting β has a unit of its own
            self.rater_model.normalize_weights(answers[:, RATER_COLUMN])
        config = self.config
        schedule = (
            config.precise_update_schedule if self.rater_model.is_precise else config.rater_update_schedule
        )
        self.next_rater_update_at = int(schedule.compute_threshold(len(answers)))
        return advice_counts

    def _merge_equal_predictions(self) -> tuple[AdviceCounts, np.ndarray]:
        """Return the log with answers of equal held-out utilities merged, and each answer's row in that."""
        answers = self.answers.rows
        if self.requires_sequential_updates or self.utilities.config.is_overlapping:
            return AdviceCounts.from_answers_with_inverse(answers, np.arange(len(answers)))
        return AdviceCounts.from_answers_with_inverse(answers)

    def _fit_utilities(self, advice_counts: AdviceCounts, n_steps: int) -> None:
        """Take `n_steps` Newton steps on the utilities, for the answers in `advice_counts`."""
        rationalities = self.rater_model.effective_rationalities[advice_counts.raters]
        self.rater_model.fit_utilities(self.utilities, advice_counts, rationalities, n_steps)
