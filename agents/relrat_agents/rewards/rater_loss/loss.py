"""A replacement for the Bradley-Terry loss of any torch reward model."""

import ast
import io
import zlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relrat_agents.rewards.rater_loss.estimator import HeldOutEstimator
from relrat_agents.rewards.rater_loss.migrations import (
    migrate_from_version_1,
    migrate_from_version_2,
    migrate_from_version_3,
    migrate_from_version_4,
)
from relrat_agents.rewards.rater_loss.score_model import ScoredPairs
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.saved_state import CorruptStateError, SavedState
from relrat_gym._utils.storage import read_arrays
from relrat_gym._utils.validation import validate_positive_int

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "sb3")

FORMAT_VERSION = 5


class _Shard(NamedTuple):
    """The part of the training set that one process was given. An epoch covers each distinct shard once."""

    checksum: int
    pair_count: int  # 0 if unknown


class _Batch(NamedTuple):
    """One process's batch, as it is sent to the others. See `ScoredPairs` for the arrays."""

    first_scores: np.ndarray
    score_differences: np.ndarray
    labels: np.ndarray
    rater_keys: list[str]
    loss_rationalities: np.ndarray
    shard: _Shard


class RaterLoss(torch.nn.Module):
    """The loss −log σ(β_rater · (chosen − rejected)), with each rater's β estimated during training.

    β is not a parameter, and no gradient reaches it: a model can memorize a guesser's labels, which would
    raise that guesser's β. It is estimated from the scores of pairs that the model has not memorized. The
    loss applies it once the raters clearly differ, and gives less weight to each pair of a very active rater.

    A batch is recorded once, when its gradient is computed, or at once if its scores need no gradient. It is
    not recorded in `eval()` mode or under `no_grad()`. Under `torch.distributed`, the processes pool their
    scores at each step until β is final, so all must take equally many steps.

    Args:
        raters: The rater of each pair in the training set, or each rater once, as ids of any type. Other
            raters are added when they first appear.
        reference: A rater known to be honest, who determines the sign instead of the majority.
        reduction: "mean", "sum" or "none".
        pairs: The number of pairs in an epoch. By default it is the length of `raters`, if that repeats an
            id. β is final after one epoch, or after up to three if the raters do not clearly differ. If the
            number is unknown, as with a buffer that grows, β is refitted throughout training, and the loss
            also gives less weight to duplicated rows and to raters whose labels the model fits poorly.

    Example:
        >>> loss = RaterLoss(pairs=len(dataset))  # doctest: +SKIP
        >>> loss(model(chosen), model(rejected), ["ann", "bob", "ann"]).backward()  # doctest: +SKIP
    """

    def __init__(
        self, raters: Any = (), reference: Hashable = None, reduction: str = "mean", pairs: int | None = None
    ) -> None:
        """Validate the arguments, and register `raters`."""
        super().__init__()
        if isinstance(raters, int | str):
            raise ValueError(f"raters must list the raters' ids, not {raters!r}")
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
        self.reduction = reduction
        self._rater_ids_by_key: dict[str, Hashable] = {}
        rater_keys = self._encode_rater_ids(raters)
        self._estimator = HeldOutEstimator()
        self._estimator.register_raters(rater_keys)
        self._reference_key = None if reference is None else self._encode_rater_ids([reference])[0]
        if rater_keys and self._reference_key and self._reference_key not in self._estimator.rater_indices:
            raise ValueError(f"the reference rater {reference!r} is not among the raters")
        if pairs is None:
            has_repeats = len(rater_keys) > len(self._estimator.rater_indices)
            self._shard = _Shard(zlib.crc32(repr(rater_keys).encode()), len(rater_keys) if has_repeats else 0)
        else:
            self._shard = _Shard(checksum=0, pair_count=validate_positive_int(pairs, "pairs"))

    @property
    def rationalities(self) -> dict[Hashable, float]:
        """β by rater id, divided by the larger of the mean β and half the mean |β|."""
        rater_ids = map(self._decode_rater_key, self._estimator.rater_indices)
        return dict(zip(rater_ids, self._estimator.rationalities.tolist(), strict=True))

    @torch.compiler.disable
    def forward(
        self, chosen: torch.Tensor, rejected: torch.Tensor, raters: Any, labels: Any = None
    ) -> torch.Tensor:
        """Return the loss of a batch of pairs, and in training mode update the estimates of β.

        Args:
            chosen: The model's score for the first option of each pair, with n_pairs elements.
            rejected: The same for the second option.
            raters: The id of each pair's rater.
            labels: The probability that `chosen` was preferred: 1 by default, and 0.5 for a tie.

        Returns:
            The cross-entropy, reduced according to `reduction`. Non-finite scores propagate to it.

        Raises:
            ValueError: If the lengths differ, or a label is outside [0, 1].
        """
        rater_keys = self._encode_rater_ids(raters)
        if not len(rater_keys) == chosen.numel() == rejected.numel() > 0:
            raise ValueError(
                f"each pair needs one chosen score, one rejected score and one rater, not the shapes "
                f"{tuple(chosen.shape)}, {tuple(rejected.shape)} and ({len(rater_keys)},)"
            )
        differences = chosen.reshape(-1) - rejected.reshape(-1)
        probabilities = _validate_labels(labels, len(rater_keys))
        rationalities = self._select_by_rater(self._estimator.loss_rationalities, rater_keys)
        sample_weights = self._select_by_rater(self._estimator.sample_weights, rater_keys)
        if self.training and torch.is_grad_enabled() and not self._estimator.is_frozen:
            # A non-finite score is no evidence, but its pair still counts towards the epoch.
            scores = torch.stack([chosen.reshape(-1), differences]).detach().float()
            first_scores, score_differences = scores.nan_to_num(0, 0, 0).cpu().numpy()
            batch = _Batch(
                first_scores, score_differences, probabilities, rater_keys, rationalities, self._shard
            )
            _call_in_backward_pass(differences, partial(self._record_batch, batch))
        constants = np.array([rationalities, probabilities, sample_weights])
        scales, targets, weights = torch.tensor(constants).to(differences)
        return torch.nn.functional.binary_cross_entropy_with_logits(
            scales * differences, targets, weights, reduction=self.reduction
        )

    def get_extra_state(self) -> torch.Tensor:
        """Return the estimator's state as one tensor of bytes, which any checkpoint format can hold."""
        file = io.BytesIO()
        np.savez(file, format=FORMAT_VERSION, allow_pickle=False, **self._estimator.get_state())
        return torch.frombuffer(file.getbuffer(), dtype=torch.uint8).clone()

    def set_extra_state(self, state: Any) -> None:
        """Load `state`: the tensor that `get_extra_state` returned, or format 1's dict of tensors."""
        rater_keys = list(self._estimator.rater_indices)
        try:
            self._estimator = HeldOutEstimator.from_state(_decode_state(state, rater_keys))
        except CorruptStateError as error:
            raise CorruptStateError(f"the saved state of RaterLoss is damaged: {error}") from error
        self._estimator.register_raters(rater_keys)

    def _select_by_rater(self, values: np.ndarray, rater_keys: list[str]) -> np.ndarray:
        """Return the entry of `values`, shape (n_raters,), for each of `rater_keys`, or 1 for a new rater."""
        indices = self._estimator.rater_indices
        return np.array([values[indices[key]] if key in indices else 1.0 for key in rater_keys])

    @torch.compiler.disable
    def _record_batch(self, local_batch: _Batch) -> None:
        """Add `local_batch`, and the concurrent batch of every other process, to the estimator."""
        if self._estimator.is_frozen:  # by another batch of the same backward pass
            return
        batches = _gather_batches(local_batch)
        pairs = ScoredPairs(
            score_differences=np.concatenate([batch.score_differences for batch in batches]),
            labels=np.concatenate([batch.labels for batch in batches]),
            rater_indices=self._estimator.register_raters(
                [key for batch in batches for key in batch.rater_keys]
            ),
            loss_rationalities=np.concatenate([batch.loss_rationalities for batch in batches]),
        )
        pair_counts = {batch.shard.checksum: batch.shard.pair_count for batch in batches}
        first_scores = np.concatenate([batch.first_scores for batch in batches])
        self._estimator.add_pairs(pairs, first_scores, sum(pair_counts.values()) or None, self._reference_key)

    def _encode_rater_ids(self, raters: Any) -> list[str]:
        """Return a text key for each id in `raters`, which other processes and later runs can match."""
        if isinstance(raters, torch.Tensor | np.ndarray):
            raters = raters.reshape(-1).tolist()
        rater_ids = [
            rater.item() if isinstance(rater, torch.Tensor | np.generic) else rater for rater in raters
        ]
        rater_keys = list(map(repr, rater_ids))
        self._rater_ids_by_key.update(zip(rater_keys, rater_ids, strict=True))
        return rater_keys

    def _decode_rater_key(self, key: str) -> Hashable:
        """Return the id for `key`. A key from another process or run is parsed, if it is a Python literal."""
        if key in self._rater_ids_by_key:
            return self._rater_ids_by_key[key]
        try:
            return ast.literal_eval(key)
        except (ValueError, SyntaxError):
            return key


def _call_in_backward_pass(tensor: torch.Tensor, callback: Callable[[], None]) -> None:
    """Call `callback` when the gradient of `tensor` is first computed, or now if it requires none.

    Activation checkpointing runs a forward pass twice, but computes the gradient of only one of them.
    """
    if not tensor.requires_grad:
        callback()
        return

    def call_once(_gradient: torch.Tensor) -> None:
        """Remove this hook, since a retained graph may be differentiated again, and call `callback`."""
        handle.remove()
        callback()

    handle = tensor.register_hook(call_once)


def _gather_batches(local_batch: _Batch) -> list[_Batch]:
    """Return the batches of all processes in rank order, or just `local_batch` outside distributed runs."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return [local_batch]
    batches = [local_batch] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(batches, local_batch)
    return batches


def _validate_labels(labels: Any, pair_count: int) -> np.ndarray:
    """Return `labels` as probabilities of shape (`pair_count`,). None gives all ones."""
    if labels is None:
        return np.ones(pair_count)
    probabilities = torch.as_tensor(labels).detach().cpu().double().numpy().reshape(-1)
    if len(probabilities) != pair_count or not ((probabilities >= 0) & (probabilities <= 1)).all():
        raise ValueError(f"labels must be {pair_count} numbers from 0 to 1, not {probabilities}")
    return probabilities


def _decode_state(state: Any, rater_keys: list[str]) -> SavedState:
    """Return the arrays of `state` in the current format. Format 1's raters are given `rater_keys`."""
    if isinstance(state, dict):
        tensors = SavedState(state)
        arrays = SavedState({key: tensors.get_value(key, torch.Tensor).cpu().numpy() for key in tensors})
        migrate_from_version_1(arrays, rater_keys)
    elif isinstance(state, torch.Tensor):
        arrays = read_arrays(io.BytesIO(state.to("cpu", torch.uint8).numpy().tobytes()))
    else:
        raise CorruptStateError(f"it has type {type(state).__name__}, expected Tensor")
    version = arrays.get_array("format", ())
    if version > FORMAT_VERSION:
        raise ValueError("this state was saved by a later relrat; upgrade relrat")
    if version < 3:
        migrate_from_version_2(arrays)
    if version < 4:
        migrate_from_version_3(arrays)
    if version < 5:
        migrate_from_version_4(arrays)
    return arrays
