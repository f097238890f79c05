"""The baseline of Yamagata et al. (2024), stochastic gradient descent on pairs, for a stream of advice."""

from typing import Any

import numpy as np

from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.baselines.sgd import list_implied_pairs, run_sgd_epoch
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.model.advice_codes import decode_choice


class SGDLearner(OnlineLearner):
    """At a fixed interval of answers, runs an SGD epoch on the new pairs and a sample of all pairs.

    It requires a table, in which each utility is one coefficient. The reference rater, by default rater 0,
    keeps β = 1.
    """

    requires_sequential_updates = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Pass `args` and `kwargs` to `OnlineLearner`, and disable its filter."""
        super().__init__(*args, **kwargs)
        self.rater_model.effective_rationalities = np.zeros(self.n_raters)  # so ADF changes no coefficient
        if self.fixed_rationalities is not None:
            self.rater_model.rationalities = self.fixed_rationalities.copy()
        self.next_refit_at = self.config.sgd_interval
        self._is_estimated = self.estimates_rationalities & (
            np.arange(self.n_raters) != (self.reference or 0)
        )
        self._pairs = DynamicArray((3,), np.int32)  # rows of (winner, loser, rater)
        self._pair_counts = DynamicArray((), float)  # the number of pairs that each coefficient is in
        self._converted_answer_count = 0

    @property
    def rationalities(self) -> np.ndarray:
        """The β of each rater, shape (n_raters,), as a new array."""
        return self.rater_model.rationalities.copy()

    @property
    def rationality_unit(self) -> float:
        """Always 1, since SGD works in the reported unit."""
        return 1.0

    def refit(self, update_raters: bool = True) -> None:
        """Run one epoch. SGD updates β and the utilities together, so `update_raters` has no effect."""
        new_pairs = self._convert_answers(len(self.answers))
        pair_count = len(self._pairs)
        # Seeding by the count makes a loaded learner draw the same sample, with no generator to save.
        sample = np.random.default_rng(pair_count).integers(pair_count, size=self.config.sgd_replay_size)
        run_sgd_epoch(
            self.utilities.mean.rows,
            self.rater_model.rationalities,
            np.concatenate([new_pairs, self._pairs.rows[sample[:pair_count]]]),
            self._pair_counts.rows,
            self._is_estimated,
            1.0,
        )
        self.next_refit_at = len(self.answers) + self.config.sgd_interval

    def set_state(self, state: SavedState) -> None:
        """Load `state`, and rebuild the pairs of the answers that preceded the last epoch."""
        super().set_state(state)
        self._convert_answers(self.next_refit_at - self.config.sgd_interval)

    def _convert_answers(self, stop: int) -> np.ndarray:
        """Store the pairs of the unconverted answers before index `stop`, and return them, shape (n, 3)."""
        pairs = []
        for state_index, rater, chosen, taken in self.answers.rows[
            self._converted_answer_count : stop
        ].tolist():
            coefficients = self.utilities.columns.rows[state_index, :, 0].tolist()
            advice = decode_choice(chosen, self.n_options)
            for other, is_taken_preferred in list_implied_pairs(taken, advice, self.n_options):
                winner, loser = (taken, other) if is_taken_preferred else (other, taken)
                pairs.append((coefficients[winner], coefficients[loser], rater))
        new_pairs = np.array(pairs, np.int32).reshape(-1, 3)
        self._converted_answer_count = stop
        self._pairs.extend(new_pairs)
        self._pair_counts.extend(np.zeros(len(self.utilities.mean) - len(self._pair_counts)))
        winners, losers, _ = new_pairs.T
        np.add.at(self._pair_counts.rows, np.concatenate([winners, losers]), 1)
        return new_pairs
