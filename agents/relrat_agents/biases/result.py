"""The result of `learn_bias`, and its description in words."""

import math
from dataclasses import dataclass

import numpy as np

from relrat_gym.envs.biased_planning import Bias

NEAR_GREEDY_NOTE = (
    "The data cannot tell bias from reward: the choices hardly vary within a cell, so other rewards would "
    "explain them under another bias. No bias was assumed. Add grids with known rewards."
)
SPARSITY_NOTE = (
    "With no known rewards, the data alone cannot tell discounting or a horizon from reward: that part rests "
    "on the assumption that few cells pay."
)
REWARD_SCALE_NOTE = "Nor can it tell β from the size of the rewards, so they are given in units where β = 1."
POOR_FIT_NOTE = "No planner of this family reproduces the choices. This is only the nearest."


@dataclass(frozen=True, eq=False)
class BiasFit:
    """A demonstrator's estimated bias and rewards. `str` describes them in words.

    Attributes:
        bias: The selected bias.
        rewards: For each demonstration, rewards of shape (n_rows, n_columns).
        rivals: Biases of other types whose evidence is about as high, best first.
        identified: Whether `bias` fits the choices and there are no `rivals`.
        notes: Caveats about what the data cannot identify.
    """

    bias: Bias
    rewards: list[np.ndarray]
    rivals: list[Bias]
    identified: bool
    notes: list[str]

    def __str__(self) -> str:
        """Return a description of `bias` and `rivals`, followed by `notes`."""
        lines = []
        if NEAR_GREEDY_NOTE not in self.notes:
            lines.append(f"The demonstrator {_describe_bias(self.bias)}, and {self._describe_noise()}.")
        if self.rivals:
            lines.append("The data cannot tell this from someone who:")
            lines += [f"  - {_describe_bias(rival)}" for rival in self.rivals]
        return "\n".join(lines + self.notes)

    def _describe_noise(self) -> str:
        """Return a phrase for the rationality of `bias`, with its value if that is identified."""
        if self.bias.rationality == math.inf:
            return "chooses greedily"
        if REWARD_SCALE_NOTE in self.notes:
            return "chooses noisily"
        return f"chooses noisily (β = {self.bias.rationality:.3g})"


def get_bias_types(bias: Bias) -> frozenset[str]:
    """Return the types of bias that are present in `bias`, such as "naive" and "myopic"."""
    return frozenset(_describe_by_type(bias))


def _describe_bias(bias: Bias) -> str:
    """Return a verb phrase for all types of bias in `bias`."""
    return " and ".join(_describe_by_type(bias).values()) or "plans without bias"


def _describe_by_type(bias: Bias) -> dict[str, str]:
    """Return a verb phrase for each type of bias in `bias`, keyed by the type."""
    phrases = {}
    if bias.impatience:
        bias_type = "sophisticated" if bias.sophisticated else "naive"
        foresight = "knows it" if bias.sophisticated else "does not foresee it"
        phrases[bias_type] = (
            f"is impatient and {foresight} ({bias_type} discounting, k = {bias.impatience:.2g})"
        )
    if bias.horizon:
        phrases["myopic"] = f"looks only {bias.horizon} steps ahead"
    if bias.confidence != 1:
        bias_type = "overconfident" if bias.confidence > 1 else "underconfident"
        phrases[bias_type] = f"is {bias_type} that moves go as intended (odds × {bias.confidence:.2g})"
    return phrases
