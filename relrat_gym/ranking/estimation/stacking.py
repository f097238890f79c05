"""The utilities of a few trusted raters, with the untrusted raters as predictors (stacking; Wolpert 1992).

The untrusted raters are fitted first. Their consensus, and the principal components of their deviations from
it, then become item features in a fit to the trusted raters' answers. So a rater has influence as far as they
predict the trusted ones, and a bias that many raters share can be subtracted.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG
from relrat_gym.preferences.model.priors import FixedNormalPrior, NormalPrior, Prior
from relrat_gym.ranking.data.graph import WinGraph
from relrat_gym.ranking.estimation.estimator import (
    FittedModel,
    fit_with_estimated_rationalities,
    select_model,
)
from relrat_gym.ranking.estimation.solution import Solution, build_solution
from relrat_gym.ranking.model.config import FitConfig
from relrat_gym.ranking.model.specification import FEATURES, ITEMS, Model
from relrat_gym.ranking.model.terms import build_terms
from relrat_gym.tables.comparisons import Comparisons

CONSENSUS = " consensus"
DEVIATIONS = " deviations"
# Each component adds an entry to every trusted row, so this bounds the cost of the second fit.
MAX_DEVIATION_COMPONENTS = 32
# A prior variance that holds a coefficient at its prior mean.
PINNED_VARIANCE = 1e-6


class StackedFit(NamedTuple):
    """The two levels of stacking.

    Attributes:
        untrusted: The fit to the untrusted raters' rows.
        trusted: The fit to the trusted raters' rows, with features from `untrusted`.
    """

    untrusted: FittedModel
    trusted: FittedModel


def fit_stacked(config: FitConfig, comparisons: Comparisons, graph: WinGraph) -> StackedFit:
    """Fit both levels of `config` to `comparisons`, whose graph is `graph`.

    There must be rows of trusted raters and of untrusted ones.
    """
    assert config.is_trusted is not None
    model, _ = select_model(config, comparisons, graph)
    is_trusted_row = config.is_trusted[comparisons.rater]
    untrusted_fit = fit_with_estimated_rationalities(model, comparisons.take(~is_trusted_row), config.solver)

    trusted_rows = comparisons.take(is_trusted_row)
    features = {
        CONSENSUS: model.compute_utilities(untrusted_fit.compute_centered_mean())[:, None],
        DEVIATIONS: _compute_deviation_components(untrusted_fit.estimate.posterior, trusted_rows),
    }
    # A priori, the trusted raters' utilities are the consensus.
    priors: dict[str, Prior] = {
        ITEMS: NormalPrior(DEFAULT_PRIOR_CONFIG.weak_effect_std),
        CONSENSUS: FixedNormalPrior(variance=1.0, mean=1.0),
        DEVIATIONS: NormalPrior(DEFAULT_PRIOR_CONFIG.weak_effect_std),
    }
    trusted_fit = fit_with_estimated_rationalities(
        replace(model, features=features),
        trusted_rows,
        config.solver,
        prior_overrides=priors,
        outliers="none",
    )
    return StackedFit(untrusted_fit, trusted_fit)


def build_stacked_solution(
    config: FitConfig, stacked: StackedFit, comparisons: Comparisons
) -> tuple[FittedModel, Solution]:
    """Estimate every rater of `comparisons` against the utilities of `stacked.trusted`.

    Returns:
        The fit with those utilities pinned, and a solution that has their covariance from both levels. Its β
        average 1 over `config.is_trusted`.
    """
    model = replace(stacked.trusted.model, features={})
    single_group = np.zeros(len(model.items), int)
    trusted_solution = build_solution(stacked.trusted, single_group)
    absorption_matrix = _build_feature_absorption_matrix(stacked.trusted.model)
    shared_mean = absorption_matrix @ trusted_solution.mean[: stacked.trusted.model.shared_count]
    pinned_priors = {
        name: FixedNormalPrior(PINNED_VARIANCE, shared_mean[term_slice])
        for name, term_slice in build_terms(model, comparisons).slices.items()
        if term_slice.start < model.shared_count and model.is_scaled[term_slice.start]
    }
    pinned_fit = fit_with_estimated_rationalities(
        model, comparisons, config.solver, prior_overrides=pinned_priors, outliers="any"
    )
    solution = build_solution(pinned_fit, single_group)

    # The error of the consensus propagates to the utilities in proportion to its coefficient.
    consensus_coefficient = trusted_solution.mean[stacked.trusted.model.slices[FEATURES].start]
    consensus_map = _build_feature_absorption_matrix(stacked.untrusted.model) * consensus_coefficient
    components = [
        trusted_solution.covariance.apply_linear_map(absorption_matrix),
        build_solution(stacked.untrusted, single_group).covariance.apply_linear_map(consensus_map),
        solution.covariance,
    ]
    covariance = Covariance(
        np.sum([component.diagonal for component in components], axis=0),
        np.hstack([component.factor for component in components]),
    )
    rationality_unit = compute_rationality_unit(solution.rationalities[config.is_trusted])
    estimates = (stacked.untrusted.estimate, stacked.trusted.estimate, pinned_fit.estimate)
    return pinned_fit, replace(
        solution,
        variances=np.r_[covariance.variances, solution.variances[model.shared_count :]],
        covariance=covariance,
        output_scale=trusted_solution.output_scale,
        rationalities=solution.rationalities / rationality_unit,
        newton_steps=sum(estimate.newton_steps for estimate in estimates),
        failure_reason=max(estimate.failure_reason for estimate in estimates),
    )


def _build_feature_absorption_matrix(model: Model) -> sparse.csr_array:
    """Return the map from the shared coefficients of `model` to those of the same model without features.

    The features' contributions are added to the item coefficients. Coefficients that β does not multiply
    map to 0.
    """
    feature_start = model.slices[FEATURES].start
    other_columns = sparse.diags_array(model.is_scaled[:feature_start].astype(float))
    feature_columns = model.utility_matrix[:, feature_start:]
    feature_columns.resize(feature_start, feature_columns.shape[1])
    return sparse.hstack([other_columns, feature_columns], "csr")


def _compute_deviation_components(posterior: LaplacePosterior, trusted_rows: Comparisons) -> np.ndarray:
    """Return the combinations of the raters' deviations in `posterior` that vary most over `trusted_rows`.

    The shape is (n_items, n_components).
    """
    deviations = _estimate_rater_deviations(posterior, len(trusted_rows.items), len(trusted_rows.raters))
    first_items, second_items = np.unique([trusted_rows.item_a, trusted_rows.item_b], axis=1)
    differences = deviations[first_items] - deviations[second_items]
    # The iterative solver needs a nonzero matrix that is well above the requested rank.
    if min(differences.shape) <= 2 * MAX_DEVIATION_COMPONENTS or not differences.count_nonzero():
        right_vectors = np.linalg.svd(differences.toarray(), full_matrices=False).Vh[
            :MAX_DEVIATION_COMPONENTS
        ]
    else:
        _, _, right_vectors = svds(differences, MAX_DEVIATION_COMPONENTS, rng=0)
    return deviations @ right_vectors.T


def _estimate_rater_deviations(
    posterior: LaplacePosterior, item_count: int, rater_count: int
) -> sparse.csr_array:
    """Return each rater's deviation from each utility in `posterior`, shape (`item_count`, `rater_count`).

    A deviation is one Newton step towards the rater's own logits, under a standard normal prior.
    """
    steps = []
    items = []
    raters = []
    for block in posterior.blocks:
        design = block.design
        logits = design.compute_logits(block.logit_scale * design.gather_coefficients(posterior.mean))
        derivatives = design.likelihood.compute_derivatives(logits)
        precisions = 1 + design.overlap * design.sum_by_cell(derivatives.curvature, squared=True)
        is_item_cell = design.columns < item_count
        steps.append((design.sum_by_cell(derivatives.score) / precisions)[is_item_cell])
        items.append(design.columns[is_item_cell])
        raters.append(design.cell_raters[is_item_cell])
    coordinates = (np.concatenate(items), np.concatenate(raters))
    return sparse.csr_array((np.concatenate(steps, dtype=float), coordinates), (item_count, rater_count))
