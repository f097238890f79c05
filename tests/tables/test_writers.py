import polars as pl

from relrat_gym.tables.comparisons import read_comparisons
from relrat_gym.tables.writers import write_csv, write_table


def test_formula_escaping_round_trips_through_the_reader(tmp_path):
    names = ["=1+1", "'=1+1", "-5", "@me", "'tis"]
    write_csv(pl.DataFrame({"winner": names, "loser": "x"}), tmp_path / "names.csv")
    assert read_comparisons(tmp_path / "names.csv").items == sorted([*names, "x"])


def test_nested_cells_are_written_to_csv_as_json(tmp_path):
    write_table(pl.DataFrame({"id": [1], "tags": [["x", "y"]], "meta": [{"turn": 2}]}), tmp_path / "rows.csv")
    assert pl.read_csv(tmp_path / "rows.csv").rows() == [(1, '["x","y"]', '{"turn":2}')]
