"""Evidence about departures where states seldom recur, from models that are fitted to separate raters.

A flexible model can learn one decisive rater's utilities, and would then predict that rater well. So each
rater's answers are predicted from the other raters' alone. The predictions are scaled to fit those other
raters, and reduced if this rater is less predictable from their own earlier answers. A rater who shares the
utilities then agrees with them at least as often as predicted, and one who departs agrees only by chance.
"""

import numpy as np

from relrat_gym.preferences.inference.online.adf import compute_log_likelihoods
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.config import DepartureConfig
from relrat_gym.preferences.inference.online.departures import DEPARTURE_RATES, MAX_LOG_RATIO, Departures
from relrat_gym.preferences.inference.online.linear_model import LinearUtilityModel
from relrat_gym.preferences.inference.significance import DETECTION_Z
from relrat_gym.preferences.model.advice_codes import RATER_COLUMN

# The factors on predicted utilities among which the best is selected. The first is a guesser's.
LOGIT_SCALES = np.r_[0, np.geomspace(0.15, 10, 13)]
# The log-likelihood ratio of one parameter at `DETECTION_Z` standard errors.
DETECTION_LOG_RATIO = DETECTION_Z**2 / 2


class CrossPredictor:
    """Replays a log for subsets of its raters. Each has |β| = 1 in a replay, so none can dominate it.

    Attributes:
        individual_utilities: Each answer's held-out utilities from its rater's earlier answers alone, shape
            (n_answers, n_options).
    """

    def __init__(
        self,
        utilities: LinearUtilityModel,
        answers: np.ndarray,
        response_biases: np.ndarray,
        config: DepartureConfig,
    ) -> None:
        """Replay each rater's answers alone.

        Args:
            utilities: The utility model, which is not modified.
            answers: The log.
            response_biases: Shape (n_raters, n_options + 1).
            config: The number of folds, and the threshold for cancellation.
        """
        self._model = utilities.copy_posterior()
        self._answers = answers
        self._raters = answers[:, RATER_COLUMN]
        self._n_raters = len(response_biases)
        self._biases = response_biases
        self._config = config
        self._answer_counts = np.bincount(self._raters, minlength=self._n_raters)
        self.individual_utilities = np.empty((len(answers), utilities.n_options))
        for rater in np.flatnonzero(self._answer_counts):
            mask = self._raters == rater
            rater_answers = answers[mask]
            rater_answers[:, RATER_COLUMN] = 0
            self.individual_utilities[mask] = self._model.replay_log(
                rater_answers, np.ones(1), response_biases[[rater]], Departures(1)
            )
        self._individual_log_ratios = self._compute_log_ratios(self.individual_utilities).max(axis=1)

    def is_cancelled(self, shared_utilities: np.ndarray) -> bool:
        """Return whether the held-out `shared_utilities` predict far less than each rater's own answers do.

        That happens if opposed raters have been given the same sign.
        """
        log_ratios = [self._compute_log_ratios(sign * shared_utilities) for sign in (1, -1)]
        shared_total = np.hstack(log_ratios).max(axis=1).sum()
        return (
            self._config.min_shared_fraction * self._individual_log_ratios.sum()
            > shared_total + DETECTION_LOG_RATIO
        )

    def find_relative_signs(self) -> np.ndarray:
        """Return −1 for the raters who clearly oppose the most predictable one, and 1 for the others."""
        is_leader = np.arange(self._n_raters) == self._individual_log_ratios.argmax()
        opposed_log_ratios = self._compute_log_ratios(-self._replay_log(1.0 * is_leader)).max(axis=1)
        return np.where(opposed_log_ratios > DETECTION_LOG_RATIO, -1.0, 1.0)

    def compute_cell_ratios(self, signs: np.ndarray) -> np.ndarray:
        """Return the exponential of each cell's log ratio, for raters whose β have these `signs`.

        A cell is one opinion, so its ratio is the mean of its answers'. Each rater is evaluated with the sign
        that fits the other raters better.
        """
        ranks = np.argsort(np.argsort(-self._individual_log_ratios))
        folds = ranks % self._config.n_folds
        answer_ratios = np.ones((2, len(self._answers)))
        for fold in np.unique(folds[self._raters]):
            is_held_out = folds[self._raters] == fold
            if not is_held_out.all():
                answer_ratios[:, is_held_out] = self._predict_fold(signs, folds == fold)

        advice_counts, inverse = AdviceCounts.from_answers_with_inverse(self._answers)
        cells = advice_counts.cell_indices[inverse]
        ratios, reversed_ratios = (np.bincount(cells, row) / np.bincount(cells) for row in answer_ratios)
        is_reversed = np.bincount(advice_counts.cell_raters, np.log(reversed_ratios / ratios)) > 0
        return np.where(is_reversed[advice_counts.cell_raters], reversed_ratios, ratios)

    def _predict_fold(self, signs: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
        """Return the likelihood ratio against guessing of each answer of the raters in `is_held_out`.

        The first row is for the raters' `signs`, and the second for the opposite ones.
        """
        predictions = signs[self._raters, None] * self._replay_log(signs * ~is_held_out)
        other_log_ratios = self._compute_log_ratios(predictions)[~is_held_out].sum(axis=0)
        other_mean = other_log_ratios.max() / self._answer_counts[~is_held_out].sum()
        individual_means = self._individual_log_ratios / np.maximum(self._answer_counts, 1)
        # A small mean log ratio is proportional to the square of the logits.
        relative_scales = np.sqrt(np.minimum(individual_means / (other_mean + 1e-12), 1))
        scales = LOGIT_SCALES[other_log_ratios.argmax()] * relative_scales

        mask = is_held_out[self._raters]
        logits = scales[self._raters[mask], None] * predictions[mask]
        guessing, *log_likelihoods = compute_log_likelihoods(
            logits, self._answers[mask], self._biases, np.array([0.0, 1, -1])
        ).T
        return np.exp(np.clip(log_likelihoods - guessing, -MAX_LOG_RATIO, MAX_LOG_RATIO))

    def _replay_log(self, rationalities: np.ndarray) -> np.ndarray:
        """Return each answer's held-out utilities, from a filter in which the raters have `rationalities`."""
        departures = Departures(self._n_raters)
        return self._model.replay_log(self._answers, rationalities, self._biases, departures)

    def _compute_log_ratios(self, predictions: np.ndarray) -> np.ndarray:
        """Return each rater's log-likelihood ratio against guessing, shape (n_raters, n_scales).

        The logits are the answers' `predictions` times each of `LOGIT_SCALES`.
        """
        log_likelihoods = compute_log_likelihoods(predictions, self._answers, self._biases, LOGIT_SCALES)
        totals = np.transpose(
            [np.bincount(self._raters, column, self._n_raters) for column in log_likelihoods.T]
        )
        return totals - totals[:, :1]


def compute_rate_log_likelihoods(
    cell_ratios: np.ndarray, cell_raters: np.ndarray, n_raters: int
) -> np.ndarray:
    """Return each of `n_raters` raters' log-likelihoods at `DEPARTURE_RATES`, shape (n_raters, n_rates).

    `cell_ratios` is the result of `compute_cell_ratios`, and `cell_raters` has the rater of each cell.
    """
    mixtures = np.outer(1 - DEPARTURE_RATES, cell_ratios) + DEPARTURE_RATES[:, None]
    return np.transpose([np.bincount(cell_raters, row, n_raters) for row in np.log(mixtures)])
