"""Fits to files as other tools write them. In most of `tests/cases`, oak beats elm and elm beats ash."""

import gzip
import json
import re
import shlex
from enum import Enum

import pandas as pd
import polars as pl
import pytest

from relrat_gym import fit
from relrat_gym.tables.comparisons import read_comparisons
from relrat_gym.tables.readers import json_records
from tests.ranking.helpers import CASES_DIRECTORY, join_problems

Winner = Enum("Winner", ["X", "Y", "Draw"])
PREFLIB_TEXT = """# NUMBER VOTERS: 3
# ALTERNATIVE NAME 1: oak
# ALTERNATIVE NAME 2: elm: English
# ALTERNATIVE NAME 3: ash
2: 1,{2, 3}
1: 3,2
"""


def parse_suggested_flags(error_message):
    """Return the argument list of each alternative that `error_message` quotes in backticks."""
    return [shlex.split(flags) for flags in re.findall(r"`(--.*?)`", error_message)]


def get_ranked_items(json_output):
    return [row["item"] for row in json.loads(json_output)["items"]]


@pytest.mark.parametrize(
    ("case_name", "rater_count"),
    [
        ("a_over_b", 2),
        ("both_good", 2),
        ("chosen_notchosen", 2),
        ("codes_1_2", 2),
        ("tie_inconsistent", 1),
        ("win_matrix", 0),
        ("winner_first_with_ties", 3),
        ("winner_text", 2),
    ],
)
def test_schema_is_detected_without_options(case_name, rater_count):
    result = fit(CASES_DIRECTORY / f"{case_name}.csv")
    assert result.items["item"].to_list() == ["oak", "elm", "ash"]
    assert len(result.rationalities) == rater_count
    assert "position bias" not in join_problems(result)
    assert result.effects.is_empty()


@pytest.mark.parametrize(
    ("case_name", "flags", "encoding_count"),
    [
        ("signed_score", [], 2),
        ("zero_means_left", ["--column", "outcome=response"], 2),
        ("evalica_enum", [], 6),
    ],
)
def test_error_lists_every_encoding_of_ambiguous_codes(relrat_in_process, case_name, flags, encoding_count):
    command = ["fit", CASES_DIRECTORY / f"{case_name}.csv", "--json", *flags]
    suggestions = parse_suggested_flags(relrat_in_process(*command, fails=True))
    assert len(set(map(tuple, suggestions))) == encoding_count
    output = relrat_in_process(*command, *suggestions[0])
    assert get_ranked_items(output) == ["oak", "elm", "ash"]
    assert "was read: " in " ".join(json.loads(output)["problems"])


def test_error_lists_both_directions_of_a_likert_scale():
    with pytest.raises(ValueError, match=r"`--outcome 1=a2 .* 4=b2`; or `--outcome 1=b2 .* 4=a2`"):
        read_comparisons(pl.DataFrame({"left": "x", "right": "y", "grade": [1, 2, 3, 4]}))


def test_error_gives_the_flags_for_best_worst_positions_and_names(relrat_in_process):
    command = ["fit", CASES_DIRECTORY / "best_worst_positions.csv", "--json"]
    position_flags, name_flags = parse_suggested_flags(relrat_in_process(*command, fails=True))
    best_item, *_, worst_item = get_ranked_items(relrat_in_process(*command, *position_flags))
    assert (best_item, worst_item) == ("1", "4")
    assert get_ranked_items(relrat_in_process(*command, *name_flags))[0] == "3"


def test_higher_rating_gives_higher_utility():
    path = CASES_DIRECTORY / "ratings_long.csv"
    result = fit(path)
    assert result.items["item"].to_list() == ["oak", "elm", "ash", "yew"]
    rankings = pl.read_csv(path).with_columns(rank=-pl.col("score")).drop("score")
    assert result.utilities == pytest.approx(fit(rankings).utilities)


def test_preflib_file_equals_the_long_table(tmp_path):
    path = tmp_path / "trees.toi"
    path.write_text(PREFLIB_TEXT)
    items = ["oak", "elm: English", "ash"] * 2 + ["ash", "elm: English"]
    long_table = pl.DataFrame(
        {"ranking": [1, 1, 1, 2, 2, 2, 3, 3], "item": items, "rank": [1, 2, 2, 1, 2, 2, 1, 2]}
    )
    assert fit(path).utilities == pytest.approx(fit(long_table).utilities)
    assert len(fit(path, columns={"rater": "voter"}).raters) == 3


def test_wide_best_worst_sets_equal_the_long_table(tmp_path):
    path = tmp_path / "sets.csv"
    path.write_text("Item1,Item2,Item3,BestItem,WorstItem\nx,y,z,Y,x\nx,z,,z,\n")
    long_table = pl.DataFrame({"set": [1, 1, 1, 2, 2], "item": [*"xyzxz"], "choice": [-1, 1, 0, 0, 1]})
    assert fit(path).utilities == pytest.approx(fit(long_table).utilities)


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("a.csv", "item,rank\nx,1\ny,2", "--column ranking=NAME"),
        ("a.csv", "rater,item,rank\nr,x,1\nr,y,2\nr,x,1", "line 4: .*already.*--column ranking=NAME"),
        ("a.csv", "ranking,item,rank\n1,x,first\n1,y,2", "line 2: .*'first'"),
        ("a.csv", "ranking,item,rank\n1,x,1\n1,y,\n1,z,3", "line 4: .*last place"),
        ("a.csv", "ranking,item,rank,weight\n1,x,1,1\n1,y,2,2", "line 3: .*same weight"),
        ("a.csv", "ranking,item,rank\n1,x,1\n2,y,1", "no row compares"),
        ("a.csv", "set,item,choice\n1,x,1\n1,y,2", "line 3: .*--outcome 2=best.*--outcome 2=worst"),
        ("a.csv", "set,item,choice\n1,x,best\n1,y,best", "line 3: .*such a pick already"),
        ("a.csv", "item1,item2,best\nx,y,z", "line 2: .*'z'"),
        (
            "a.csv",
            "left,right,grade\nx,y,1\nx,y,2\nx,y,3\nx,y,4\nx,y,5",
            "1=a2 --outcome 2=a --outcome 3=tie",
        ),
        ("a.soi", PREFLIB_TEXT.replace("1: 3,2\n", ""), "cut off"),
        ("a.soi", PREFLIB_TEXT.replace("3,2", "3,4"), "line 6: .*number 4"),
        ("a.soi", PREFLIB_TEXT.replace("3}", "3"), "line 5: expected an order"),
    ],
)
def test_malformed_rankings_sets_and_grades_are_rejected(tmp_path, file_name, text, message):
    (tmp_path / file_name).write_text(text)
    with pytest.raises(ValueError, match=message):
        fit(tmp_path / file_name)


def test_explicit_meanings_map_outcomes_to_scores():
    frame = pl.DataFrame({"left": "x", "right": "y", "winner": ["-2", "0", "3", "1.0", "Both Fine", "left"]})
    comparisons = read_comparisons(
        frame, meanings={1: 0.4, "positive": "b", "negative": "a", "both fine": "tie"}
    )
    assert comparisons.score.tolist() == [1, 0.5, 0, 0.4, 0.5, 1]
    assert comparisons.tie.tolist() == [False, True, False, False, True, False]
    with pytest.raises(ValueError, match=r"row 4 .*--outcome 'Both Fine=tie'"):
        read_comparisons(frame, meanings={"positive": "b", "negative": "a"})
    with pytest.raises(ValueError, match="must mean a, b, tie"):
        read_comparisons(frame, meanings={1: "left"})


def test_match_scores_become_outcomes_of_weight_one():
    comparisons = read_comparisons(CASES_DIRECTORY / "match_scores.csv")
    assert comparisons.score.tolist() == [1, 0, 1, 1, 0.5, 0.5]
    assert comparisons.tie.sum() == 2
    assert (comparisons.weight == 1).all()


def test_win_matrix_error_gives_the_location_of_the_invalid_cell(tmp_path):
    (tmp_path / "wins.csv").write_text("Wins so far\n\nteam;x;y\ny;2;-\nx;;many\n")
    with pytest.raises(ValueError, match=r"line 5, under 'y'.*'many'"):
        read_comparisons(tmp_path / "wins.csv")


def test_win_matrix_accepts_trailing_separators_and_rejects_a_totals_row(tmp_path):
    path = tmp_path / "wins.csv"
    path.write_text(",x,y,\nx,0,3,\ny,1,0,\n")
    assert read_comparisons(path).weight.tolist() == [1, 3]
    path.write_text(",x,y\nx,0,3\ny,1,0\nTotal,1,3\n")
    with pytest.raises(ValueError, match=r"line 4: .*'Total'"):
        read_comparisons(path)


def test_file_without_a_header_is_rejected():
    with pytest.raises(ValueError, match="there is no header"):
        fit(CASES_DIRECTORY / "no_header.txt")


def test_similar_rater_names_are_merged_and_similar_item_names_reported():
    result = fit(CASES_DIRECTORY / "near_duplicate_names.csv")
    assert sorted(result.rationalities) == ["Jo Ash", "Kit"]
    assert "look alike and were kept apart: ['Oak', 'Oak.'," in join_problems(result)


@pytest.mark.parametrize(
    "columns",
    [
        {"judge_hash": "r", "model_a": "x", "model_b": "y", "winner": ["model_a", "model_b", "tie"]},
        {"observer": "r", "condition_A": "x", "condition_B": "y", "selected_A": [1, 0, 0.5]},
        {"user": "r", "left": "x", "right": "y", "winner_name": ["x", "y", "draw"]},
        {"worker": "r", "left": "x", "right": "y", "winner": list(Winner)},
    ],
)
def test_third_party_schemas_are_read_from_frames_and_gzip_files(columns, tmp_path):
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "votes.csv.gz")
    frame.astype(str).to_json(tmp_path / "votes.jsonl.gz", orient="records", lines=True)
    for source in (frame, *tmp_path.iterdir()):
        comparisons = read_comparisons(source)
        assert comparisons.score.tolist() == [1, 0, 0.5]
        assert comparisons.raters == ["r"]


def test_truncated_gzip_file_is_rejected(tmp_path):
    (tmp_path / "votes.csv.gz").write_bytes(gzip.compress(b"winner,loser\nx,y\n")[:-9])
    with pytest.raises(ValueError, match="cannot be read as gzip"):
        fit(tmp_path / "votes.csv.gz")


def test_partitioned_parquet_dataset_is_read_once_with_its_partition_columns(tmp_path):
    directory = tmp_path / "weight=9" / "da[t]a"
    votes = pl.DataFrame({"winner": ["x", "y", "x"], "loser": ["y", "x", "y"]})
    for partition in ("rater=007/day=0", "rater=Jo%20Ash/day=0", "_temporary/0/rater=007/day=0", ".trash"):
        partition_directory = directory / "votes.parquet" / partition
        partition_directory.mkdir(parents=True)
        votes.write_parquet(partition_directory / "0.parquet")
    (directory / "README.md").write_text("Votes")
    for source in (directory, directory / "votes.parquet"):
        assert sorted(fit(source).raters["rater", "answers"].rows()) == [("007", 3), ("Jo Ash", 3)]


def test_nested_json_fields_and_keys_after_the_schema_sample_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(json_records, "SAMPLE_ROWS", 10)
    records = [
        {"model_a": "x", "model_b": "y", "winner": "tie", "meta": {"a": index, "b": {"n": 1.5}}}
        for index in range(99)
    ]
    records[-1]["question_id"] = "q"
    records[50]["meta"]["a"] = "50"
    path = tmp_path / "votes.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    comparisons = read_comparisons(path, prompts=True, covariates={"size": ("meta.a", "meta.b.n")})
    assert comparisons.covariates["size"].tolist() == [index - 1.5 for index in range(99)]
    assert comparisons.prompts == ["q"]


def test_json_key_that_occurs_in_a_single_record_is_read(tmp_path):
    records = [{"model_a": "x", "model_b": "y", "winner": "tie"} for _ in range(120_000)]
    records[60_000]["question_id"] = "q"
    path = tmp_path / "votes.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    assert read_comparisons(path, prompts=True).prompts == ["q"]
