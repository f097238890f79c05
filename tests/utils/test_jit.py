"""An edit to anything that numba freezes into a kernel invalidates the kernel's cache entry."""

import importlib
import sys

import numba
import pytest

IMPORTS = """
from enum import IntEnum
from typing import NamedTuple
import numpy as np
from numba.extending import register_jitable
from relrat_gym._utils.jit import jit_compile
"""
# For each case: the source of the imported module, the imported name, and the kernel's expression.
DEPENDENCIES = {
    "constant": ("OFFSET = {value}", "OFFSET", "OFFSET"),
    "numpy scalar": ("OFFSET = np.float32({value})", "OFFSET", "OFFSET"),
    "kernel": ("@jit_compile\ndef get_offset(): return {value}", "get_offset", "get_offset()"),
    "jitable function": ("@register_jitable\ndef get_offset(): return {value}", "get_offset", "get_offset()"),
    "constant of a jitable function": (
        "from .constants import OFFSET\n@register_jitable\ndef get_offset(): return OFFSET",
        "get_offset",
        "get_offset()",
    ),
    "named tuple": (
        "class Config(NamedTuple):\n    offset: int\nCONFIG = Config({value})",
        "CONFIG",
        "CONFIG.offset",
    ),
    "enum": ("class Code(IntEnum):\n    OFFSET = {value}", "Code", "Code.OFFSET.value"),
}


def run_kernel():
    """Import and call the kernel as a new process would, and return its result and its cache hit count."""
    importlib.invalidate_caches()
    try:
        kernel = importlib.import_module("cached_package.kernel").compute_value
        return kernel(), kernel.stats.cache_hits.total()
    finally:
        for name in [name for name in sys.modules if name.startswith("cached_package")]:
            del sys.modules[name]


@pytest.mark.parametrize("case", DEPENDENCIES)
def test_cache_is_reused_until_an_imported_dependency_changes(tmp_path, monkeypatch, case):
    dependency_source, imported_name, expression = DEPENDENCIES[case]
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    package_directory = tmp_path / "cached_package"
    package_directory.mkdir()
    (package_directory / "kernel.py").write_text(
        f"{IMPORTS}from .dependency import {imported_name}\n"
        f"@jit_compile\ndef compute_value(): return {expression}"
    )
    for value, expected_hit_count in [(1, 0), (1, 1), (20, 0)]:
        (package_directory / "constants.py").write_text(f"OFFSET = {value}")
        (package_directory / "dependency.py").write_text(IMPORTS + dependency_source.format(value=value))
        assert run_kernel() == (value, expected_hit_count)
