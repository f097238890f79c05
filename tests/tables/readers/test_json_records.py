import json

import pytest

from relrat_gym.tables.comparisons import read_comparisons

SURROGATE_NOTE = "Unpaired UTF-16 surrogates, as from a truncated emoji, were read as U+FFFD: 1."


@pytest.mark.parametrize(("file_name", "template"), [("a.jsonl", "%s\n"), ("a.json", "[%s]")])
@pytest.mark.parametrize(
    ("text", "expected", "expected_notes"),
    [
        pytest.param("a\ud83d", "a\ufffd", [SURROGATE_NOTE], id="high"),
        pytest.param("a\ude00b", "a\ufffdb", [SURROGATE_NOTE], id="low"),
        pytest.param("a\ud83d😀", "a\ufffd😀", [SURROGATE_NOTE], id="high before a pair"),
        pytest.param("a😀", "a😀", [], id="pair"),
        pytest.param("a\\ud83d", "a\\ud83d", [], id="escaped backslash"),
    ],
)
def test_only_unpaired_surrogates_become_replacement_characters(
    write_file, file_name, template, text, expected, expected_notes
):
    path = write_file(template % json.dumps({"winner": text, "loser": "z"}), file_name)
    comparisons = read_comparisons(path)
    assert comparisons.items == [expected, "z"]
    assert comparisons.notes == expected_notes
