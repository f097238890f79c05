"""The user's settings for a fit, before they are matched against a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.ranking.model.scales import SCALES
from relrat_gym.ranking.model.specification import LIKELIHOOD_BY_LINK


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """The arguments of `fit`, as documented there, and the `solver` settings. `link` is its `model`."""

    rationality: Any
    columns: dict[str, str]
    link: str
    ties: str
    position_bias: bool | None
    covariates: Mapping[str, tuple[str, str]]
    item_attributes: Any
    rater_attributes: Any
    terms: Sequence[str] | None
    item_effects: bool
    prior: bool
    reference: str | None
    trusted: list[str]
    scale: str
    solver: SolverConfig

    def __post_init__(self) -> None:
        """Raise `ValueError` if `link`, `ties` or `scale` is not one of its allowed values."""
        for name, value, allowed_values in (
            ("model", self.link, list(LIKELIHOOD_BY_LINK)),
            ("ties", self.ties, ["half", "cumulative"]),
            ("scale", self.scale, SCALES),
        ):
            if value not in allowed_values:
                raise ValueError(f"{name} must be one of {allowed_values}, not {value!r}")

    @property
    def estimates_rationalities(self) -> bool:
        """Whether `rationality` is "estimated"."""
        return isinstance(self.rationality, str) and self.rationality == "estimated"
