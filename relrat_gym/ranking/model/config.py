"""The specification stage: from a table and the user's options to a validated `FitConfig`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from relrat_gym._utils.validation import validate_rationalities
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.ranking.data.counts import get_rater_count
from relrat_gym.ranking.data.graph import WinGraph
from relrat_gym.ranking.data.labels import describe_separation, find_label_indices
from relrat_gym.ranking.model.attributes import read_attribute_terms
from relrat_gym.ranking.model.options import FitOptions
from relrat_gym.ranking.model.ordinal import TIE_GRADE, encode_grades
from relrat_gym.ranking.model.specification import Model
from relrat_gym.tables.comparisons import Comparisons
from relrat_gym.tables.limits import MAX_ROWS

MAX_ITEMS = 2_000_000
MAX_RATERS = 2_000_000


@dataclass(frozen=True, eq=False)
class FitConfig:
    """What to estimate from one table, and how.

    Attributes:
        model: The specification before term selection.
        solver: The solvers' limits and tolerances.
        fixed_rationalities: Each rater's β, shape (n_raters,), or None to estimate them.
        detect_position_bias: Whether term selection tests for position biases.
        is_trusted: Whether each rater is trusted, shape (n_raters,), or None if none or all of them are.
    """

    model: Model
    solver: SolverConfig
    fixed_rationalities: np.ndarray | None
    detect_position_bias: bool = False
    is_trusted: np.ndarray | None = None

    @property
    def is_homogeneous(self) -> bool:
        """Whether all raters have the same fixed β."""
        return self.fixed_rationalities is not None and not np.ptp(self.fixed_rationalities)

    def to_homogeneous(self) -> "FitConfig":
        """Return the configuration of the baseline fit, in which every β is 1 and no rater is trusted."""
        return FitConfig(self.model, self.solver, np.ones(self.model.rater_count))


class FitProblem(NamedTuple):
    """The input of estimation.

    Attributes:
        config: The model and the treatment of the raters.
        comparisons: The rows, with their grades encoded for `config.model`.
    """

    config: FitConfig
    comparisons: Comparisons


def specify_problem(comparisons: Comparisons, options: FitOptions) -> FitProblem:
    """Return the estimation problem that `options` define on `comparisons`.

    Raises:
        ValueError: If the options do not apply to the table, or the table exceeds a limit.
    """
    _check_comparisons(comparisons, options)
    has_cumulative_ties = options.ties == "cumulative"
    comparisons, grade_count = encode_grades(comparisons, has_cumulative_ties)
    model = _build_model(comparisons, options, grade_count)
    if has_cumulative_ties and not model.has_tie_threshold:
        note = "There are no ties, so no tie threshold was fitted."
        comparisons = replace(comparisons, notes=[*comparisons.notes, note])
    fixed_rationalities = _resolve_fixed_rationalities(comparisons, options)
    config = FitConfig(
        model=model,
        solver=options.solver,
        fixed_rationalities=fixed_rationalities,
        detect_position_bias=fixed_rationalities is None and options.position_bias is None,
        is_trusted=_build_trusted_mask(comparisons, options),
    )
    _check_model(config, comparisons)
    return FitProblem(config, comparisons)


def _check_comparisons(comparisons: Comparisons, options: FitOptions) -> None:
    """Raise `ValueError` if `comparisons` is too large or uninformative, or contradicts `options`."""
    for name, labels, limit in (
        ("items", comparisons.items, MAX_ITEMS),
        ("raters", comparisons.raters, MAX_RATERS),
    ):
        if len(labels) > limit:
            raise ValueError(f"there are {len(labels):,} {name}; the limit is {limit:,}")
    comparisons.get_informative_mask()  # raises if no row is informative
    if comparisons.answer is not None and options.link == "thurstone":
        raise ValueError("rankings and choices among several items need the bradley-terry model")
    if options.position_bias and not comparisons.sides_known:
        raise ValueError(
            "position bias needs the order in which the items were shown, which this table lacks"
        )
    if options.reference is not None and options.reference not in comparisons.items:
        raise ValueError(
            f"the reference {options.reference!r} is not an item, such as {comparisons.items[0]!r}"
        )


def _build_model(comparisons: Comparisons, options: FitOptions, grade_count: int) -> Model:
    """Return the model that `options` request for `comparisons`, which has `grade_count` encoded grades."""
    if comparisons.grade is None:
        is_threshold_tie = comparisons.tie & (options.ties == "cumulative")
    else:
        is_threshold_tie = comparisons.tie & (comparisons.grade == TIE_GRADE)
    has_position_bias = bool(options.position_bias)
    return Model(
        items=comparisons.items,
        raters=comparisons.raters,
        link=options.link,
        has_tie_threshold=bool(comparisons.weight[is_threshold_tie].any()),
        has_position_bias=has_position_bias,
        has_rater_position_biases=has_position_bias and options.prior and len(comparisons.raters) > 1,
        has_prior=options.prior,
        has_item_effects=options.item_effects,
        attributes=read_attribute_terms(
            comparisons, options.terms, options.item_attributes, options.rater_attributes
        ),
        covariates=dict(options.covariates),
        grade_count=grade_count,
    )


def _resolve_fixed_rationalities(comparisons: Comparisons, options: FitOptions) -> np.ndarray | None:
    """Return the β that `options` fix for each rater of `comparisons`, or None if they are estimated."""
    rationality = options.rationality
    if isinstance(rationality, str):
        if rationality not in ("estimated", "fixed"):
            raise ValueError(f"rationality must be 'estimated', 'fixed' or the values, not {rationality!r}")
        if rationality == "estimated" and options.prior:
            return None
        if rationality == "estimated" and len(comparisons.raters) > 1:
            raise ValueError(
                "with no prior, estimated rationalities diverge; also set rationality to 'fixed'"
            )
        return np.ones(get_rater_count(comparisons))
    if not hasattr(rationality, "keys"):
        example = dict.fromkeys(comparisons.raters[:2], 1.0)
        raise ValueError(f"known rationalities must be a mapping by rater name, such as {example}")
    value_by_rater = {str(rater): value for rater, value in dict(rationality).items()}
    if missing_raters := [rater for rater in comparisons.raters if rater not in value_by_rater]:
        raise ValueError(f"no rationality is given for rater {missing_raters[0]!r}")
    return validate_rationalities([value_by_rater[rater] for rater in comparisons.raters])


def _build_trusted_mask(comparisons: Comparisons, options: FitOptions) -> np.ndarray | None:
    """Return whether each rater is in `options.trusted`, or None if that does not split `comparisons`."""
    if not options.trusted:
        return None
    if not (options.estimates_rationalities and options.item_effects):
        raise ValueError("trusted raters need estimated rationalities, and item effects")
    if not comparisons.raters:
        raise ValueError("trusted raters need a rater column, and this table has none")
    indices = find_label_indices(options.trusted, comparisons.raters)
    if indices.min() < 0:
        unknown_name = options.trusted[indices.argmin()]
        raise ValueError(f"the trusted {unknown_name!r} is not a rater, such as {comparisons.raters[0]!r}")
    is_trusted = np.isin(np.arange(len(comparisons.raters)), indices)
    is_trusted_row = is_trusted[comparisons.rater[comparisons.get_informative_mask()]]
    if not is_trusted_row.any():
        raise ValueError("no trusted rater compares two different items with a weight above 0")
    return None if is_trusted_row.all() else is_trusted


def _check_model(config: FitConfig, comparisons: Comparisons) -> None:
    """Raise `ValueError` if `config.model` is empty, too large, or has no finite fit to `comparisons`."""
    model = config.model
    if not (model.has_item_effects or model.attributes or model.covariates):
        raise ValueError("without item effects, the model needs terms or covariates")
    max_size = config.solver.max_dense_size
    if len(comparisons) > MAX_ROWS and model.shared_count > max_size:
        raise ValueError(f"beyond {MAX_ROWS:,} rows, a model may have at most {max_size:,} items and effects")
    if model.has_item_effects and not model.has_prior:
        separated = WinGraph(comparisons).find_separated_items()
        if separation := describe_separation(comparisons.items, separated.unbeaten, separated.winless):
            raise ValueError(
                f"{separation}. With no prior that utility difference is infinite; keep the prior"
            )
