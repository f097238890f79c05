"""Input over a limit is rejected before memory is allocated for it, as verified under `RLIMIT_DATA`."""

import subprocess
import sys

import pytest

PRELUDE = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
import gymnasium as gym, numpy as np, polars as pl, relrat_agents, relrat_gym
"""
STATEMENT_BY_QUANTITY = {
    "states": "relrat_gym.PreferenceOracleWrapper(gym.make('PacMan5x5-v0', layout='P' + 'o' * 40 + 'G'))",
    "items": "relrat_gym.fit(pl.DataFrame({'winner': np.arange(2_000_001), 'loser': 0}))",
    "raters": "relrat_gym.fit(pl.DataFrame({'rater': np.arange(2_000_001), 'winner': 1, 'loser': 0}))",
    "bytes": "open('huge.csv', 'wb').truncate(5 * 10**9); relrat_gym.fit('huge.csv')",
    "trials": "relrat_agents.compare(relrat_agents.Experiment(), trials=10**8)",
}


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap only on Linux")
@pytest.mark.parametrize("quantity", STATEMENT_BY_QUANTITY)
def test_input_over_a_limit_raises_value_error_within_two_gigabytes(tmp_path, quantity):
    command = [sys.executable, "-c", PRELUDE + STATEMENT_BY_QUANTITY[quantity]]
    stderr = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    exception_line = stderr.splitlines()[-1]
    assert exception_line.startswith("ValueError")
    assert quantity in exception_line
