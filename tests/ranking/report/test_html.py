"""The HTML report, as text and in a browser."""

import polars as pl
import pytest
from selenium.webdriver.common.by import By

from relrat_gym import fit
from relrat_gym.ranking.examples import simulated_crowd
from relrat_gym.ranking.report import html
from relrat_gym.ranking.report.conclusion import describe_best_item

MARKUP_AND_LONG_LABELS = {
    "item 1": "<script>document.title='x'</script>",
    "item 2": "W" * 300,
    "rater 01": "</td>" + "x" * 90,
}
LABEL_PREFIX_LENGTH = 9  # long labels are abbreviated, so only their prefixes are compared
VIEWPORTS = [(390, "screen"), (720, "print"), (820, "screen")]  # A4 is 720 pixels wide inside its margins


@pytest.fixture(scope="module")
def result():
    return fit(simulated_crowd(4000, 8, 20).votes.select(pl.all().replace(MARKUP_AND_LONG_LABELS)))


def get_visible_item_labels(browser):
    cells = browser.find_elements(By.CSS_SELECTOR, "#ranking tbody th")
    return [cell.text[:LABEL_PREFIX_LENGTH] for cell in cells if cell.text]


def test_row_limit_does_not_apply_to_flagged_raters(result, monkeypatch):
    monkeypatch.setattr(html, "MAX_TABLE_ROWS", 1)
    flagged = result.raters.filter(pl.col("verdict").is_in(["contrary", "indistinguishable from guessing"]))
    assert html.render_report(result, "").count('<tr class="flagged">') == len(flagged) > 1


@pytest.mark.parametrize("has_javascript", [True, False])
def test_report_is_self_contained_responsive_and_sortable(result, browser, tmp_path, has_javascript):
    result.report(tmp_path / "report.html", "Trees")
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not has_javascript})
    browser.get((tmp_path / "report.html").as_uri())
    expected_labels = [item[:LABEL_PREFIX_LENGTH] for item in result.utilities]

    assert browser.title == "Trees"
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.find_element(By.ID, "conclusion").text.startswith(describe_best_item(result))
    assert get_visible_item_labels(browser) == expected_labels
    assert browser.execute_script(
        "return [...document.links].every(link => document.querySelector(link.hash))"
    )
    assert browser.execute_script("return document.images[0].naturalWidth") > 100
    for width, media_type in VIEWPORTS:
        browser.resize(width)
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media_type})
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width

    assert browser.find_element(By.ID, "search").is_displayed() == has_javascript
    if has_javascript:
        utility_sort_button = browser.find_elements(By.CSS_SELECTOR, "#ranking thead button")[3]
        utility_sort_button.click()
        assert get_visible_item_labels(browser) == expected_labels[::-1]
        browser.find_element(By.TAG_NAME, "input").send_keys("ITEM 7")
        assert get_visible_item_labels(browser) == ["item 7"]
