"""The specification of a model: which terms it has, and where their coefficients are."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from relrat_gym.preferences.model.likelihoods import PairedLikelihood, Thurstone
from relrat_gym.preferences.model.priors import FixedNormalPrior
from relrat_gym.preferences.model.terms import Term, Terms
from relrat_gym.ranking.model.attributes import AttributeTerm

LIKELIHOOD_BY_LINK = {"bradley-terry": PairedLikelihood, "thurstone": Thurstone}

# The names of built-in effects, as `Fit.effects` shows them.
POSITION_BIAS = "position bias"
TIE_THRESHOLD = "tie threshold"

# The names of internal terms. The leading space prevents collisions with the user's effects.
ITEMS = " items"
ATTRIBUTES = " attributes"
COVARIATES = " covariates"
THRESHOLDS = " thresholds"
FEATURES = " features"
TREND = " trend"
PROMPT_EFFECTS = " prompt effects"
RANDOM_SLOPES = " random slopes"
RATER_POSITION_BIASES = " rater position biases"


@dataclass(frozen=True, eq=False)
class Model:
    """The terms of the logit that side a wins. `slices` locates each in the coefficient vector.

    Attributes:
        items: The item labels.
        raters: The rater labels. Empty if the table has no rater column.
        link: A key of `LIKELIHOOD_BY_LINK`.
        has_tie_threshold: Whether ties follow the cumulative link, and do not count as half a win.
        has_position_bias: Whether all raters share a bias towards the first side.
        has_rater_position_biases: Whether each rater also has an individual one.
        has_prior: False for maximum likelihood.
        has_item_effects: Whether each item has a coefficient.
        attributes: The terms of item and rater attributes.
        covariates: For each covariate's name, the columns of its values for side a and side b.
        grade_count: The number of preference strengths on each side, or 0 if the answers are not graded.
        features: Item features that the fit derives, by term name, each of shape (n_items, n_columns).
        prompts: The prompt labels, if the model has prompt effects.
        prompt_effect_keys: For each prompt effect, prompt index · n_items + item index. Sorted.
        random_slope_scales: The root mean square of each covariate that has a slope for each rater.
        threshold_factors: Each rater's multiplier of the thresholds. Empty if raters share the thresholds.
    """

    items: list[str]
    raters: list[str]
    link: str
    has_tie_threshold: bool
    has_position_bias: bool
    has_rater_position_biases: bool
    has_prior: bool
    has_item_effects: bool
    attributes: list[AttributeTerm]
    covariates: dict[str, Any]
    grade_count: int = 0
    features: dict[str, np.ndarray] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)
    prompt_effect_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    random_slope_scales: dict[str, float] = field(default_factory=dict)
    threshold_factors: list[float] = field(default_factory=list)

    @property
    def likelihood_class(self) -> type[PairedLikelihood]:
        """The likelihood of a pair. Its `cdf` maps a logit to the probability that side a wins."""
        return LIKELIHOOD_BY_LINK[self.link]

    @property
    def rater_count(self) -> int:
        """The number of raters who have a β. A table without a rater column has one."""
        return max(len(self.raters), 1)

    @property
    def threshold_names(self) -> list[str]:
        """The names of the cumulative link's thresholds, in increasing order of their values."""
        grade_names = [f"grade {grade} threshold" for grade in range(2, self.grade_count + 1)]
        return [TIE_THRESHOLD, *grade_names] if self.has_tie_threshold else grade_names

    @property
    def effect_names(self) -> list[str]:
        """The names of the coefficients in `effect_slice`."""
        names = [attribute.name for attribute in self.attributes] + list(self.covariates)
        if self.has_position_bias:
            names.append(POSITION_BIAS)
        return names + self.threshold_names

    @property
    def slices(self) -> dict[str, slice]:
        """The range of the coefficient vector by term name. A term that the model lacks has an empty one."""
        return self._layout.slices

    @property
    def effect_slice(self) -> slice:
        """The range of the named effects: attributes, covariates, the position bias and thresholds."""
        return slice(self.slices[ATTRIBUTES].start, self.slices[THRESHOLDS].stop)

    @property
    def coefficient_count(self) -> int:
        """The length of the coefficient vector."""
        return self._layout.size

    @property
    def shared_count(self) -> int:
        """The number of leading coefficients that are specific to neither a prompt nor a rater."""
        return self._layout.n_reported

    @property
    def is_scaled(self) -> np.ndarray:
        """Whether β multiplies each coefficient, shape (coefficient_count,)."""
        return self._layout.is_scaled

    @cached_property
    def feature_matrix(self) -> np.ndarray:
        """The columns of all `features`, shape (n_items, n_columns)."""
        return np.hstack([np.zeros((len(self.items), 0)), *self.features.values()])

    @cached_property
    def utility_matrix(self) -> sparse.csr_array:
        """The map from the shared coefficients to the mean rater's utilities: (n_items, shared_count)."""
        effect_columns = np.zeros((len(self.items), len(self.effect_names)))
        for index, attribute in enumerate(self.attributes):
            rater_values = attribute.rater_values
            mean_rater_value = 1 if rater_values is None else np.mean(list(rater_values.values()))
            effect_columns[:, index] = mean_rater_value * attribute.get_item_values(self.items)
        item_columns = sparse.eye_array(len(self.items), self.slices[ITEMS].stop)
        return sparse.hstack([item_columns, np.hstack([effect_columns, self.feature_matrix])], "csr")

    def compute_utilities(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the utilities for `coefficients`, shape (n_items,)."""
        return self.utility_matrix @ coefficients[: self.shared_count]

    def get_covariate_index(self, name: str) -> int:
        """Return the index of the covariate `name` in the coefficient vector."""
        return self.slices[COVARIATES].start + list(self.covariates).index(name)

    def get_random_slope_slice(self, name: str) -> slice:
        """Return the range of the raters' slopes for the covariate `name` in the coefficient vector."""
        start = self.slices[RANDOM_SLOPES].start + list(self.random_slope_scales).index(name) * len(
            self.raters
        )
        return slice(start, start + len(self.raters))

    def compute_position_biases(self, coefficients: np.ndarray) -> np.ndarray:
        """Return each rater's individual position bias in `coefficients`, plus any shared one."""
        shared_bias = coefficients[self.slices[POSITION_BIAS]].sum()
        return shared_bias + coefficients[self.slices[RATER_POSITION_BIASES]]

    @cached_property
    def _layout(self) -> Terms:
        """The terms' sizes and order. Priors depend on the data, so only `build_terms` sets them."""
        flat = FixedNormalPrior()
        slope_count = len(self.random_slope_scales) * len(self.raters)
        bias_count = len(self.raters) if self.has_rater_position_biases else 0
        return Terms(
            [
                Term(ITEMS, len(self.items) if self.has_item_effects else 0, flat),
                Term(ATTRIBUTES, len(self.attributes), flat),
                Term(COVARIATES, len(self.covariates), flat),
                Term(POSITION_BIAS, int(self.has_position_bias), flat, is_scaled=False),
                Term(THRESHOLDS, len(self.threshold_names), flat, is_scaled=False),
                Term(FEATURES, self.feature_matrix.shape[1], flat),
                Term(PROMPT_EFFECTS, len(self.prompt_effect_keys), flat, is_nuisance=True),
                Term(RANDOM_SLOPES, slope_count, flat, is_scaled=False, is_nuisance=True),
                Term(RATER_POSITION_BIASES, bias_count, flat, is_scaled=False, is_nuisance=True),
            ]
        )
