"""Import paths and trainer lists in strings."""

import sys

import pytest

from relrat_agents import Experiment, compare
from relrat_agents.experiments.parsing import import_object, parse_trainers
from relrat_gym.feedback.trainers import Drifting, Late, Slipping

AGENT_SOURCE = """
class Agent:
    def __init__(self, env, seed): pass
    def observe(self, info): pass
    def act(self, observation):
        from sibling_module import ACTION
        return ACTION
"""


def test_working_directory_is_searched_and_sys_path_is_restored(tmp_path, monkeypatch):
    (tmp_path / "agent_module.py").write_text(AGENT_SOURCE)
    (tmp_path / "sibling_module.py").write_text("ACTION = 2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    expected_path = sys.path.copy()
    assert import_object("agent_module:Agent").__name__ == "Agent"
    with pytest.raises(ValueError, match="cannot import"):
        import_object("agent_module:Absent")
    comparison = compare(Experiment(episodes=1), ["agent_module:Agent"], trials=1, jobs=1)
    assert comparison.arms["agent_module:Agent"].returns.max() < -480
    assert sys.path == expected_path


def test_trainer_list_accepts_numbers_nested_calls_and_any_case():
    trainers = parse_trainers("-1, slipping(Late(10, episode=5), .2), Drifting(10, 0, 500)")
    assert trainers == (-1, Slipping(Late(10, 5), 0.2), Drifting(10, 0, 500))


@pytest.mark.parametrize(
    ("text", "message"),
    [("Lazy(1)", "not one of"), ("Late(1)", "episode"), ("1 2", "example"), ("no.such(1)", "import")],
)
def test_invalid_trainer_list_raises_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        parse_trainers(text)
