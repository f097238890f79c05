"""Each package with an `__init__.pyi` stub resolves the names in it on first access."""

import importlib
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
LAZY_PACKAGE_NAMES = sorted(
    ".".join(stub.parent.relative_to(source_root).parts)
    for source_root, package_name in [(ROOT, "relrat_gym"), (ROOT / "agents", "relrat_agents")]
    for stub in (source_root / package_name).rglob("__init__.pyi")
)


@pytest.mark.parametrize("package_name", LAZY_PACKAGE_NAMES)
def test_all_lists_the_stub_names_that_are_not_modules(package_name):
    package = importlib.import_module(package_name)
    exported_names = [name for name in dir(package) if not isinstance(getattr(package, name), ModuleType)]
    assert exported_names
    assert sorted(package.__all__) == exported_names


def test_submodule_is_imported_on_attribute_access():
    script = """
import sys, relrat_gym
assert "relrat_gym.preferences" not in sys.modules
print(relrat_gym.preferences.trajectories.Trajectory.__name__, hasattr(relrat_gym, "unknown"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "Trajectory",
        "False",
    ]
