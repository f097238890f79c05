"""Benchmarks, run with `python -m benchmarks [NAME] [--quick]`.

A benchmark is a module in one of the subpackages, whose name does not start with an underscore. Its function
`run_benchmark(quick)` yields each `Table` that it owns in docs/benchmarks/.
"""
