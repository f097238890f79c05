"""The Elo scale, and boards by category."""

import json

import numpy as np
import polars as pl
import pytest

from relrat_gym import Fit, fit
from relrat_gym.ranking.examples import simulated_crowd


def test_elo_scale_gives_400_points_for_odds_of_ten():
    votes = pl.DataFrame({"winner": ["x", "y"], "loser": ["y", "x"], "weight": [100, 10]})
    result = fit(votes, prior=False, scale="elo")
    assert result.utilities == pytest.approx({"x": 1200, "y": 800}, abs=0.01)
    _, standard_error = result.difference("x", "y")
    assert standard_error == pytest.approx(400 / np.log(10) * np.sqrt(1 / 100 + 1 / 10), rel=1e-3)
    assert result.predict(votes) == pytest.approx(fit(votes, prior=False).predict(votes))
    assert fit(votes, prior=False, scale="elo", reference="y").utilities["x"] == pytest.approx(1400, abs=0.01)


def test_board_equals_the_fit_of_its_rows_and_is_exported(relrat_in_process, tmp_path):
    categories = np.array(["maths", "Maths", "code", None])[np.arange(900) % 4].tolist()
    votes = simulated_crowd(900, 6, 6).votes.with_columns(tags=pl.struct(kind=pl.Series(categories)))
    is_code = (pl.col("tags").struct.field("kind") == "code").fill_null(False)
    votes = votes.filter(~is_code | (pl.col("rater") != "rater 1"))
    votes.write_ndjson(tmp_path / "votes.jsonl")
    flags = ["--by", "tags.kind", "--scale", "elo", "--save", "fit.npz", "--csv", "out", "--report", "r.html"]
    assert "Ranking in code" in relrat_in_process("fit", "votes.jsonl", *flags)

    boards = Fit.load(tmp_path / "fit.npz").boards
    assert list(boards) == ["code", "maths"]
    assert boards["code"].utilities == pytest.approx(fit(votes.filter(is_code), scale="elo").utilities)
    assert len(pl.read_csv(tmp_path / "out/boards.csv")) == 12
    summary = json.loads(relrat_in_process("fit", "fit.npz", "--json", "--csv", "out"))
    assert summary["boards"]["maths"]["rows"] == 450
    relrat_in_process("fit", "votes.jsonl", "--csv", "out")
    assert not (tmp_path / "out/boards.csv").exists()
