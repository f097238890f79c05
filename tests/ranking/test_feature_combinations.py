"""Tables drawn from the product of the features, sent through every output.

For a long run: RELRAT_EXAMPLES=5000 pytest tests/ranking/test_feature_combinations.py
"""

import gzip
import itertools
import json
import os
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtr

from relrat_gym import Fit, audit, fit

UTILITIES = np.array([0.9, 0.4, -0.3, -1.0])
ITEM_COUNT = len(UTILITIES)
FIRST_ITEM_ID = 10  # an item called 0 or 1 would make those outcomes ambiguous
LARGE_ROUND_COUNT = 90
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "tsv": lambda table, path: table.write_csv(path, separator="\t"),
    "csv.gz": lambda table, path: path.write_bytes(gzip.compress(table.write_csv().encode())),
    "jsonl": pl.DataFrame.write_ndjson,
    "json": pl.DataFrame.write_json,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": lambda table, path: table.to_pandas().to_excel(path, index=False),
}
FRAME_CONVERTERS = {
    "polars": lambda table: table,
    "lazy polars": pl.DataFrame.lazy,
    "pandas": pl.DataFrame.to_pandas,
    "pandas with Arrow types": lambda table: table.to_pandas(use_pyarrow_extension_array=True),
    "arrow": pl.DataFrame.to_arrow,
}


@dataclass(frozen=True)
class Scenario:
    seed: int
    answer_type: str
    round_count: int  # how often each pair of the design is asked
    rater_count: int
    design: str
    group_count: int
    prompt_std: float | None  # of the prompt effects; None for no prompt column
    answers_per_prompt: int
    weights: tuple | None  # the values that the weights are drawn from
    has_covariate: bool
    has_trusted_rater: bool
    options: dict
    source_type: str
    id_dtype: pl.DataType
    integer_dtype: pl.DataType
    float_dtype: pl.DataType

    @property
    def is_ranking(self):
        return self.answer_type == "ranking"

    @property
    def has_thresholds(self):
        return self.answer_type == "grades" or "ties" in self.options


SCENARIOS = st.builds(
    Scenario,
    seed=st.integers(0, 2**16),
    answer_type=st.sampled_from(["binary", "ties", "soft", "grades", "ranking"]),
    round_count=st.sampled_from([1, 2, 7, LARGE_ROUND_COUNT, LARGE_ROUND_COUNT]),
    rater_count=st.sampled_from([0, 1, 2, 5]),
    design=st.sampled_from(["star", "complete"]),
    group_count=st.sampled_from([1, 1, 2]),
    prompt_std=st.sampled_from([None, 0.0, 2.0]),
    answers_per_prompt=st.sampled_from([1, 3]),
    weights=st.sampled_from([None, None, (2,), (0, 1, 3), (0.5, 1.5)]),
    has_covariate=st.booleans(),
    has_trusted_rater=st.booleans(),
    options=st.sampled_from(
        [{}] * 5
        + [{"rationality": "fixed"}, {"model": "thurstone"}, {"ties": "cumulative"}, {"scale": "elo"}]
    ),
    source_type=st.sampled_from([*FRAME_CONVERTERS, *WRITERS]),
    id_dtype=st.sampled_from([pl.String, pl.Categorical, pl.Int8, pl.UInt16, pl.Int64, pl.Float64]),
    integer_dtype=st.sampled_from([pl.Int8, pl.Int64, pl.Float32]),
    float_dtype=st.sampled_from([pl.Float32, pl.Float64]),
)


def simulate_answers(scenario):
    """Return one row for each pair in each answer of a balanced design, with `score` for the first item."""
    rng = np.random.default_rng(scenario.seed)
    pairs = list(itertools.combinations(range(ITEM_COUNT), 2))
    pairs = [pair for pair in pairs if scenario.design == "complete" or pair[0] == 0]
    # A complete design is ranked in one answer; a star gives rankings of two.
    questions = (
        [pairs] if scenario.is_ranking and scenario.design == "complete" else [[pair] for pair in pairs]
    )
    prompt_effects = (scenario.prompt_std or 0) * rng.normal(size=(scenario.round_count, ITEM_COUNT))
    rows = []
    cells = itertools.product(range(scenario.group_count), range(scenario.round_count), questions)
    for answer, (group, round_index, question) in enumerate(cells):
        prompt = round_index // scenario.answers_per_prompt
        means = UTILITIES + prompt_effects[prompt]
        values = means + rng.gumbel(size=ITEM_COUNT)
        lengths = rng.integers(10, 50, ITEM_COUNT)
        shared = {
            "ranking": answer,
            "rater": round_index % max(scenario.rater_count, 1),
            "prompt": prompt,
            "weight": rng.choice(scenario.weights or (1,)).item(),
        }
        for pair in question:
            a, b = pair if rng.random() < 0.5 else pair[::-1]
            margin = values[a] - values[b]
            signed_grade = np.sign(margin) * np.digitize(abs(margin), [0.4, 1.5])
            scores = {"soft": round(expit(margin), 3), "ties": (1 + np.sign(signed_grade)) / 2}
            scores["grades"] = scores["ties"]
            row = {
                "score": scores.get(scenario.answer_type, float(margin > 0)),
                "grade": int(abs(signed_grade)),
            }
            for side, item in ("a", a), ("b", b):
                row[f"item_{side}"] = FIRST_ITEM_ID + group * ITEM_COUNT + item
                row[f"length_{side}"] = lengths[item].item()
                row[f"rank_{side}"] = int((values >= values[item]).sum())
            rows.append(shared | row)
    return pl.DataFrame(rows)


def transform_answers(answers, seed):
    """Return `answers` with the rows shuffled, the sides swapped and every id `i` renamed to `100 - i`."""
    swaps = {f"{name}_{a}": f"{name}_{b}" for name in ("item", "length", "rank") for a, b in ("ab", "ba")}
    renamed = {name: 100 - pl.col(name) for name in ("item_a", "item_b", "rater", "prompt")}
    swapped = answers.rename(swaps).with_columns(score=(1 - pl.col("score")).round(3), **renamed)
    return swapped.sample(fraction=1, shuffle=True, seed=seed)


def build_table(answers, scenario):
    """Return `answers` as a user would have them, with the scenario's columns and types."""
    is_used = {
        "rater": scenario.rater_count,
        "prompt": scenario.prompt_std is not None,
        "weight": scenario.weights,
    }
    shared = [name for name in is_used if is_used[name]]
    if scenario.is_ranking:
        sides = [
            answers.select(
                "ranking", *shared, **{name: f"{name}_{side}" for name in ("item", "rank", "length")}
            )
            for side in "ab"
        ]
        table = pl.concat(sides).unique(maintain_order=True).cast({"rank": scenario.integer_dtype})
    else:
        score = pl.col("score")
        outcomes = {
            "binary": score.cast(scenario.integer_dtype),
            "soft": score.cast(scenario.float_dtype),
            "ties": score.replace_strict({0.0: "b", 0.5: "tie", 1.0: "a"}),
            "grades": (pl.col("grade") * (0.5 - score).sign()).cast(pl.Int64).cast(scenario.integer_dtype),
        }
        columns = [*shared, "item_a", "item_b", "length_a", "length_b"]
        table = answers.select(*columns, outcome=outcomes[scenario.answer_type])
    ids = pl.col("^(item|item_a|item_b|rater|prompt)$")
    ids = ids.cast(pl.String) if scenario.id_dtype == pl.Categorical else ids
    # Delimited text has no types, so there `10.0` would be another name than `10`.
    is_delimited = scenario.source_type in ("csv", "tsv", "csv.gz")
    return table.with_columns(
        ids if is_delimited else ids.cast(scenario.id_dtype),
        pl.col("^length.*$").cast(scenario.integer_dtype),
    )


def create_source(table, source_type, directory):
    if source_type in FRAME_CONVERTERS:
        return FRAME_CONVERTERS[source_type](table)
    path = directory / f"votes.{source_type}"
    WRITERS[source_type](table, path)
    return path


def get_reading_options(scenario, trusted_rater):
    """Return the arguments that `fit` and `audit` share."""
    options = {}
    if scenario.answer_type == "grades":
        options["meanings"] = {-2: "a2", -1: "a", 0: "tie", 1: "b", 2: "b2"}
    if scenario.has_covariate:
        options["covariates"] = {
            "length": ("length",) * 2 if scenario.is_ranking else ("length_a", "length_b")
        }
    if scenario.has_trusted_rater and scenario.rater_count and "rationality" not in scenario.options:
        options["trusted"] = [trusted_rater]
    return options


def find_expected_error(scenario, answers, options):
    """Return a pattern for the message with which the scenario must be rejected, or None."""
    weighted = answers.filter(pl.col("weight") > 0)
    if weighted.is_empty():
        return "no row compares"
    if scenario.is_ranking and scenario.options.get("model") == "thurstone":
        return "need the bradley-terry model"
    if "trusted" in options and weighted.filter(rater=0).is_empty():
        return "no trusted rater compares"
    return None


def check_outputs(result, answers, scenario, directory):
    summary = result.to_dict()
    json.dumps(summary, allow_nan=False)
    assert len(summary["items"]) == scenario.group_count * ITEM_COUNT
    assert np.isfinite(result.validation.log_loss)
    result.report(directory / "report.html")
    assert "</html>" in (directory / "report.html").read_text()
    assert result.next(3)["bits"].is_finite().all()
    pairs = (
        answers.select(pl.exclude("ranking", "^rank_.$"))
        if scenario.is_ranking
        else build_table(answers, scenario)
    )
    predictions = result.predict(pairs)
    assert ((predictions >= 0) & (predictions <= 1)).all()
    result.save(directory / "fit.npz")
    loaded = Fit.load(directory / "fit.npz")
    assert loaded.to_dict() == summary
    assert loaded.predict(pairs) == pytest.approx(predictions)


def check_audit(source, answers, scenario, options):
    if scenario.is_ranking:
        with pytest.raises(ValueError, match="one label of one pair"):
            audit(source, **options)
        return
    result = audit(source, **options)
    assert len(result.rows) == len(answers)
    assert result.rows["consensus_probability"].is_between(0.5, 1).all()
    assert len(result.preferences()) <= result.labels["pair"].n_unique()


def check_win_rates(result, answers, scenario):
    """Check that the utilities give back each item's observed win rate."""
    link = ndtr if scenario.options.get("model") == "thurstone" else expit
    unit = 400 / np.log(10) if scenario.options.get("scale") == "elo" else 1
    utilities = {int(item): utility / unit for item, utility in result.utilities.items()}
    difference = pl.col("item_a").replace_strict(utilities) - pl.col("item_b").replace_strict(utilities)
    residuals = answers["score"].to_numpy() - link(answers.select(difference).to_series().to_numpy())
    items = np.r_[answers["item_a"], answers["item_b"]] - FIRST_ITEM_ID
    errors = np.bincount(items, np.r_[residuals, -residuals]) / np.bincount(items)
    # A win rate of 90 answers has a standard error of 0.05. Two raters who differ are shrunk further.
    assert np.abs(errors).max() < (0.1 if scenario.rater_count == 2 else 0.05)


def check_invariance(result, other):
    """Check that `other`, a fit to the transformed answers, has the same utilities and errors."""
    for first, second in itertools.combinations(result.items.filter(group=1)["item"], 2):
        difference, standard_error = result.difference(first, second)
        other_difference, other_error = other.difference(100 - int(first), 100 - int(second))
        assert other_difference == pytest.approx(difference, abs=0.1 * standard_error)
        assert other_error == pytest.approx(standard_error, rel=0.1)


def check_scenario(scenario, directory):
    answers = simulate_answers(scenario)
    source = create_source(build_table(answers, scenario), scenario.source_type, directory)
    options = get_reading_options(scenario, trusted_rater=0)
    if expected_error := find_expected_error(scenario, answers, options):
        with pytest.raises(ValueError, match=expected_error):
            fit(source, **options, **scenario.options)
        return
    result = fit(source, **options, **scenario.options)
    check_outputs(result, answers, scenario, directory)
    check_audit(source, answers, scenario, options)
    is_balanced = scenario.round_count == LARGE_ROUND_COUNT and answers["weight"].n_unique() == 1
    if is_balanced and not scenario.has_thresholds and "trusted" not in options:
        check_win_rates(result, answers, scenario)
    transformed = build_table(transform_answers(answers, scenario.seed), scenario)
    check_invariance(
        result, fit(transformed, **get_reading_options(scenario, trusted_rater=100), **scenario.options)
    )


@settings(max_examples=int(os.environ.get("RELRAT_EXAMPLES", 30)))
@given(SCENARIOS)
def test_every_output_is_right_in_any_combination_of_features(scenario):
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        check_scenario(scenario, Path(directory))


ILL_CONDITIONED_SCENARIO = Scenario(
    seed=3053,
    answer_type="ties",
    round_count=7,
    rater_count=2,
    design="complete",
    group_count=1,
    prompt_std=2.0,
    answers_per_prompt=1,
    weights=(0, 1, 3),
    has_covariate=True,
    has_trusted_rater=False,
    options={},
    source_type="polars",
    id_dtype=pl.Int64,
    integer_dtype=pl.Int64,
    float_dtype=pl.Float64,
)


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param(
            {
                "seed": 114,
                "answer_type": "grades",
                "has_trusted_rater": True,
                "round_count": 2,
                "design": "star",
                "weights": None,
                "answers_per_prompt": 3,
            },
            id="trusted rater leaves a grade unused",
        ),
        pytest.param({"options": {"model": "thurstone"}}, id="two raters oppose each other"),
    ],
)
def test_ill_conditioned_scenarios_converge(tmp_path, changes):
    check_scenario(replace(ILL_CONDITIONED_SCENARIO, **changes), tmp_path)


def test_weighted_rows_on_private_prompts_converge_to_positive_rationalities():
    scenario = replace(
        ILL_CONDITIONED_SCENARIO,
        seed=40883,
        answer_type="binary",
        round_count=LARGE_ROUND_COUNT,
        rater_count=5,
        design="star",
        has_trusted_rater=True,
    )
    table = build_table(simulate_answers(scenario), scenario)
    result = fit(table, model="thurstone", **get_reading_options(scenario, trusted_rater=0))
    assert result.converged
    assert list(result.rationalities.values()) == pytest.approx([1] * 5, abs=0.5)  # the raters are identical


def test_few_weighted_grades_with_a_trusted_rater_converge():
    scenario = replace(
        ILL_CONDITIONED_SCENARIO,
        seed=5903,
        answer_type="grades",
        rater_count=5,
        design="star",
        group_count=2,
        prompt_std=0.0,
        answers_per_prompt=3,
        weights=(2,),
        has_trusted_rater=True,
    )
    table = build_table(simulate_answers(scenario), scenario)
    assert fit(table, **get_reading_options(scenario, trusted_rater=0)).converged
