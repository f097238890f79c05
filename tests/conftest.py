import importlib
import os
import shutil
import subprocess
import sys

import gymnasium as gym
import pytest
from hypothesis import Phase, settings
from selenium import webdriver

from relrat_gym import PreferenceOracleWrapper, cli

os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["OMP_NUM_THREADS"] = "1"  # pytest-xdist already runs one process per core
# Shrinking a failure can take longer than all the tests.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Move the conformance tests first, where no pytest-xdist worker steals them from another.

    They are the longest tests, and they share measurements through a cache in their process.
    """
    items.sort(key=lambda item: item.path.name != "test_conformance.py")


@pytest.fixture
def advised():
    """Return a factory of environments with simulated trainers."""

    def make_env(env_id="PacMan5x5-v0", **settings):
        return PreferenceOracleWrapper(gym.make(env_id), **settings)

    return make_env


@pytest.fixture
def relrat(tmp_path):
    """Run the CLI in `tmp_path`. It must succeed or, with `fails=True`, fail without a traceback."""

    def run_command(*arguments, fails=False, **options):
        command = [sys.executable, "-m", "relrat_gym.cli", *map(str, arguments)]
        process = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=300, **options
        )
        assert bool(process.returncode) == fails, process.stderr
        assert "Traceback" not in process.stderr
        return process.stderr if fails else process.stdout

    return run_command


@pytest.fixture
def relrat_in_process(tmp_path, capsys):
    """Like `relrat`, but calls the command's `main` in this process, which saves seconds of imports."""

    def run_main(*arguments, fails=False):
        capsys.readouterr()
        importlib.invalidate_caches()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["relrat", *map(str, arguments)])
            patch.setattr(sys, "path", sys.path.copy())
            patch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it
            cli.main()
        for module_path in tmp_path.glob("*.py"):
            sys.modules.pop(module_path.stem, None)
        stdout, stderr = capsys.readouterr()
        exit_code = exit_info.value.code
        if isinstance(exit_code, str):
            stderr += exit_code
        assert bool(exit_code) == fails, stderr
        assert "Traceback" not in stderr
        return stderr if fails else stdout

    return run_main


@pytest.fixture
def browser(tmp_path):
    """Headless Chromium. `browser.resize(width)` sets the page's width."""
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and ChromeDriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    for flag in ["headless", "disable-background-networking", "disable-component-update", "disable-sync"]:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.resize = lambda width, height=844: driver.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride",
            {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False},
        )
        yield driver
