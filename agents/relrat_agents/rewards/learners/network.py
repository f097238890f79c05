"""A reward that is an ensemble of torch networks."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from relrat_agents.common.adamw import FusedAdamW
from relrat_agents.common.cnn import ImageFeatureExtractor
from relrat_agents.common.seeding import seed_torch_cpu
from relrat_agents.rewards.features import FeatureFunction
from relrat_agents.rewards.learners.answers import (
    FeaturizedAnswer,
)
from relrat_agents.rewards.learners.base import RewardLearner
from relrat_agents.rewards.learners.cross_fitting import compute_fold_key, cross_fit_raters
from relrat_agents.rewards.learners.gradients import BatchLikelihood
from relrat_gym._utils.forking import limit_torch_threads_after_fork
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.saved_state import INTEGER, NUMERIC, SavedState
from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.preferences.inference.estimates import RaterEstimates

torch = import_extra("torch", "sb3")

TRAINING_STAGE_COUNT = 2  # in each fit; the raters are estimated before the first stage and after each
BATCH_SIZE = 32  # answers
HIDDEN_SIZE = 64
WEIGHT_DECAY = 0.5  # strong, because there are usually far fewer answers than parameters
NO_FOLD = -1  # saved for an answer that was added after the last fit
SAVED_WEIGHT_PREFIX = "network "


def build_default_network(n_features: int, image_regions: Any = ()) -> Any:
    """Return a two-layer MLP from `n_features` inputs to one reward, after a CNN for any `image_regions`."""
    if image_regions:
        extractor = ImageFeatureExtractor(n_features, image_regions)
        return torch.nn.Sequential(extractor, build_default_network(extractor.output_size))
    return torch.nn.Sequential(
        torch.nn.Linear(n_features, HIDDEN_SIZE),
        torch.nn.Tanh(),
        torch.nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
        torch.nn.Tanh(),
        torch.nn.Linear(HIDDEN_SIZE, 1),
    )


class NetworkReward(RewardLearner, file_type="NetworkReward"):
    """The mean of an ensemble of networks. See `RewardLearner` for the other arguments.

    Each answer is held out from one member, and the raters are estimated from those out-of-fold predictions
    (see `cross_fit_raters`). In `choose`, the members serve as samples from the posterior.

    Args:
        network: Maps the number of features to a module from shape (n_steps, n_features) to (n_steps, 1). The
            default is `build_default_network`, with a CNN for any images in `StepFeatures`.
        members: The number of networks, at least 2.
        updates: The number of gradient steps for each member in each `fit`, which continues from the last.
        learning_rate: The learning rate of AdamW.

    Attributes:
        networks: The members. They are built when the number of features is first known.
    """

    def __init__(
        self,
        features: FeatureFunction,
        rationality: Any = "estimated",
        *,
        network: Callable[[int], Any] | None = None,
        members: int = 3,
        updates: int = 150,
        learning_rate: float = 3e-3,
        reference: Hashable = None,
        seed: Any = None,
    ) -> None:
        """Validate and store the settings."""
        super().__init__(features, rationality, reference, seed)
        if validate_positive_int(members, "members") < 2:
            raise ValueError("members must be 2 or more, so that each answer can be held out from one")
        image_regions = getattr(features, "image_regions", ())
        self.updates = validate_positive_int(updates, "updates")
        self.networks = torch.nn.ModuleList()
        self._network_factory = network or partial(build_default_network, image_regions=image_regions)
        self._member_count = members
        self._learning_rate = learning_rate
        self._folds_by_key: dict[Hashable, int] = {}
        self._output_sign = 1.0

    @limit_torch_threads_after_fork()
    def _fit_model(
        self, answers: list[FeaturizedAnswer], initial_estimates: RaterEstimates, reference_index: int | None
    ) -> RaterEstimates:
        """Alternate between estimating the raters and training on `answers`. Return the last estimates."""
        self._build_networks(answers[0].features.shape[1])
        folds = self._assign_folds(answers)
        estimates = self._estimate_rationalities(answers, folds, initial_estimates, reference_index)
        for _ in range(TRAINING_STAGE_COUNT):
            for member in range(self._member_count):
                training_answers = [answers[index] for index in np.flatnonzero(folds != member)]
                self._train_member(member, training_answers or answers, estimates)
            estimates = self._estimate_rationalities(answers, folds, initial_estimates, reference_index)
        return estimates

    def _build_networks(self, n_features: int) -> None:
        """Build the members for `n_features` inputs, and their optimizer, unless they exist."""
        if self.networks:
            return
        with seed_torch_cpu(self.rng.integers(2**32)):
            self.networks.extend(self._network_factory(n_features).eval() for _ in range(self._member_count))
        self._optimizer = FusedAdamW(WEIGHT_DECAY)

    def _assign_folds(self, answers: list[FeaturizedAnswer]) -> np.ndarray:
        """Return the member from which each of `answers` is held out. Earlier assignments are kept."""
        keys = [compute_fold_key(answer.query, answer.features) for answer in answers]
        for index in self.rng.permutation(len(keys)):
            self._folds_by_key.setdefault(keys[index], len(self._folds_by_key) % self._member_count)
        return np.array([self._folds_by_key[key] for key in keys])

    def _train_member(self, member: int, answers: list[FeaturizedAnswer], estimates: RaterEstimates) -> None:
        """Take one stage's gradient steps for `member` on `answers`, with the raters fixed at `estimates`."""
        self.networks[member].train().zero_grad()
        parameters = list(self.networks[member].parameters())
        likelihood = BatchLikelihood(answers, estimates)
        for _ in range(math.ceil(self.updates / TRAINING_STAGE_COUNT)):
            batch = self.rng.permutation(len(answers))[:BATCH_SIZE]
            rewards = self._run_member(member, np.concatenate([answers[index].features for index in batch]))
            loss_gradient = -likelihood.compute_gradient(batch, _convert_to_numpy(rewards)) / len(batch)
            rewards.backward(torch.as_tensor(loss_gradient).to(rewards))
            self._optimizer.apply_gradients(parameters, self._learning_rate)
        self.networks[member].eval()

    def _estimate_rationalities(
        self,
        answers: list[FeaturizedAnswer],
        folds: np.ndarray,
        initial_estimates: RaterEstimates,
        reference_index: int | None,
    ) -> RaterEstimates:
        """Return the estimates of `cross_fit_raters`, or `initial_estimates` if β is fixed.

        If the networks have been following a minority of the raters, their outputs are negated.
        """
        if not initial_estimates.posterior:
            return initial_estimates
        result = cross_fit_raters(
            answers, folds, self._predict_with_member, initial_estimates, reference_index
        )
        if result.is_ensemble_reversed:
            self._output_sign *= -1
        return result.estimates

    def _run_member(self, member: int, features: np.ndarray) -> Any:
        """Return the reward of `member` for each row of `features`, as a tensor of shape (n_steps,)."""
        network = self.networks[member]
        outputs = network(torch.tensor(features).to(next(network.parameters())))
        if outputs.numel() != len(features):
            raise ValueError(f"the network must give one reward a step, not the shape {tuple(outputs.shape)}")
        return self._output_sign * outputs.reshape(-1)

    def _predict_with_member(self, member: int, features: np.ndarray) -> np.ndarray:
        """Return the reward of `member` for each row of `features`, as an array of shape (n_steps,)."""
        with torch.no_grad():
            return _convert_to_numpy(self._run_member(member, features))

    def _predict_rewards(self, features: np.ndarray) -> np.ndarray:
        """Return the members' mean reward for each row of `features`."""
        return self._sample_rewards(features).mean(axis=1)

    @limit_torch_threads_after_fork()
    def _sample_rewards(self, features: np.ndarray) -> np.ndarray:
        """Return each member's reward for each row of `features`, shape (n_steps, n_members)."""
        self._build_networks(features.shape[1])
        with torch.no_grad():
            rewards = [self._run_member(member, features) for member in range(self._member_count)]
        return _convert_to_numpy(torch.stack(rewards, dim=1))

    def _get_model_state(self) -> dict[str, np.ndarray]:
        """Return the members' weights, each answer's fold and the sign of the outputs, by saved key."""
        state = {
            SAVED_WEIGHT_PREFIX + name: tensor.cpu().numpy()
            for name, tensor in self.networks.state_dict().items()
        }
        folds = [self._folds_by_key.get(key, NO_FOLD) for key in self._compute_stored_fold_keys()]
        return state | {"folds": np.array(folds), "sign": np.array(self._output_sign)}

    @limit_torch_threads_after_fork()
    def _set_model_state(self, state: SavedState, n_features: int) -> None:
        """Rebuild the members for `n_features` inputs, and load their weights and the folds from `state`."""
        self._output_sign = float(state.get_array("sign", ()))
        self.networks = torch.nn.ModuleList()
        self._build_networks(n_features)
        weights = state.select_prefix(SAVED_WEIGHT_PREFIX)
        tensors = {key: torch.tensor(weights.get_array(key, (...,), NUMERIC + "c")) for key in weights}
        try:
            self.networks.load_state_dict(tensors)
        except RuntimeError as error:
            raise ValueError(
                f"the saved reward has another `network` or number of `members`: {error}"
            ) from None
        folds = state.get_array("folds", (self.n_answers,), INTEGER).tolist()
        keys = self._compute_stored_fold_keys()
        self._folds_by_key = {key: fold for key, fold in zip(keys, folds, strict=True) if fold > NO_FOLD}

    def _compute_stored_fold_keys(self) -> list[Hashable]:
        """Return the `compute_fold_key` of each stored answer."""
        return [compute_fold_key(query, features) for query, features in self._stored_answers.values()]


def _convert_to_numpy(tensor: Any) -> np.ndarray:
    """Return the values of `tensor` as a float64 array."""
    return tensor.detach().cpu().double().numpy()
