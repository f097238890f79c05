"""Very small tables with extreme weights, under every combination of options."""

import json
import warnings

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from relrat_gym import fit
from relrat_gym.exceptions import ConvergenceWarning

COLUMNS = ["rater", "item_a", "item_b", "outcome", "weight", "length_a"]
ROWS = st.tuples(
    st.sampled_from("xyz"),
    st.sampled_from("ABCD"),
    st.sampled_from("ABCDE"),
    st.sampled_from(["a", "b", "tie", "0.3"]),
    st.sampled_from([1.0, 1.0, 0.0, 0.01, 3.0, 1e6]),
    st.sampled_from([0.0, 1.0, 500.0]),
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "rationality": st.sampled_from(["fixed", {"x": 2, "y": 0, "z": -1}]),
        "model": st.just("thurstone"),
        "ties": st.just("cumulative"),
        "position_bias": st.just(True),
        "covariates": st.just({"length": ("length_a", "length_b")}),
        "item_effects": st.just(False),
        "prior": st.just(False),
    },
)
EXPECTED_ERRORS = (
    "no row compares",
    "rationalities diverge",
    "needs terms",
    "difference is infinite",
    "cannot distinguish",
)


@settings(max_examples=60)
@given(st.lists(ROWS, min_size=1, max_size=12), OPTIONS)
def test_degenerate_table_gives_finite_output_or_a_known_error(rows, options):
    votes = pl.DataFrame(rows, COLUMNS, orient="row").with_columns(length_b=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        try:
            result = fit(votes, **options)
        except ValueError as error:
            assert any(message in str(error) for message in EXPECTED_ERRORS), error
            return
        json.dumps([result.to_dict(), result.next(2).rows(), result.predict(votes).tolist()], allow_nan=False)
