"""Validation of answers and of Prolific ids."""

import pytest

from relrat_gym.collect.server.responses import RequestError
from relrat_gym.collect.server.schemas import JoinRequest, check_answer, validate_fields


@pytest.mark.parametrize(
    ("question_kind", "valid_answers", "invalid_answers"),
    [
        ("pair", [0, 2, "tie"], [3, -2, False, [0]]),
        ("best", [0, 2], [3, "tie", -2]),
        ("e-stop", [0, 2], [3, -1, 1.0]),
        ("advice", [0, 2, -2], [3, -1, -2.0, "-2", "tie"]),
        ("best-worst", [[2, 0]], [0, [0], [1, 1], [0, 3], [0, 1, 2], [0, True]]),
        ("ranking", [[2, 0, 1]], [[0, 1], [0, 1, 1], [1, 2, 3], "012", [0, 1, 2.0]]),
    ],
)
def test_valid_answers_depend_on_the_question_kind(question_kind, valid_answers, invalid_answers):
    for answer in valid_answers:
        check_answer(answer, question_kind, choice_count=3)
    for answer in invalid_answers:
        with pytest.raises(RequestError, match="not one of this question's answers"):
            check_answer(answer, question_kind, choice_count=3)


@pytest.mark.parametrize(("value", "expected"), [("5f3a_b-1", "5f3a_b-1"), (12, "12"), ("", None)])
def test_prolific_id_is_converted_to_text(value, expected):
    assert validate_fields({"STUDY_ID": value}, JoinRequest).study_id == expected


@pytest.mark.parametrize("value", ["-a", "a b", "a\n", "é", "a" * 65, ["a"]])
def test_malformed_prolific_id_is_rejected(value):
    with pytest.raises(RequestError, match="SESSION_ID is not an id"):
        validate_fields({"SESSION_ID": value}, JoinRequest)
