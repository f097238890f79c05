"""Fixtures for the tests of subcommands."""

import os

import pytest
from typer.testing import CliRunner

from relrat_gym.cli import app


@pytest.fixture
def invoke_command(tmp_path, monkeypatch):
    """A function that runs a command line in `tmp_path` in this process, and propagates its exceptions."""
    monkeypatch.chdir(tmp_path)
    return lambda command_line: CliRunner().invoke(app, command_line.split(), catch_exceptions=False)


@pytest.fixture
def headless_environ():
    """The environment variables of this process, without those that select a display."""
    return {name: value for name, value in os.environ.items() if "DISPLAY" not in name and "SDL" not in name}
