"""`relrat fit` and `relrat next`."""

import csv
import json
import subprocess
import sys

import pytest

from relrat_gym import fit
from relrat_gym.ranking.examples import simulated_crowd

# HTML, a spreadsheet formula, mathtext, Rich markup and an ANSI escape sequence.
PRINTABLE_NAMES = ["<script>document.title='x'</script>", "=1+1", "$x^$", "[bold]"]
SPECIAL_NAMES = [*PRINTABLE_NAMES, "Zoë\x1b[31m"]


@pytest.fixture
def votes_path(tmp_path):
    """A CSV file of 600 comparisons, whose five items and five raters have the `SPECIAL_NAMES`."""
    votes = simulated_crowd(600, 5, 5).votes
    replacements = {
        f"{role} {number}": name for role in ("item", "rater") for number, name in enumerate(SPECIAL_NAMES, 1)
    }
    votes.select(column.replace(replacements) for column in votes).write_csv(tmp_path / "votes.csv")
    return tmp_path / "votes.csv"


def test_json_output_matches_the_python_api_and_the_saved_fit(relrat_in_process, votes_path):
    output = json.loads(relrat_in_process("fit", votes_path, "--json", "--save", "fit.npz"))
    utilities = {row["item"]: row["utility"] for row in output["items"]}
    assert utilities == pytest.approx(fit(votes_path).utilities)
    assert {"rater", "rationality", "se", "verdict"} <= set(output["raters"][0])
    assert json.loads(relrat_in_process("fit", "fit.npz", "--json")) == output
    assert "already fitted" in relrat_in_process("fit", "fit.npz", "--model", "thurstone", fails=True)


def test_special_names_are_escaped_in_every_output(relrat_in_process, votes_path, tmp_path):
    stdout = relrat_in_process("fit", votes_path, "--csv", "out", "--plot", "plot.svg")
    assert all(name in stdout for name in PRINTABLE_NAMES)
    assert "\x1b" not in stdout
    assert "$x^$" in (tmp_path / "plot.svg").read_text()
    with (tmp_path / "out/items.csv").open(encoding="utf-8-sig") as file:
        assert {row["item"] for row in csv.DictReader(file)} == {"'=1+1", *SPECIAL_NAMES} - {"=1+1"}

    output = json.loads(relrat_in_process("fit", votes_path, "--rationality", "out/raters.csv", "--json"))
    rationalities = {row["rater"]: row["rationality"] for row in output["raters"]}
    assert rationalities == pytest.approx(fit(votes_path).rationalities)


def test_output_of_next_can_be_filled_in_and_fitted(relrat_in_process, votes_path, tmp_path):
    relrat_in_process("next", votes_path, "-n", 30, "--out", "next.csv")
    questions_path = tmp_path / "next.csv"
    questions_path.write_bytes(questions_path.read_bytes().replace(b",\n", b",a\n"))
    result = fit(questions_path)
    assert result.diagnostics.row_count == 30
    assert "=1+1" in result.utilities
    assert "may hold answers" in relrat_in_process("next", votes_path, "--out", "next.csv", fails=True)


def test_built_in_examples_are_fitted(relrat_in_process):
    _, table_body, *_ = relrat_in_process("fit", "--example", "universities").split("─\n")
    assert table_body.split()[0] == "London"
    assert "indistinguishable from guessing" in relrat_in_process("fit", "--example", "crowd")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--example"),
        (["absent.csv"], "absent.csv"),
        (["bad.csv"], "line 3"),
        (["bad.csv", "--column", "who"], "KEY=VALUE"),
        (["bad.csv", "--report", "./bad.csv"], "is an input"),
    ],
)
def test_error_message_names_the_invalid_input(relrat_in_process, tmp_path, arguments, message):
    (tmp_path / "bad.csv").write_text("item_a,item_b,outcome\nA,B,a\nA,B,maybe\n")
    assert message in relrat_in_process("fit", *arguments, fails=True)


def test_files_are_saved_if_stdout_is_a_closed_pipe(relrat_in_process, votes_path, tmp_path):
    command = [sys.executable, "-m", "relrat_gym.cli", "fit", votes_path, "--save", "fit.npz"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        process.stdout.close()
    (tmp_path / "fit.npz").rename(tmp_path / "no_suffix")
    assert "600 answers" in relrat_in_process("fit", "no_suffix")
