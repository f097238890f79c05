"""Run benchmarks. A full run rewrites its tables in docs/benchmarks/, and plots go to results/."""

import argparse
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.tables import write_table
from relrat_gym.reports.terminal import print_table


def list_benchmarks():
    """Return the names of all benchmarks, such as "paper/pacman"."""
    return sorted(f"{path.parent.name}/{path.stem}" for path in Path(__file__).parent.glob("*/[!_]*.py"))


def run_in_process(name, quick):
    """Print each table of the benchmark `name` and, unless `quick`, write it to the docs."""
    module = import_module(f"benchmarks.{name.replace('/', '.')}")
    for table in module.run_benchmark(quick):
        marker = f"{name}/{table.name}"
        print_table(marker, table.headings, table.format_rows(show_errors=True))
        if not quick:
            write_table(marker, table)


def run_in_subprocesses(names, quick):
    """Run each of `names` in a new process, to isolate their timings. Return the names that fail.

    `quick` is passed on as `--quick`.
    """
    command = [sys.executable, "-m", "benchmarks", *(["--quick"] if quick else [])]
    return [name for name in names if subprocess.run([*command, name]).returncode]


def main():
    """Run the benchmarks that the command line selects."""
    names = list_benchmarks()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="benchmarks:\n  " + "\n  ".join(names),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", nargs="?", metavar="NAME", help="a benchmark or a directory (default: all)")
    parser.add_argument("--quick", action="store_true", help="use small sizes, and leave the docs unchanged")
    arguments = parser.parse_args()
    if arguments.name in names:
        run_in_process(arguments.name, arguments.quick)
        return
    prefix = f"{arguments.name.rstrip('/')}/" if arguments.name else ""
    selected_names = [name for name in names if name.startswith(prefix)]
    if not selected_names:
        parser.error(f"unknown benchmark {arguments.name!r}; choose from {', '.join(names)}")
    if failed_names := run_in_subprocesses(selected_names, arguments.quick):
        sys.exit(f"{len(failed_names)} of {len(selected_names)} benchmarks failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
