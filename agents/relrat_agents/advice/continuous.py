"""The action model for a `Box` action space: advice is normal around the best action, with precision β."""

from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.advice.action_model import ActionModel
from relrat_agents.advice.migrations import migrate_continuous_agent
from relrat_agents.common.mlp import MultilayerPerceptron
from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.saved_state import SavedState
from relrat_gym._utils.schedule import GeometricSchedule
from relrat_gym.envs.utils.encoding import compute_center_and_half_range
from relrat_gym.preferences.analysis.classification import classify_raters
from relrat_gym.preferences.analysis.diagnosis import Diagnosis
from relrat_gym.preferences.analysis.intervals import compute_rationality_intervals
from relrat_gym.preferences.inference.evidence.gaussian import estimate_precisions
from relrat_gym.preferences.inference.online.config import DEFAULT_ONLINE_CONFIG
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior

# A refit costs time linear in the answers, so geometric spacing keeps the mean cost per answer constant.
REFIT_SCHEDULE = GeometricSchedule(1.25, offset=1, round_down=True)
# The residuals of this earliest fraction of the answers are mostly the network's error, which would make
# all trainers look alike. They are excluded from the estimate of the precisions.
BURN_IN_FRACTION = 0.25


class ContinuousActionModel(ActionModel):
    """A network predicts the best action, and is fitted to the advice by precision-weighted least squares.

    Each trainer's precision is estimated from held-out residuals: the differences between the advice and the
    network's action before it was trained on that advice.

    Args:
        observation_space, n_trainers: As for `ActionModel`.
        action_space: The `Box` of a single action.
        fixed_rationalities: Each trainer's β, shape (n_trainers,), or None to estimate them.
        rng: Initializes and trains the network.
        reference: The trainer whose β is 1 by definition, or None for a mean β of 1.

    Raises:
        ValueError: If one of `fixed_rationalities` is not positive.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        action_space: gym.spaces.Box,
        n_trainers: int,
        fixed_rationalities: np.ndarray | None,
        rng: np.random.Generator,
        *,
        reference: int | None,
    ) -> None:
        if fixed_rationalities is not None and fixed_rationalities.min() <= 0:
            raise ValueError(
                "with continuous actions β is a precision, and must be above 0, "
                f"not {fixed_rationalities.min()}"
            )
        super().__init__(observation_space, n_trainers)
        self._action_space = action_space
        self._action_center, self._action_half_range = compute_center_and_half_range(action_space)
        self._action_size = len(self._action_center)
        self.network = MultilayerPerceptron(observation_space, self._action_size, rng)
        self._fixed_rationalities = fixed_rationalities
        self._reference = reference
        self._posterior = RationalityPosterior.from_prior(n_trainers)
        self._estimates = np.ones(n_trainers)  # in the unit of `_posterior`
        self._trainer_weights = np.ones(n_trainers) if fixed_rationalities is None else fixed_rationalities
        self._next_refit_at: float = DEFAULT_ONLINE_CONFIG.first_refit_count
        # The log: a row for each step that had advice in the first array, and for each answer in the others.
        self._observations = DynamicArray(None, self.flattener.dtype)
        self._observation_indices = DynamicArray(None, int)
        self._trainer_indices = DynamicArray(None, int)
        self._advised_actions = DynamicArray(None, float)
        self._residuals = DynamicArray(None, float)

    @property
    def n_answers(self) -> int:
        """The number of answers in the log."""
        return len(self._trainer_indices)

    @property
    def rationalities(self) -> np.ndarray:
        """Each trainer's precision β as of the last refit, shape (n_trainers,)."""
        if self._fixed_rationalities is not None:
            return self._fixed_rationalities.copy()
        estimates = self._estimates
        return estimates / (estimates.mean() if self._reference is None else estimates[self._reference])

    def compute_rationality_intervals(self, coverage: float) -> np.ndarray:
        """Return the bounds of each β's interval with probability `coverage`, shape (n_trainers, 2)."""
        posterior = self._posterior if self._fixed_rationalities is None else None
        return compute_rationality_intervals(self.rationalities, posterior, coverage, self._reference)

    def diagnose_trainers(self, env: gym.Env, list_departures: bool) -> list[Diagnosis]:
        """Return each trainer's verdict and answer count alone. `env` and `list_departures` are not used."""
        answer_counts = np.bincount(self._trainer_indices.rows, minlength=self.n_trainers).tolist()
        verdicts = classify_raters(self._posterior).verdict.tolist()
        return [Diagnosis(verdict, count) for verdict, count in zip(verdicts, answer_counts, strict=True)]

    def observe_advice(self, advice: Any, observation: Any, action: Any, env_mask: Any) -> None:
        """Learn from `advice`, which has an action or NaN for each trainer. See `ActionModel`."""
        taken_actions = np.reshape(action, (-1, 1, self._action_size))
        if np.size(advice) != taken_actions.size * self.n_trainers or np.isinf(advice).any():
            raise ValueError(f"advice must be an action, or NaN, from each of {self.n_trainers} trainers")
        advice = np.reshape(advice, (len(taken_actions), self.n_trainers, -1))
        # Advice that repeats the agent's action has no information, and its residual of 0 would inflate β.
        is_answer = ~np.isnan(advice).any(axis=2) & (advice != taken_actions).any(axis=2)
        has_advice = is_answer.any(axis=1)
        if not has_advice.any():
            return
        rows = self._flatten_observations(observation)[has_advice]
        row_indices, trainer_indices = is_answer[has_advice].nonzero()
        advised_actions = advice[is_answer]
        residuals = advised_actions - self._predict_flat_actions(rows)[row_indices]
        self._observation_indices.extend(len(self._observations) + row_indices)
        self._observations.extend(rows)
        self._trainer_indices.extend(trainer_indices)
        self._advised_actions.extend(advised_actions)
        self._residuals.extend(residuals)
        if self.n_answers >= self._next_refit_at:
            self.refit()

    def refit(self) -> None:
        """Estimate the trainers' precisions, unless they are fixed, and train the network on all answers."""
        if self._fixed_rationalities is None:
            self._estimate_precisions()
        self._train_network()
        self._next_refit_at = REFIT_SCHEDULE.compute_threshold(self.n_answers)

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the log, the network and the trainers' estimates, by saved key."""
        return {
            "observations": self._observations.rows,
            "occasions": self._observation_indices.rows,
            "raters": self._trainer_indices.rows,
            "suggestions": self._advised_actions.rows,
            "errors": self._residuals.rows,
            **self.network.get_state(),
            **self._posterior.get_state(),
            "estimates": self._estimates,
            "trust": self._trainer_weights,
            "due": np.array(self._next_refit_at),
        }

    def set_state(self, header: SavedState, arrays: SavedState) -> None:
        """Migrate `arrays` from the format `header["version"]`, and load them into this new model."""
        migrate_continuous_agent(header, arrays)
        self.network.set_state(arrays)
        self._posterior = RationalityPosterior.from_state(arrays, self.n_trainers)
        self._estimates = arrays.get_array("estimates", (self.n_trainers,), finite=True)
        self._trainer_weights = arrays.get_array("trust", (self.n_trainers,))
        self._next_refit_at = arrays.get_array("due", ()).item()
        trainer_indices = arrays.get_indices("raters", (None,), self.n_trainers)
        answer_count = len(trainer_indices)
        if not answer_count:  # the other arrays of the log are empty too, and have no row shape yet
            return
        observations = arrays.get_array("observations", (None, self.flattener.n_columns))
        self._observations.extend(observations)
        self._observation_indices.extend(arrays.get_indices("occasions", (answer_count,), len(observations)))
        self._trainer_indices.extend(trainer_indices)
        self._advised_actions.extend(arrays.get_array("suggestions", (answer_count, self._action_size)))
        self._residuals.extend(arrays.get_array("errors", (answer_count, self._action_size)))

    def _estimate_precisions(self) -> None:
        """Update the posterior of β and the trainers' weights from the residuals after the burn-in."""
        start = int(BURN_IN_FRACTION * self.n_answers)
        estimates = estimate_precisions(
            self._residuals.rows[start:],
            self._trainer_indices.rows[start:],
            self._observation_indices.rows[start:],
            self.n_trainers,
        )
        self._posterior = estimates.posterior
        self._estimates = estimates.posterior.rationalities
        self._trainer_weights = estimates.weights

    def _train_network(self) -> None:
        """Fit the network to the advised actions, scaled to [-1, 1], by weighted least squares."""
        answer_weights = self._trainer_weights[self._trainer_indices.rows]
        answer_weights = (answer_weights / answer_weights.mean())[:, None]
        targets = (self._advised_actions.rows - self._action_center) / self._action_half_range

        def compute_scores(answer_indices: np.ndarray, outputs: np.ndarray) -> np.ndarray:
            """Return the Gaussian log-likelihood's gradient in `outputs`, for `answer_indices`."""
            return answer_weights[answer_indices] * (targets[answer_indices] - outputs)

        self.network.train(self._observations.rows, self._observation_indices.rows, compute_scores)

    def _predict_flat_actions(self, rows: np.ndarray) -> np.ndarray:
        """Return the network's actions for `rows`, clipped to the bounds, shape (n_rows, action_size)."""
        outputs = self.network.compute_hidden_layer(rows) @ self.network.output_weights
        actions = self._action_center + self._action_half_range * outputs
        return actions.clip(self._action_space.low.ravel(), self._action_space.high.ravel())

    def _select_actions(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Return the actions for `rows` in the space's shape and dtype. There are no ties for `rng`."""
        space = self._action_space
        return self._predict_flat_actions(rows).reshape(-1, *space.shape).astype(space.dtype)
