"""The import graph: layers depend in one direction, no modules form a cycle, and start-up is light."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# The layers that each layer may import, besides `SHARED_MODULES`.
ALLOWED_DEPENDENCIES = {
    "_utils": set(),
    "preferences": set(),
    "tables": {"preferences"},
    "envs": {"preferences"},
    "reports": {"preferences", "tables", "envs"},
    "ranking": {"preferences", "tables", "reports"},
    "feedback": {"preferences", "tables", "envs", "reports"},
    "collect": {"preferences", "tables", "envs", "reports", "feedback", "ranking"},
    "agents": {"preferences", "tables", "envs", "reports", "feedback", "collect"},
    "cli": {"preferences", "tables", "envs", "reports", "feedback", "ranking", "collect", "agents"},
}
SHARED_MODULES = ("relrat_gym._utils", "relrat_gym.exceptions")
PREFERENCES_LAYERS = ["model", "inference", "analysis"]  # each may import those before it


def get_package_name(layer):
    return "relrat_agents" if layer == "agents" else f"relrat_gym.{layer}"


def get_module_name(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    return name.removeprefix("agents.").removesuffix(".__init__")


def iter_imported_names(path):
    """Yield the absolute name of everything that the file at `path` imports, for annotations too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            # Only the stubs of lazy packages use relative imports.
            parents = [get_module_name(path)] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)


@cache
def build_import_graph():
    """Return the modules that each source module imports."""
    paths = [path for name in ("relrat_gym", "agents") for path in (ROOT / name).rglob("*.py*")]
    paths = [path for path in paths if path.suffix in (".py", ".pyi")]
    graph = {get_module_name(path): set() for path in paths}
    for path in paths:
        for name in iter_imported_names(path):
            graph[get_module_name(path)].add(name if name in graph else name.rpartition(".")[0] or name)
    return graph


def list_imports(package):
    """Return (importer, imported module) for each import in `package`."""
    imports = [
        (module, dependency)
        for module, dependencies in build_import_graph().items()
        if module.startswith(package)
        for dependency in dependencies
    ]
    assert imports
    return imports


def find_violations(package, allowed_packages):
    """Return the imports by `package` of project modules that are not in it or in `allowed_packages`."""
    allowed_prefixes = (package, *allowed_packages, *SHARED_MODULES)
    return [
        (module, dependency)
        for module, dependency in list_imports(package)
        if dependency.startswith(("relrat_gym.", "relrat_agents"))
        and not dependency.startswith(allowed_prefixes)
    ]


@pytest.mark.parametrize("layer", ALLOWED_DEPENDENCIES)
def test_layer_imports_only_lower_layers(layer):
    assert find_violations(get_package_name(layer), map(get_package_name, ALLOWED_DEPENDENCIES[layer])) == []


@pytest.mark.parametrize("index", range(len(PREFERENCES_LAYERS)), ids=PREFERENCES_LAYERS)
def test_preferences_subpackage_imports_only_lower_subpackages(index):
    packages = [f"relrat_gym.preferences.{name}" for name in PREFERENCES_LAYERS]
    assert find_violations(packages[index], packages[:index]) == []


def test_preferences_imports_no_environment_or_network_library():
    libraries = {dependency.partition(".")[0] for _, dependency in list_imports("relrat_gym.preferences")}
    assert libraries.isdisjoint({"gymnasium", "pygame", "torch"})


def test_import_graph_has_no_cycle():
    assert "relrat_gym.tables.table" in TopologicalSorter(build_import_graph()).static_order()


def test_every_package_is_assigned_to_a_layer():
    def list_subpackages(directory):
        return {path.parent.name for path in (ROOT / directory).glob("*/__init__.py")}

    assert list_subpackages("relrat_gym") == ALLOWED_DEPENDENCIES.keys() - {"agents"}
    assert list_subpackages("relrat_gym/preferences") == set(PREFERENCES_LAYERS)


@pytest.mark.parametrize("package", ["advice", "common", "planning", "rewards.features"])
def test_learners_do_not_import_simulated_trainers(package):
    imports = list_imports(f"relrat_agents.{package}")
    assert [pair for pair in imports if pair[1].startswith("relrat_gym.feedback")] == []


def test_start_up_imports_no_heavy_library():
    script = """
import sys
import gymnasium
gymnasium.make("relrat_gym:PacMan5x5-v0").reset()
import relrat_agents, relrat_gym.cli
relrat_gym.preferences.von_neumann_winner
print(*sys.modules)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"torch", "pygame", "matplotlib", "numba", "polars"}.isdisjoint(process.stdout.split())
