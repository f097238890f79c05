"""Loading and evaluation of Stable-Baselines3 (SB3) and sb3-contrib models for use as oracles."""

import inspect
import zipfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym._utils.forking import limit_torch_threads_after_fork
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.storage import StrPath

LstmState = tuple[np.ndarray, np.ndarray]  # hidden and cell state, each of shape (layer, env, unit)


def is_expert(source: Any) -> bool:
    """Return whether `source` is an SB3 model, the path of its `.zip`, or a (model, vec_normalize) tuple."""
    if isinstance(source, tuple):
        return len(source) == 2 and is_expert(source[0])
    if isinstance(source, str | Path):
        return str(source).lower().endswith(".zip")
    return hasattr(source, "get_vec_normalize_env")


class Expert:
    """Evaluates an SB3 model: its Q-values, else its policy's log-probabilities, or its continuous action.

    Args:
        model: A model of any algorithm in Stable-Baselines3 or sb3-contrib, or the path of its `.zip`.
        vec_normalize: The `VecNormalize` that it was trained under, or its path. False states that its
            observations were not normalized. A model in memory provides its own.

    Raises:
        ValueError: If `vec_normalize` is None and the model may have been trained on normalized observations.
    """

    def __init__(self, model: Any, vec_normalize: Any = None) -> None:
        if isinstance(vec_normalize, str | Path):
            save_util = import_extra("stable_baselines3.common.save_util", "sb3")
            vec_normalize = save_util.load_from_pkl(vec_normalize)
        if isinstance(model, str | Path):
            self.policy, attributes = _load_policy(model)
        else:
            self.policy = model.policy
            attributes = vars(model)
            if vec_normalize is None:
                vec_normalize = model.get_vec_normalize_env()
        if vec_normalize is None:
            _require_unnormalized(attributes)
        if vec_normalize and not hasattr(vec_normalize, "normalize_obs"):
            raise ValueError(
                f"expected a VecNormalize, its path or False, not {type(vec_normalize).__name__}"
            )
        self.vec_normalize = vec_normalize
        self.is_recurrent = hasattr(self.policy, "lstm_actor")
        self.is_maskable = "action_masks" in inspect.signature(self.policy.predict).parameters

    def check_spaces(self, observation_space: gym.Space, action_space: gym.Space) -> None:
        """Raise `ValueError` unless the model accepts `observation_space` and has `action_space`."""
        policy = self.policy
        if policy.action_space != action_space:
            raise ValueError(
                f"the model's action space is {policy.action_space}, but the environment's is {action_space}"
            )
        if _get_space_signature(policy.observation_space) != _get_space_signature(observation_space):
            raise ValueError(
                f"the model's observation space is {policy.observation_space}, but the environment's is "
                f"{observation_space}; put the wrappers that it was trained with inside the trainers' wrapper"
            )

    def __call__(self, observations: Any) -> np.ndarray:
        """Return the values for `observations`: one row for a single observation, or for each of a batch."""
        if self.is_recurrent:
            raise ValueError("a recurrent model needs its LSTM state; pass the model itself as oracle=")
        values, _ = self.compute_values(observations)
        return values

    @limit_torch_threads_after_fork()
    def compute_values(
        self, observations: Any, lstm_state: LstmState | None = None, action_masks: np.ndarray | None = None
    ) -> tuple[np.ndarray, LstmState | None]:
        """Run the policy for one step.

        Args:
            observations: One observation, or a batch with one for each environment.
            lstm_state: A recurrent policy's state before `observations`. None at the start of an episode.
            action_masks: For a maskable policy, whether each action is valid in each environment.

        Returns:
            The values, with a row for each observation, and the next LSTM state (None if not recurrent).
        """
        import torch

        policy = self.policy
        if self.vec_normalize:
            observations = self.vec_normalize.normalize_obs(observations)
        if isinstance(policy.action_space, gym.spaces.Box):
            actions, lstm_state = policy.predict(observations, lstm_state, deterministic=True)
            return actions.reshape(-1, *policy.action_space.shape), lstm_state
        if policy.training:
            policy.set_training_mode(False)
        with torch.no_grad():
            inputs, _ = policy.obs_to_tensor(observations)
            if self.is_recurrent:
                values, lstm_state = self._compute_recurrent_logits(inputs, lstm_state)
            else:
                values = self._compute_feedforward_values(inputs, action_masks)
        return values.cpu().numpy().astype(float), lstm_state

    def _compute_feedforward_values(self, inputs: Any, action_masks: np.ndarray | None) -> Any:
        """Return Q-values or log-probabilities for the tensor `inputs`, restricted by any `action_masks`."""
        policy = self.policy
        if self.is_maskable:
            return policy.get_distribution(inputs, action_masks).distribution.logits
        if hasattr(policy, "q_net"):
            return policy.q_net(inputs)
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(inputs).mean(dim=1)
        if hasattr(policy, "get_distribution"):
            return policy.get_distribution(inputs).distribution.logits
        # ARS takes the argmax of these logits, and has no distribution.
        features = policy.extract_features(inputs, policy.features_extractor)
        return policy.action_net(features).log_softmax(dim=1)

    def _compute_recurrent_logits(self, inputs: Any, lstm_state: LstmState | None) -> tuple[Any, LstmState]:
        """Return the log-probabilities for the tensor `inputs` and `lstm_state`, and the next state."""
        import torch

        policy = self.policy
        env_count = len(next(iter(inputs.values())) if isinstance(inputs, dict) else inputs)
        zeros = np.zeros(policy.lstm_hidden_state_shape, np.float32).repeat(env_count, axis=1)
        state = tuple(torch.as_tensor(array, device=policy.device) for array in lstm_state or (zeros, zeros))
        episode_starts = torch.zeros(env_count, device=policy.device)
        distribution, (hidden, cell) = policy.get_distribution(inputs, state, episode_starts)
        return distribution.distribution.logits, (hidden.cpu().numpy(), cell.cpu().numpy())


@limit_torch_threads_after_fork()
def _load_policy(path: StrPath) -> tuple[Any, dict[str, Any]]:
    """Return the policy in the `.zip` at `path`, and the model's saved attributes.

    The file names its policy's class, so the algorithm need not be known.
    """
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        raise ValueError(f"oracle {str(path)!r} is not a .zip saved by Stable-Baselines3")
    save_util = import_extra("stable_baselines3.common.save_util", "sb3")
    attributes, parameters, _ = save_util.load_from_zip_file(path, device="cpu")
    if not attributes or "policy_class" not in attributes:
        raise ValueError(f"{path} contains no Stable-Baselines3 model")
    policy_class = attributes["policy_class"]
    accepted_names = inspect.signature(policy_class).parameters
    optional_kwargs = {"lr_schedule": lambda _: 0.0, "use_sde": attributes.get("use_sde", False)}
    kwargs = {name: value for name, value in optional_kwargs.items() if name in accepted_names}
    # Initializing the weights must not advance the user's global random number generator.
    with import_extra("torch", "sb3").random.fork_rng(devices=[]):
        policy = policy_class(
            attributes["observation_space"],
            attributes["action_space"],
            **kwargs | attributes["policy_kwargs"],
        )
    policy.load_state_dict(parameters["policy"])
    return policy, attributes


def _require_unnormalized(attributes: dict[str, Any]) -> None:
    """Raise `ValueError` unless a model's `attributes` rule out training on normalized observations.

    Under `VecNormalize`, `_last_obs` is `_last_original_obs` after normalization. Without it, an on-policy
    algorithm leaves `_last_original_obs` as None, but an off-policy one stores the previous observation
    there, and two consecutive observations cannot be told from a normalized pair.
    """
    original = attributes.get("_last_original_obs")
    is_off_policy = "buffer_size" in attributes
    if original is None or (is_off_policy and attributes.get("env") is not None):
        return
    if _may_be_normalized(attributes["observation_space"], original, attributes.get("_last_obs")):
        cause = (
            "an off-policy model's file does not record whether it was trained under VecNormalize"
            if is_off_policy
            else "this model was trained under VecNormalize, whose statistics are not saved with it"
        )
        raise ValueError(
            f"{cause}. Pass oracle=(model, vec_normalize), each as an object or a path, or "
            "oracle=(model, False) if its observations were not normalized. "
            "On the command line, pass --vec-normalize FILE or --vec-normalize none."
        )


def _may_be_normalized(space: gym.Space, original: Any, latest: Any) -> bool:
    """Return whether `latest` (None if unknown) could be `VecNormalize`'s output for `original`."""
    if isinstance(space, gym.spaces.Dict):
        return any(_may_be_normalized(space[key], original[key], latest and latest[key]) for key in space)
    if not isinstance(space, gym.spaces.Box):
        return False
    # VecNormalize converts to float32.
    return latest is None or (latest.dtype == np.float32 and not np.array_equal(original, latest))


def _get_space_signature(space: gym.Space) -> Any:
    """Return a comparable form of `space` that ignores axis order, because SB3 transposes images."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _get_space_signature(subspace) for key, subspace in space.items()}
    return sorted(space.shape) if isinstance(space, gym.spaces.Box) else space
