"""The terms of a `Model` with their priors, in the form that the solvers take."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG
from relrat_gym.preferences.model.priors import FixedNormalPrior, NormalPrior, Prior, ScaleMixturePrior
from relrat_gym.preferences.model.terms import Term, Terms
from relrat_gym.ranking.model.design import compute_predictor_differences
from relrat_gym.ranking.model.specification import (
    ITEMS,
    POSITION_BIAS,
    PROMPT_EFFECTS,
    RANDOM_SLOPES,
    RATER_POSITION_BIASES,
    Model,
)
from relrat_gym.tables.comparisons import Comparisons

# The prior standard deviation of a named effect's typical contribution to a logit. Odds of 20 to 1 are one
# standard deviation from 0, so the prior is weakly informative.
EFFECT_PRIOR_STD = 3.0
ITEM_FACTOR = "item"  # the `Term.factor` of the terms that are part of an item's utility


def build_terms(
    model: Model,
    comparisons: Comparisons,
    mean_rationality: float = 1.0,
    prior_overrides: Mapping[str, Prior] = {},
) -> Terms:
    """Return the nonempty terms of `model`, in the order of its coefficients.

    Named effects have fixed, weakly informative priors. The other terms learn their prior variances.

    Args:
        model: The specification.
        comparisons: Rows that set the scale of each attribute and covariate.
        mean_rationality: The mean of |β|. The priors of the terms that β multiplies are divided by it.
        prior_overrides: Priors that replace the default ones, by term name.
    """
    item_prior = NormalPrior.from_scale(1 / mean_rationality)
    terms = [
        Term(ITEMS, model.slices[ITEMS].stop, item_prior, random_effect_scale=1, factor=ITEM_FACTOR),
        *_build_effect_terms(model, comparisons, mean_rationality),
        *(
            Term(name, values.shape[1], NormalPrior(), factor=ITEM_FACTOR)
            for name, values in model.features.items()
        ),
        *_build_nuisance_terms(model),
    ]
    if not model.has_prior:
        terms = [replace(term, prior=FixedNormalPrior()) for term in terms]
    return Terms(
        [replace(term, prior=prior_overrides.get(term.name, term.prior)) for term in terms if term.size]
    )


def _build_effect_terms(model: Model, comparisons: Comparisons, mean_rationality: float) -> list[Term]:
    """Return a term of size 1 for each of `model.effect_names`. The arguments are as for `build_terms`."""
    predictor_scales = [
        np.sqrt(np.average(differences**2, weights=comparisons.weight)) or 1.0
        for differences in compute_predictor_differences(model, comparisons)
    ]
    predictor_count = len(predictor_scales)
    names = model.effect_names
    terms = []
    for index, scale in enumerate(predictor_scales):
        prior = FixedNormalPrior((EFFECT_PRIOR_STD / scale / mean_rationality) ** 2)
        # Without item effects, the predictors share the random effects that a pair's two items would have.
        random_effect_scale = 0 if model.has_item_effects else 2 / predictor_count / scale**2
        factor = ITEM_FACTOR if index < len(model.attributes) else names[index]
        terms.append(Term(names[index], 1, prior, random_effect_scale=random_effect_scale, factor=factor))
    for name in names[predictor_count:]:
        terms.append(Term(name, 1, FixedNormalPrior(EFFECT_PRIOR_STD**2), is_scaled=False, factor=name))
    return terms


def _build_nuisance_terms(model: Model) -> list[Term]:
    """Return the terms of `model` for prompt effects, random slopes and the raters' position biases."""
    weak_effect_std = DEFAULT_PRIOR_CONFIG.weak_effect_std
    prompt_term = Term(
        PROMPT_EFFECTS,
        len(model.prompt_effect_keys),
        NormalPrior(weak_effect_std),
        factor=ITEM_FACTOR,
        is_nuisance=True,
        parents=model.prompt_effect_keys % len(model.items) if model.has_item_effects else None,
    )
    factor_by_rater_term = {f"{RANDOM_SLOPES} {name}": name for name in model.random_slope_scales}
    if model.has_rater_position_biases:
        factor_by_rater_term[RATER_POSITION_BIASES] = POSITION_BIAS
    rater_terms = [
        Term(
            name,
            len(model.raters),
            ScaleMixturePrior(weak_effect_std**2),
            is_scaled=False,
            factor=factor,
            is_nuisance=True,
        )
        for name, factor in factor_by_rater_term.items()
    ]
    return [prompt_term, *rater_terms]
