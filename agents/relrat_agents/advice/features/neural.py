"""Neural-linear utilities: a network learns the features, and the online learner fits the last layer.

Before each refit, the network is trained on the answers, each with its trainer's current β. The learner then
refits the last layer and the rationalities, with their uncertainty, as for any other features.
"""

import gymnasium as gym
import numpy as np

from relrat_agents.advice.features.base import FeatureMap, UtilityTerms
from relrat_agents.advice.features.linear import DENSE_FEATURE_CONFIG, build_dense_terms
from relrat_agents.common.mlp import HIDDEN_SIZE, MultilayerPerceptron
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.model.advice_codes import STATE_COLUMN

PRINCIPAL_COMPONENT_COUNT = 32  # the number of features, and so part of the file format


class NeuralFeatures(FeatureMap):
    """The leading principal components of the last hidden layer of a `MultilayerPerceptron`.

    Args:
        space, n_actions: As for `FeatureMap`.
        rng: Initializes and trains the network.
    """

    def __init__(self, space: gym.Space, n_actions: int, rng: np.random.Generator) -> None:
        super().__init__(space, n_actions, DENSE_FEATURE_CONFIG)
        self.network = MultilayerPerceptron(space, n_actions, rng)
        self._projection = np.eye(HIDDEN_SIZE, PRINCIPAL_COMPONENT_COUNT) / np.sqrt(PRINCIPAL_COMPONENT_COUNT)

    def compute_terms(self, rows: np.ndarray) -> UtilityTerms:
        """Return the terms of the projected hidden layer for the flattened observations `rows`."""
        features = self.network.compute_hidden_layer(rows) @ self._projection
        return build_dense_terms(features, self.utility_model)

    def update_features(self, learner: OnlineLearner) -> None:
        """Train the network on the answers of `learner`, and recompute the features and the coefficients."""
        self._train_network(learner)
        self._project_hidden_layer(learner.answers.rows[:, STATE_COLUMN])

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the stored observations, the network and the projection, by saved key."""
        return super().get_state() | self.network.get_state() | {"axes": self._projection}

    def set_state(self, state: SavedState) -> None:
        """Load the network and the projection from `state`, and recompute its observations' features."""
        self.network.set_state(state)
        self._projection[...] = state.get_array("axes", self._projection.shape, finite=True)
        super().set_state(state)

    def _train_network(self, learner: OnlineLearner) -> None:
        """Maximize the likelihood of the answers of `learner`, with the network's outputs as utilities."""
        answers = learner.answers.rows
        discounted = learner.discount_answers()

        def compute_scores(answer_indices: np.ndarray, utilities: np.ndarray) -> np.ndarray:
            """Return the log-likelihood's gradient in `utilities`, for the answers at `answer_indices`."""
            rationalities = discounted.rationalities[answer_indices, None]
            likelihood = learner.rater_model.build_likelihood(answers[answer_indices])
            scores = likelihood.compute_derivatives((rationalities * utilities).T).score.T
            return discounted.weights[answer_indices, None] * rationalities * scores

        self.network.train(self.observations, answers[:, STATE_COLUMN], compute_scores)

    def _project_hidden_layer(self, answer_states: np.ndarray) -> None:
        """Set the features to the hidden layer's principal components over the states `answer_states`.

        The learner's posterior treats the coefficients as independent, so it needs uncorrelated features.
        The coefficients restart from the network's output weights, projected on the same components.
        """
        activations = self.network.compute_hidden_layer(self.observations)
        second_moments = activations[answer_states].T @ activations[answer_states] / len(answer_states)
        eigenvalues, eigenvectors = np.linalg.eigh(second_moments)
        components = eigenvectors[:, -PRINCIPAL_COMPONENT_COUNT:]
        rms_norm = np.sqrt(eigenvalues.sum()) or 1.0
        self._projection = components / rms_norm
        self.utility_model.values.rows[:] = (activations @ self._projection)[:, None]
        self.utility_model.mean.rows[:] = rms_norm * (self.network.output_weights.T @ components).ravel()
