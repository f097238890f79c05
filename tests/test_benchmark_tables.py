"""The tables in docs/benchmarks/ match the benchmarks, which are parsed here and never imported."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = "\n".join(path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("docs/benchmarks/*.md")))
BENCHMARK_PATHS = {f"{path.parent.name}/{path.stem}": path for path in ROOT.glob("benchmarks/*/[!_]*.py")}


def find_table_names(path):
    """Return the first argument of each call to `Table` in the module at `path`."""
    return [
        ast.literal_eval(node.args[0])
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Table"
    ]


def test_each_marker_matches_exactly_one_benchmark_table():
    expected = [
        f"{name}/{table}" for name, path in BENCHMARK_PATHS.items() for table in find_table_names(path)
    ]
    markers = re.findall(r"^<!-- table: (\S+) -->$", DOCS, re.M)
    assert markers
    assert len(markers) == len(set(markers))
    assert sorted(markers) == sorted(expected)


def test_markers_enclose_only_a_table():
    well_formed = re.findall(r"^<!-- table: (\S+) -->\n\n(?:\|.*\|\n){3,}\n<!-- end table -->\n", DOCS, re.M)
    assert well_formed == re.findall(r"^<!-- table: (\S+)", DOCS, re.M)


def test_documented_commands_name_existing_benchmarks():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    names = set(re.findall(r"python -m benchmarks (\w[\w/]*)", text))
    assert names
    assert names <= {*BENCHMARK_PATHS, *(path.parent.name for path in BENCHMARK_PATHS.values())}
