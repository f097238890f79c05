"""Schema detection, outcome parsing and error locations in `read_comparisons` and `read_attributes`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from relrat_gym.tables.comparisons import read_attributes, read_comparisons
from tests.support.datasets import DATA_DIRECTORY
from tests.tables.samples import EXPECTED_ROWS, HEADER, SAMPLE_CSV, Row, decode_rows


def test_native_layout_gives_sorted_labels_and_int32_codes(write_file):
    comparisons = read_comparisons(write_file(SAMPLE_CSV))
    assert decode_rows(comparisons) == EXPECTED_ROWS
    assert comparisons.items == ["007", "1.0", "NA", "Zürich"]
    assert comparisons.raters == ["r1", "r2"]
    assert comparisons.tie.tolist() == [False, True, False]
    assert comparisons.item_a.dtype == comparisons.item_b.dtype == comparisons.rater.dtype == np.int32
    assert comparisons.sides_known
    assert not comparisons.notes


def test_take_selects_rows_and_preserves_labels(write_file):
    comparisons = read_comparisons(write_file(SAMPLE_CSV))
    assert decode_rows(comparisons.take([2, 0])) == [EXPECTED_ROWS[2], EXPECTED_ROWS[0]]
    assert comparisons.take(comparisons.tie).items == comparisons.items


def test_drop_unused_labels_preserves_decoded_rows(write_file):
    comparisons = read_comparisons(write_file(SAMPLE_CSV)).take([2]).drop_unused_labels()
    assert decode_rows(comparisons) == [EXPECTED_ROWS[2]]
    assert comparisons.items == ["1.0", "NA"]
    assert comparisons.raters == ["r1"]


def test_merge_duplicates_sums_weights_and_sorts_by_rater(write_file):
    comparisons = read_comparisons(write_file(HEADER + "s,x,y,a,1\nr,x,y,b,2\ns,x,y,a,4\nr,x,y,a,8"))
    assert decode_rows(comparisons.merge_duplicates()) == [
        Row("r", "x", "y", 0, 2),
        Row("r", "x", "y", 1, 8),
        Row("s", "x", "y", 1, 5),
    ]


@pytest.mark.parametrize(
    ("text", "expected_scores"),
    [
        ("judge,model_a,model_b,winner\nr,x,y,model_b\nr,x,y,tie (bothbad)\nr,x,y,both_bad", [0, 0.5, 0.5]),
        ("worker,left,right,winner\nr,x,y,left\nr,x,y,right", [1, 0]),
        ("worker,left,right,label\nr,x,y,y\nr,y,x,Y\nr,x,y,tie", [0, 1, 0.5]),
        ("left,right,label\n1,2,2\n2,1,2\n0,1,0", [0, 1, 1]),
        ("observer,condition_A,condition_B,is_A_selected\nr,0,1,1\nr,0,1,0", [1, 0]),
        ("item_a,item_b,outcome\na,tie,b\nc,a,a\ntie,c,tie\nc,c,a", [0, 1, 0.5, 1]),
        ("model_a,model_b,winner_model_a,winner_model_b,winner_tie\nx,y,0,1,0\nx,y,0,0,1", [0, 0.5]),
    ],
)
def test_outcomes_of_each_layout_are_scores_of_side_a(write_file, text, expected_scores):
    assert read_comparisons(write_file(text)).score.tolist() == expected_scores


def test_native_outcomes_denote_sides_when_items_are_named_a_and_b(write_file):
    path = write_file("item_a,item_b,outcome\nA,B,a\nB,A,a\nB,A,b")
    assert read_comparisons(path).score.tolist() == [1, 1, 0]


@pytest.mark.parametrize("header", ["winner,loser", "Candidate_Chosen,Candidate_Not_Chosen"])
def test_winner_loser_layout_has_unknown_sides(write_file, header):
    comparisons = read_comparisons(write_file(f"{header}\nx^2,y\n"))
    assert decode_rows(comparisons) == [Row(None, "x^2", "y", 1, 1)]
    assert not comparisons.sides_known


def test_win_counts_expand_to_weighted_rows_with_covariates(write_file):
    path = write_file(
        "item_a,item_b,wins_a,ties,wins_b,weight,p,q\nx,y,7,1,3,1,5,2\nx,z,0,0,0,1,0,0\ny,z,0,0,2,3,1,2"
    )
    comparisons = read_comparisons(path, covariates={"length": ("P", "q")})
    assert comparisons.score.tolist() == [1, 0.5, 0, 0]
    assert comparisons.weight.tolist() == [7, 1, 3, 6]
    assert comparisons.tie.tolist() == [False, True, False, False]
    assert comparisons.covariates["length"].tolist() == [3, 3, 3, -1]
    assert comparisons.notes == ["Rows whose counts are all 0: 1, from line 3."]
    assert read_comparisons(path, outcomes=False).item_b.tolist() == [1, 2, 2]


def test_column_overrides_take_precedence_over_detection(write_file):
    path = write_file('left,right,winner,"the ""best""",worst\nx,y,left,p,q\n')
    comparisons = read_comparisons(path, {"winner": 'the "best"', "loser": "worst"})
    assert decode_rows(comparisons) == [Row(None, "p", "q", 1, 1)]


def test_outcome_override_permits_soft_labels(write_file):
    path = write_file("left,right,label\nx,y,0.2")
    assert read_comparisons(path, {"outcome": "label"}).score.tolist() == [0.2]


def test_outcome_override_is_ignored_without_outcomes(write_file):
    assert len(read_comparisons(write_file("left,right\nx,y"), {"outcome": "label"}, outcomes=False)) == 1


@pytest.mark.parametrize(
    ("columns", "message"), [({"who": "left"}, "not a role"), ({"rater": "who"}, "called 'who'")]
)
def test_override_with_unknown_role_or_column_is_rejected(write_file, columns, message):
    with pytest.raises(ValueError, match=message):
        read_comparisons(write_file("left,right,winner\nx,y,left"), columns)


def test_notes_report_skipped_rows_unused_columns_and_near_duplicates(write_file):
    comparisons = read_comparisons(write_file("Title\nworker,judge,winner,loser\nw,j,x,y\n\nw,j,X,y\n"))
    assert comparisons.notes == [
        "Rows skipped above the header: 1.",
        "Took column 'judge' as rater, not 'worker'.",
        "Blank rows skipped: 1, from line 4.",
        "Some items look alike and were kept apart: ['X', 'x'].",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'Title\n\n{HEADER}\nr,"x\nx",y,a,1\n\nr,x,y,maybe,1', "votes.csv, line 8: .* 'maybe'"),
        (HEADER + "r,x,y,a,1\nr,x,y,,1", "line 3: column 'outcome' is empty"),
        (HEADER + " ,x,y,a,1", "line 2: column 'rater' is empty"),
        (HEADER + "r,x,y,a,-1", "line 2: .* '-1'"),
        (HEADER + "r,x,y,a,inf", "line 2: .* 'inf'"),
        (HEADER + 'r,x,y,a,"1,234"', "line 2: .* '1,234'.*thousands"),
        (HEADER + "r,x,y,a,1\nr,x,y,a,1,5", "line 3: more cells"),
        (HEADER + 'r,x,y,a,1\nr,"x,y,a,1\nr,x,y,a,1', "line 3: a quotation mark"),
        (HEADER + 'r,x,y,a,1\rr,"No" he said,y,a,1', "line 3: a quotation mark"),
        (HEADER + "r,x,y,a,1,,,,,lost", "line 2: more cells"),
        (HEADER + "r,x,y,1,1\nr,x,y,2,1", "line 3: .* '2'.*ambiguous"),
        (HEADER + "r,b,a,a,1", "line 2: .*ambiguous"),
        ("left,right,winner\nx,y,0\nx,y,1", "line 2: .*ambiguous"),
        ("left,right,label\nx,y,y\ntie,x,tie", "line 3: .*ambiguous"),
        ("left,right,label\nx,y,y\nx,z,y", "line 3: .* 'y'"),
        ("winner,loser,note\nx,y,\n,,lost", "line 3: column 'winner' is empty"),
        ("winner,loser,Winner\nx,y,z", "several columns"),
        ("item_a,item_b,verdict\nx,y,a", "no column for outcome.*'verdict'"),
        (HEADER, "no rows"),
        (HEADER.strip(), "no rows"),
        ("", "empty"),
    ],
)
def test_invalid_table_raises_with_location_and_cause(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_comparisons(write_file(text))


def test_continuous_soft_labels_are_read_exactly(write_file):
    scores = np.random.default_rng(0).random(2000)
    frame = pd.DataFrame({"left": "x", "right": "y", "outcome": scores})
    for source in frame, write_file(frame.to_csv(sep=";", decimal=",") + "\n\n"):
        np.testing.assert_array_equal(read_comparisons(source).score, scores)


def test_missing_continuous_soft_label_is_located(write_file):
    frame = pd.DataFrame({"left": "x", "right": "y", "outcome": np.random.default_rng(0).random(2000)})
    frame.loc[1500, "outcome"] = np.nan
    for source, location in (frame, "row 1500"), (write_file(frame.to_csv()), "line 1502"):
        with pytest.raises(ValueError, match=f"{location}.*is empty"):
            read_comparisons(source)


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("Sizes\nsize;Item\n1,5;007\n\n;x\n", "item", {"size": {"007": "1,5", "x": ""}}),
        (",role\nr1,judge\n", "rater", {"role": {"r1": "judge"}}),
    ],
)
def test_read_attributes_returns_cell_text_by_column_and_label(write_file, text, key, expected):
    assert read_attributes(write_file(text), key) == expected


def test_read_attributes_rejects_duplicate_label(write_file):
    with pytest.raises(ValueError, match=r"line 4: .* 'x'"):
        read_attributes(write_file("item,size\nx,1\ny,1\nx ,2"), "item")


def test_reading_csv_does_not_import_pandas_numba_or_pyarrow(write_file):
    script = (
        "import sys; from relrat_gym.tables.comparisons import read_comparisons;"
        "read_comparisons(sys.argv[1]); print({'pandas', 'numba', 'pyarrow'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, write_file(SAMPLE_CSV)], text=True)
    assert output.strip() == "set()"


@pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the real comparison files are not beside the checkout"
)
@pytest.mark.parametrize(
    ("name", "row_count", "item_count", "rater_count"),
    [
        ("cems", 4454, 6, 303),
        ("llmfao", 8931, 59, 124),
        ("mtbench", 1751, 6, 65),
        ("readinglevel", 12726, 490, 624),
        ("tonemapping", 1213, 7, 18),
        ("ukpconvarg1", 84445, 1052, 3815),
    ],
)
def test_real_data_set_has_expected_counts(name, row_count, item_count, rater_count):
    comparisons = read_comparisons(DATA_DIRECTORY / f"{name}.csv")
    assert len(comparisons) == row_count
    assert len(comparisons.items) == item_count
    assert len(comparisons.raters) == rater_count
