"""Ratings, and best-worst sets in one row, as ordered pairs."""

import pytest

from relrat_gym.tables.comparisons import read_comparisons
from tests.tables.samples import decode_rows

OPERATOR_BY_SCORE = {1: ">", 0.5: "=", 0: "<"}


@pytest.fixture
def read_pairs(write_file):
    """Return a function that reads CSV `text`, and formats its sorted pairs as in "x>y y=z"."""

    def read_and_format(text, columns=None):
        rows = decode_rows(read_comparisons(write_file(text), columns, prompts=True))
        return " ".join(sorted(row.item_a + OPERATOR_BY_SCORE[row.score] + row.item_b for row in rows))

    return read_and_format


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("rater,item,rating\nr,x,2\ns,x,9\nr,y,1\ns,z,10", "x>y z>x", id="within rater"),
        pytest.param(
            "rater,prompt,item,score\nr,p,x,2\nr,q,x,4\nr,p,y,1\nr,q,z,5", "x>y z>x", id="within prompt"
        ),
        pytest.param("rater,prompt,item,score\nr,p,x,2\nr,q,y,4", "y>x", id="one item per prompt"),
        pytest.param("model,stars\nx,-1.5\ny,3\nz,3", "y=z y>x z=y z>x", id="no rater"),
        pytest.param("rater,item,score\nr,x,2\nr,y,\nr,z,1\nr,w,NaN", "x>z", id="unrated"),
        pytest.param("rater,item,score\nr,x,5\nr,y,4\nr,x,1", "y>x", id="repeats averaged"),
        pytest.param("race,item,rank,score\n1,x,1,50\n1,y,2,60", "x>y", id="rank precedes score"),
    ],
)
def test_ratings_give_ordered_pairs(read_pairs, text, expected):
    assert read_pairs(text) == expected


def test_error_for_unrecognized_value_column_suggests_rating_and_rank(read_pairs):
    text = "rater,item,quality\nr,x,1\nr,y,2"
    with pytest.raises(ValueError, match="rating=NAME if higher is better, --column rank=NAME if lower"):
        read_pairs(text)
    assert read_pairs(text, {"rating": "quality"}) == "y>x"
    assert read_pairs(text, {"rank": "quality"}) == "x>y"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rater,item,score\nr,x,1\nr,y,good", "line 3: .*'good'.*best highest"),
        ("rater,item,score\nr,x,\nr,y,", "No row has a rating"),
        ("rater,item,score,weight\nr,x,1,1\nr,x,2,1", "line 3: .*already"),
        ("item1,item2,item3,best,worst\n2,0,1,0,1", "best_position=best"),
        ("option_a,option_b,best\nB,A,A", "best_position=best"),
        ("item1,item2,best\nx,y,1\nx,y,2\nx,y,?", "line 4: .*Give the position"),
        ("item1,item2,best_position\nx,y,3", "line 2: .*Give the position"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected(read_pairs, text, message):
    with pytest.raises(ValueError, match=message):
        read_pairs(text)


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ("item1,item2,item3,best,worst\nx,y,z,2,1", None, "x<z y>x y>z"),
        ("item1,item2,item3,best,worst\nx,y,z,1,0", None, "x<z y>x y>z"),
        ("item1,item2,item3,best,worst\nx,y,z,Item 2,item1", None, "x<z y>x y>z"),
        ("option_a,option_b,option_c,best,worst\nx,y,z,B,A", None, "x<z y>x y>z"),
        ("item1,item2,best\nx,y,2.0", None, "y>x"),
        ("item1,item2,best\n1,2,2", None, "2>1"),
        ("item1,item2,best\n7,1,7\n1,7,1", None, "1>7 7>1"),
        ("item1,item2,best_position\n2,1,1", None, "2>1"),
        ("who,item1,item2,top\nr,2,1,1", {"best": "top", "rater": "who"}, "1>2"),
        ("who,item1,item2,top\nr,2,1,1", {"best_position": "top", "rater": "who"}, "2>1"),
    ],
)
def test_selections_are_read_as_positions_or_names(read_pairs, text, columns, expected):
    assert read_pairs(text, columns) == expected
