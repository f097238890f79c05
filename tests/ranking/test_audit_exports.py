"""The audit's treatment of trusted labels, and the fidelity of its exports."""

import json

import polars as pl
import pytest

from relrat_gym import audit
from tests.ranking.helpers import CASES_DIRECTORY


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def build_tool_call(**arguments):
    return [{"role": "assistant", "tool_calls": [{"function": {"name": "lookup", "arguments": arguments}}]}]


def test_gold_labels_are_exported_as_given():
    labels = pl.read_ndjson(CASES_DIRECTORY / "gold_overruled.jsonl")
    result = audit(labels, trusted=["gold"])
    gold = labels.filter(rater="gold").drop("rater")
    assert len(gold) == 100
    assert set(gold.rows()) <= set(result.preferences(min_probability=0.99).rows())
    assert set(result.rows.filter(rater="gold")["wrong_probability"]) == {0}


@pytest.mark.parametrize(
    ("trusted_labels", "expected_consensus", "is_certain"),
    [
        ([("t1", "b")], "b", True),
        ([("t1", "b"), ("t2", "b")], "b", True),
        ([("t1", "tie")], "tie", False),
        ([("t1", "b"), ("t2", "tie")], "b", False),
        ([("t1", "b"), ("t2", "a")], "a", False),
        ([("t1", "b"), ("t1", "b"), ("t1", "b"), ("t2", "a")], "a", False),
        ([("t1", "b"), ("t2", "b"), ("t3", "a")], "b", False),
    ],
)
def test_trusted_labels_are_final_unless_they_disagree(trusted_labels, expected_consensus, is_certain):
    trusted = ["t1", "t2", "t3"]
    crowd = ["c1", "c2", "c3"]
    rows = [(rater, "x", "y", outcome) for rater, outcome in trusted_labels + [(name, "a") for name in crowd]]
    rows += [
        (rater, f"x{index}", f"y{index}", "ab"[index % 2]) for index in range(20) for rater in trusted + crowd
    ]
    votes = pl.DataFrame(rows, ["rater", "item_a", "item_b", "outcome"], orient="row")
    first_row = audit(votes, trusted=trusted).labels.row(0, named=True)
    assert first_row["consensus"] == expected_consensus
    assert (first_row["consensus_probability"] == 1) == is_certain


def test_responses_that_differ_only_in_tool_calls_are_two_items(tmp_path):
    result = audit(CASES_DIRECTORY / "tool_calls.jsonl")
    expected = read_json_lines(CASES_DIRECTORY / "tool_calls.jsonl")[0]
    del expected["rater"]
    result.write_preferences(tmp_path / "out.jsonl")
    result.write_preferences(tmp_path / "out.parquet")
    assert len(result.fit.items) == 2
    assert read_json_lines(tmp_path / "out.jsonl") == [expected]
    assert pl.read_parquet(tmp_path / "out.parquet").to_dicts() == [expected]


def test_json_is_exported_without_added_keys_or_changed_types(tmp_path):
    pairs = [
        {"chosen": build_tool_call(city="Oslo", days=1), "rejected": build_tool_call(zip=150)},
        {"chosen": build_tool_call(days=1.5, zip="0150"), "rejected": build_tool_call(unit=None)},
    ]
    pairs = [
        {"prompt": [{"role": "user", "content": f"q{index}"}]} | pair for index, pair in enumerate(pairs)
    ]
    reversed_pair = pairs[0] | {"chosen": pairs[0]["rejected"], "rejected": pairs[0]["chosen"]}
    records = [pair | {"rater": rater} for pair in pairs for rater in "pq"] + [reversed_pair | {"rater": "r"}]
    result = audit(write_json_lines(tmp_path / "in.jsonl", records))
    assert result.labels["pair"].to_list() == [0, 0, 1, 1, 0]
    result.write_preferences(tmp_path / "pairs.jsonl")
    assert json.dumps(read_json_lines(tmp_path / "pairs.jsonl")) == json.dumps(pairs)
    result.write_rows(tmp_path / "rows.jsonl")
    rows = [{key: row[key] for key in records[0]} for row in read_json_lines(tmp_path / "rows.jsonl")]
    assert json.dumps(rows) == json.dumps(records)
    assert len(result.preferences()) == 2


@pytest.mark.parametrize("prompt", [{"prompt": "Which animal?"}, {}])
def test_the_same_texts_on_two_images_are_two_pairs(tmp_path, prompt):
    pairs = [
        prompt | {"chosen": "A cat", "rejected": "A dog", "images": [{"bytes": b"\x89cat"}]},
        prompt | {"chosen": "A dog", "rejected": "A cat", "images": [{"bytes": b"\x89dog"}]},
    ]
    result = audit(pl.DataFrame([pair | {"rater": rater} for rater in "pq" for pair in pairs]))
    assert result.preferences().to_dicts() == pairs
    with pytest.raises(ValueError, match="binary cells"):
        result.write_preferences(tmp_path / "out.jsonl")


def test_audit_with_a_covariate_accepts_a_fold_of_zero_weights():
    rows = [("x", "y", "a", 1, 5, 3), ("x", "z", "a", 0, 2, 4), ("y", "z", "b", 0, 1, 1)]
    votes = pl.DataFrame(
        rows, ["item_a", "item_b", "outcome", "weight", "length_a", "length_b"], orient="row"
    )
    assert audit(votes, covariates={"length": ("length_a", "length_b")}).labels["consensus"][0] == "a"
