"""The checks of options and of output paths that all subcommands share."""

import pytest

from relrat_gym._utils.storage import save_arrays


@pytest.mark.parametrize(
    ("command_line", "option_name"),
    [
        ("compare -L 0.1 --likelihood=0.2", "--likelihood"),
        ("compare --suggestions --no-suggestions", "--suggestions"),
        ("sweep --arms fixed --arms ideal", "--arms"),
        ("train --beta 1 --rationalities 2", "--beta"),
        ("fit --example crowd --example universities", "--example"),
    ],
)
def test_repeated_single_value_option_is_rejected(invoke_command, command_line, option_name):
    result = invoke_command(command_line)
    assert result.exit_code == 2
    assert option_name in result.output
    assert "only once" in result.output


def test_repeated_assignment_key_is_rejected(invoke_command):
    with pytest.raises(ValueError, match="--env-arg sets 'size' twice"):
        invoke_command("compare --env-arg size=1 --env-arg size=2")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("watch fit.npz --gif fit.npz", "is an input"),
        ("train --layout items.csv --out items.csv", "is an input"),
        ("train --out fit.npz", "holds a saved fit"),
        ("fit absent.csv --report items.csv", "must end in .html"),
        ("fit absent.csv --plot a.jpeg", "must end in .png"),
        ("fit absent.csv --csv .", "not the output of a fit"),
        ("fit absent.csv --save items.csv/a.npz", "cannot write"),
        ("audit absent.csv --out a.jsonl --trl ./a.jsonl", "is another output"),
    ],
)
def test_invalid_output_path_is_rejected_before_any_work(invoke_command, command_line, message, tmp_path):
    (tmp_path / "items.csv").write_text("user data")
    save_arrays("fit.npz", "fit", 1, {}, {})
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=message):
        invoke_command(command_line)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files
