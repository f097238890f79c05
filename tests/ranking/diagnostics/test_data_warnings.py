"""The messages in `Fit.problems` and `Audit.problems`."""

from relrat_gym import audit, fit
from tests.ranking.helpers import CASES_DIRECTORY, build_table, fit_example_crowd, join_problems


def test_clean_table_has_no_warnings():
    assert fit_example_crowd().problems == []


def test_cycles_and_uninformative_rows_are_reported():
    cycle = [("rock", "scissors", 0.9, 99), ("scissors", "paper", 0.9, 99), ("paper", "rock", 0.9, 99)]
    uninformative_rows = [("rock", "rock", "a", 1), ("rock", "paper", "a", 0)]
    messages = join_problems(fit(build_table(cycle + uninformative_rows)))
    for expected in ("relrat winner", "with itself", "weight of 0"):
        assert expected in messages


def test_winless_item_is_named():
    assert "Never won against the rest: “Z”." in join_problems(fit(CASES_DIRECTORY / "one_winless.csv"))


def test_audit_omits_only_the_warnings_on_ranks():
    result = audit(build_table([("A", "B", "a"), ("A", "B", "a"), ("C", "D", "a"), ("C", "C", "a")]))
    for rank_warning in ("2 groups", "Never beaten", "Compared fewer"):
        assert rank_warning in join_problems(result.fit)
        assert rank_warning not in join_problems(result)
    assert "no rater column" in join_problems(result)
    assert "with itself" in join_problems(result)
