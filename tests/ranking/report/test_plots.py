"""`Fit.plot`."""

import warnings

import polars as pl
import pytest

from relrat_gym import fit
from relrat_gym.reports.style import find_cjk_fonts


@pytest.mark.skipif(not find_cjk_fonts(), reason="needs a font with Chinese characters")
def test_cjk_labels_have_no_missing_glyphs(tmp_path):
    result = fit(pl.DataFrame({"winner": ["東京", "ソウル"], "loser": ["서울", "東京"], "weight": 1.0}))
    with warnings.catch_warnings(record=True, action="always") as glyph_warnings:
        result.plot(tmp_path / "plot.png")
    assert not glyph_warnings
