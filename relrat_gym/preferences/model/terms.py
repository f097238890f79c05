"""The additive terms of a logit. Each term owns a contiguous range of coefficients and their prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from relrat_gym.preferences.model.priors import FLAT_PRIOR_STD, Prior


@dataclass(frozen=True, eq=False)
class Term:
    """A group of coefficients with one role, such as the items' utilities or the raters' position biases.

    Attributes:
        name: The term's name, which is unique within a model.
        size: The number of coefficients.
        prior: The prior on the coefficients.
        is_scaled: Whether β multiplies the coefficients. It multiplies utilities but not response biases.
        random_effect_scale: The variance of each rater's random effects on the coefficients, as a multiple
            of the rater's ρ². A term without random effects has 0.
        factor: The variable that the term describes, such as "item" or "position bias".
        is_nuisance: Whether the term only models clustering among answers. It then has no standard errors,
            and increases those of the other terms with the same `factor`, as random effects do.
        parents: For a term nested in another, the model's index of each coefficient's parent coefficient.
    """

    name: str
    size: int
    prior: Prior
    is_scaled: bool = True
    random_effect_scale: float = 0.0
    factor: str = ""
    is_nuisance: bool = False
    parents: np.ndarray | None = None


class Terms:
    """A model's terms, whose coefficients are concatenated in one vector.

    Args:
        terms: The terms in the order of their coefficients. Nuisance terms must come last.

    Attributes:
        members: The list of `terms`.
        slices: Each term's range of coefficients, by name.
        size: The total number of coefficients.
        n_reported: The number of coefficients before the nuisance terms.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        """Assign consecutive coefficient ranges to `terms`."""
        self.members = list(terms)
        ends = list(accumulate(term.size for term in terms))
        self.slices = {term.name: slice(end - term.size, end) for term, end in zip(terms, ends, strict=True)}
        self.size = ends[-1]
        self.n_reported = sum(term.size for term in terms if not term.is_nuisance)

    def expand_to_coefficients(self, term_values: Sequence | np.ndarray) -> np.ndarray:
        """Return an array of shape (size,) from `term_values`, which has a scalar or array per term."""
        return np.concatenate(
            [np.full(term.size, value) for term, value in zip(self.members, term_values, strict=True)]
        )

    @cached_property
    def term_indices(self) -> np.ndarray:
        """Each coefficient's index in `members`, shape (size,)."""
        return self.expand_to_coefficients(np.arange(len(self.members), dtype=np.int32))

    @cached_property
    def is_scaled(self) -> np.ndarray:
        """Whether β multiplies each coefficient, shape (size,)."""
        return self.expand_to_coefficients([term.is_scaled for term in self.members])

    @cached_property
    def random_effect_scale(self) -> np.ndarray:
        """Each coefficient's `Term.random_effect_scale`, shape (size,)."""
        return self.expand_to_coefficients([term.random_effect_scale for term in self.members])

    @cached_property
    def prior_mean(self) -> np.ndarray:
        """Each coefficient's prior mean, shape (size,)."""
        return self.expand_to_coefficients([term.prior.mean for term in self.members]).astype(float)

    @cached_property
    def prior_precision(self) -> np.ndarray:
        """Each coefficient's prior precision, shape (size,)."""
        return 1 / self.expand_to_coefficients([term.prior.variance for term in self.members])

    @cached_property
    def is_proper(self) -> bool:
        """Whether no coefficient has a flat prior. It is False for a maximum likelihood fit."""
        return bool(self.prior_precision.min() > 2 * FLAT_PRIOR_STD**-2)
