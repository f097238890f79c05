"""The file format of a fit: a JSON header and named arrays.

Every saved key is a string literal here, or in `Camp.to_dict` and `Validation.to_dict`.
"""

from typing import Any, TypeVar

import numpy as np

from relrat_gym._utils.saved_state import INTEGER, SavedState
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.ranking.base import BaseFit
from relrat_gym.ranking.diagnostics.camps import Camp
from relrat_gym.ranking.diagnostics.cross_validation import Validation
from relrat_gym.ranking.diagnostics.summary import Diagnostics, SavedDiagnostics
from relrat_gym.ranking.estimation.solution import OutputScale, RandomEffects, Solution
from relrat_gym.ranking.model.attributes import AttributeTerm
from relrat_gym.ranking.model.specification import LIKELIHOOD_BY_LINK, TREND, Model
from relrat_gym.ranking.serialization.migrations import migrate_fit

FILE_TYPE = "fit"
FORMAT_VERSION = 3
_FEATURE_KEYS = {TREND: "feature trend"}  # the saved key of each term in `Model.features`
_BOARD_PREFIX = "board{}."
_REQUIRED_RATER_COLUMNS = ["rationality", "se", "low", "high", "answers", "verdict"]

FitT = TypeVar("FitT", bound=BaseFit)


def save_fit(path: StrPath, fit: BaseFit) -> None:
    """Write `fit` to `path`."""
    header, arrays = _encode_fit(fit)
    save_arrays(path, FILE_TYPE, FORMAT_VERSION, header, arrays)


def load_fit(path: StrPath, fit_class: type[FitT]) -> FitT:
    """Return the fit that was saved at `path`, as an instance of `fit_class`."""
    with open_saved_arrays(path, FILE_TYPE, FORMAT_VERSION) as (header, arrays):
        migrate_fit(header, arrays)
        return _decode_fit(header, arrays, fit_class)


def _encode_fit(fit: BaseFit) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays of `fit`, with those of its boards."""
    model_header, model_arrays = _encode_model(fit.model)
    solution_header, solution_arrays = _encode_solution(fit.solution)
    arrays = {"groups": fit.groups, **model_arrays, **solution_arrays}
    board_headers = {}
    for index, (name, board) in enumerate(fit.boards.items()):
        board_header, board_arrays = _encode_fit(board)
        board_headers[name] = board_header
        arrays |= {_BOARD_PREFIX.format(index) + key: values for key, values in board_arrays.items()}
    header = {
        "model": model_header,
        "solution": solution_header,
        "review": _encode_diagnostics(fit.diagnostics),
        "reference": fit.reference,
        "columns": fit.columns,
        "scale": fit.scale,
        "boards": board_headers,
    }
    return header, arrays


def _decode_fit(header: SavedState, arrays: SavedState, fit_class: type[FitT]) -> FitT:
    """Return the instance of `fit_class` that `_encode_fit` turned into `header` and `arrays`."""
    model = _decode_model(header.get_section("model"), arrays)
    board_headers = header.get_section("boards")
    boards: dict[str, Any] = {}  # mypy does not resolve `Self` in the constructor of `fit_class`
    for index, name in enumerate(board_headers):
        board_arrays = arrays.select_prefix(_BOARD_PREFIX.format(index))
        boards[name] = _decode_fit(board_headers.get_section(name), board_arrays, fit_class)
    reference = header.get_value("reference", str | None)
    header.require("reference", reference in (None, *model.items), f"is {reference!r}, expected an item")
    return fit_class(
        model=model,
        solution=_decode_solution(header.get_section("solution"), arrays, model),
        groups=arrays.get_indices("groups", (len(model.items),), len(model.items)),
        reference=reference,
        columns=header.get_value("columns", dict),
        diagnostics=_decode_diagnostics(header.get_section("review"), model),
        scale=header.get_value("scale", str),
        boards=boards,
    )


def _encode_model(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header section and the arrays of `model`."""
    section = {
        "items": model.items,
        "raters": model.raters,
        "link": model.link,
        "cumulative_ties": model.has_tie_threshold,
        "position_bias": model.has_position_bias,
        "habits": model.has_rater_position_biases,
        "prior": model.has_prior,
        "item_effects": model.has_item_effects,
        "attributes": [
            {"name": attribute.name, "items": attribute.item_values, "raters": attribute.rater_values}
            for attribute in model.attributes
        ],
        "covariates": model.covariates,
        "grades": model.grade_count,
        "prompts": model.prompts,
        "styles": model.random_slope_scales,
        "threshold_factors": model.threshold_factors,
    }
    features = {_FEATURE_KEYS[term]: values for term, values in model.features.items()}
    return section, {"contexts": model.prompt_effect_keys, **features}


def _decode_model(section: SavedState, arrays: SavedState) -> Model:
    """Return the model that `_encode_model` turned into `section` and `arrays`."""
    items = section.get_value("items", list[str])
    link = section.get_value("link", str)
    section.require(
        "link", link in LIKELIHOOD_BY_LINK, f"is {link!r}, expected one of {list(LIKELIHOOD_BY_LINK)}"
    )
    attributes = [
        AttributeTerm(
            name=attribute.get_value("name", str),
            item_values=attribute.get_value("items", dict[str, float]),
            rater_values=attribute.get_value("raters", dict[str, float] | None),
        )
        for attribute in section.get_sections("attributes")
    ]
    features = {
        term: arrays.get_array(key, (len(items), None))
        for term, key in _FEATURE_KEYS.items()
        if key in arrays
    }
    # Flags are saved as the caller of `fit` passed them, which may be as 0 or 1.
    return Model(
        items=items,
        raters=section.get_value("raters", list[str]),
        link=link,
        has_tie_threshold=section.get_value("cumulative_ties", int),
        has_position_bias=section.get_value("position_bias", int),
        has_rater_position_biases=section.get_value("habits", int),
        has_prior=section.get_value("prior", int),
        has_item_effects=section.get_value("item_effects", int),
        attributes=attributes,
        covariates=section.get_value("covariates", dict),
        grade_count=section.get_value("grades", int),
        features=features,
        prompts=section.get_value("prompts", list[str]),
        prompt_effect_keys=arrays.get_array("contexts", (None,), INTEGER),
        random_slope_scales=section.get_value("styles", dict[str, float]),
        threshold_factors=section.get_value("threshold_factors", list[float]),
    )


def _encode_solution(solution: Solution) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header section and the arrays of `solution`."""
    section = {
        "estimated": solution.has_estimated_rationalities,
        "steps": solution.newton_steps,
        "failure": solution.failure_reason,
    }
    output_scale = solution.output_scale
    random_effects = solution.random_effects
    arrays = {
        "own": solution.covariance.diagonal,
        "factor": solution.covariance.factor,
        "mean": solution.mean,
        "variances": solution.variances,
        "unseen_variances": np.array([solution.unseen_item_variance, solution.unseen_prompt_variance]),
        "scales": np.array([output_scale.factors, output_scale.relative_errors]),
        "rationalities": solution.rationalities,
        "possible": solution.rationality_nodes,
        "chances": solution.node_weights,
        "tastes": solution.random_effect_variances,
        "saturation": solution.design_effects,
        "taste_keys": random_effects.keys,
        "known_tastes": np.array([random_effects.means, random_effects.explained_variances]),
    }
    return section, arrays


def _decode_solution(section: SavedState, arrays: SavedState, model: Model) -> Solution:
    """Return the solution that `_encode_solution` turned into `section` and `arrays`, sized for `model`."""
    unseen_item_variance, unseen_prompt_variance = arrays.get_array("unseen_variances", (2,))
    scale_factors, scale_errors = arrays.get_array("scales", (2, len(model.items) + 1))
    nodes = arrays.get_array("possible", (model.rater_count + 1, None))
    effect_keys = arrays.get_array("taste_keys", (None,), INTEGER)
    effect_means, explained_variances = arrays.get_array("known_tastes", (2, len(effect_keys)))
    return Solution(
        mean=arrays.get_array("mean", (model.coefficient_count,)),
        variances=arrays.get_array("variances", (model.coefficient_count,)),
        unseen_item_variance=unseen_item_variance,
        unseen_prompt_variance=unseen_prompt_variance,
        covariance=Covariance(
            diagonal=arrays.get_array("own", (model.shared_count,)),
            factor=arrays.get_array("factor", (model.shared_count, None)),
        ),
        output_scale=OutputScale(scale_factors, scale_errors),
        rationalities=arrays.get_array("rationalities", (model.rater_count,)),
        rationality_nodes=nodes,
        node_weights=arrays.get_array("chances", nodes.shape[1:]),
        random_effect_variances=arrays.get_array("tastes", (model.rater_count + 1,)),
        design_effects=arrays.get_array("saturation", (model.rater_count,)),
        random_effects=RandomEffects(effect_keys, effect_means, explained_variances),
        has_estimated_rationalities=section.get_value("estimated", bool),
        newton_steps=section.get_value("steps", int),
        failure_reason=section.get_value("failure", str),
    )


def _encode_diagnostics(diagnostics: Diagnostics | SavedDiagnostics) -> dict[str, Any]:
    """Return the header section of `diagnostics`, computing any that have not been accessed yet."""
    return {
        "rows": diagnostics.row_count,
        "answers": diagnostics.answer_count,
        "item_answers": diagnostics.item_answer_counts,
        "rater_columns": diagnostics.rater_columns,
        "camps": [camp.to_dict() for camp in diagnostics.camps],
        "problems": diagnostics.problems,
        "validation": diagnostics.validation.to_dict(),
    }


def _decode_diagnostics(section: SavedState, model: Model) -> SavedDiagnostics:
    """Return the diagnostics that `_encode_diagnostics` turned into `section`, sized for `model`."""
    rater_columns = section.get_section("rater_columns")
    for name in dict.fromkeys([*_REQUIRED_RATER_COLUMNS, *rater_columns]):
        cell_type = str | None if name in ("verdict", "flags") else float | None
        rater_columns.get_list(name, cell_type, len(model.raters))  # raises if the column is malformed
    return SavedDiagnostics(
        row_count=section.get_value("rows", int),
        answer_count=section.get_value("answers", float),
        item_answer_counts=section.get_list("item_answers", float, len(model.items)),
        rater_columns=dict(rater_columns),
        camps=[_decode_camp(camp) for camp in section.get_sections("camps")],
        problems=section.get_value("problems", list[str]),
        validation=_decode_validation(section.get_section("validation")),
    )


def _decode_camp(section: SavedState) -> Camp:
    """Return the camp that `Camp.to_dict` turned into `section`."""
    return Camp(
        share=section.get_value("share", float),
        members=section.get_value("members", list[str]),
        utilities=section.get_value("utilities", dict[str, float]),
    )


def _decode_validation(section: SavedState) -> Validation:
    """Return the result that `Validation.to_dict` turned into `section`."""
    return Validation(
        log_loss=section.get_value("log_loss", float),
        plain_log_loss=section.get_value("plain_log_loss", float),
        difference_se=section.get_value("difference_se", float),
        calibration=section.get_value("calibration", list[dict[str, float]]),
        held_out=section.get_value("held_out", str),
    )
