"""Each kind of study in headless Chromium, from the first page to the exported answers.

If the environment variable SCREENS names a directory, a screenshot of each checked page is saved there.
"""

import os
import shutil
import time
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from relrat_agents import train_offline
from relrat_agents.rewards import export_queries, import_answers
from relrat_agents.teaching.shared_agent import SharedAgent
from relrat_gym import PreferenceOracleWrapper, fit
from relrat_gym.collect import Study
from relrat_gym.collect.tasks.advice import AdviceTask
from relrat_gym.collect.tasks.clips import ClipTask
from relrat_gym.collect.tasks.items import ItemTask
from relrat_gym.feedback.rollouts import random_queries, roll_out
from relrat_gym.preferences.trajectories import QUERY_TYPES
from relrat_gym.tables.readers.sqlite import connect_to_study
from tests.collect.helpers import make_pacman

PHONE_WIDTH = 390
DESKTOP_WIDTH = 1100
TIMEOUT_SECONDS = 20
COMPLETION_URL = "https://example.org/done"
HTML_INJECTION = "<img src=x onerror=\"document.title='x'\">"


class Page:
    """A page object for the current tab of the Selenium driver `browser`, `width` pixels wide."""

    def __init__(self, browser, width):
        self.browser = browser
        self.width = width
        browser.resize(width)

    def get_text(self, selector="main"):
        return self.browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)

    def wait_until(self, condition):
        return WebDriverWait(self.browser, TIMEOUT_SECONDS, 0.02).until(lambda _: condition())

    def wait_for_text(self, text):
        self.wait_until(lambda: text in self.get_text())

    def click_button(self, label):
        xpath = f'//button[starts-with(normalize-space(), "{label}") or starts-with(@aria-label, "{label}")]'
        self.browser.find_element(By.XPATH, xpath).click()

    def press_keys(self, *keys):
        ActionChains(self.browser, 0).send_keys(*keys).perform()

    def join_study(self, url):
        """Open the study at `url`, accept its consent text, and wait for the first question."""
        self.browser.get(url)
        self.wait_for_text("Consent")
        self.click_button("I agree")
        self.wait_for_text("0 of 50")

    def check_layout(self, screenshot_name):
        """Assert, at both widths, that images load, nothing overflows and every button has a label."""
        run_script = self.browser.execute_script
        self.wait_until(lambda: run_script("return [...document.images].every(image => image.naturalWidth)"))
        for width in (DESKTOP_WIDTH, PHONE_WIDTH):
            self.browser.resize(width)
            assert run_script("return document.documentElement.scrollWidth") <= width
            assert run_script(
                "return [...document.querySelectorAll('button')].every(button => button.textContent.trim())"
            )
            if screenshot_directory := os.environ.get("SCREENS"):
                time.sleep(0.3)  # sprite sheets are CSS backgrounds, which `document.images` omits
                self.browser.save_screenshot(f"{screenshot_directory}/{screenshot_name}-{width}.png")
        self.browser.resize(self.width)


@pytest.fixture
def page(browser, request):
    return Page(browser, getattr(request, "param", PHONE_WIDTH))


at_both_widths = pytest.mark.parametrize("page", [PHONE_WIDTH, DESKTOP_WIDTH], indirect=True)


@pytest.fixture(scope="module")
def export_template(tmp_path_factory):
    """An export of one query of each type, with clips of 8 steps."""
    queries = random_queries(roll_out(make_pacman(), 200, frames=True, seed=0), 3, 8, QUERY_TYPES, seed=1)
    directory = tmp_path_factory.mktemp("export") / "to-rate"
    export_queries(queries, directory, instructions="PacMan should eat the dots and avoid the ghost.")
    return directory


@pytest.fixture
def export_directory(export_template, tmp_path):
    """A copy of `export_template` that the test may modify."""
    return shutil.copytree(export_template, tmp_path / "to-rate")


@at_both_widths
def test_text_study_runs_from_consent_to_export(page, start_text_study, tmp_path):
    texts = ["Air scatters blue light most. " * 4, "It reflects the sea.", HTML_INJECTION.replace('"', '""')]
    harness = start_text_study(
        "\n".join(["prompt,text", *(f'Why is the sky blue?,"{text}"' for text in texts)]),
        questions=2,
        instructions="Pick the <b>truer</b> answer.",
        completion_url=COMPLETION_URL,
    )
    page.browser.get(harness.study.url + "?PROLIFIC_PID=p1&STUDY_ID=s&SESSION_ID=t")
    page.wait_for_text("<b>truer</b>")
    page.check_layout("consent")
    page.click_button("I agree")
    page.wait_for_text("0 of 2")
    page.check_layout("pair")

    first_options = page.get_text(".cards")
    page.press_keys(Keys.ARROW_LEFT)
    page.wait_for_text("1 of 2")
    page.press_keys("u")
    page.wait_for_text("0 of 2")
    page.browser.refresh()
    page.wait_for_text(first_options)
    page.click_button("About the same")
    page.wait_for_text("1 of 2")
    page.click_button("Pick B")
    page.wait_for_text("Thank you")
    page.check_layout("done")
    completion_link = page.browser.find_element(By.LINK_TEXT, "Complete the study")
    assert completion_link.get_attribute("href") == COMPLETION_URL

    harness.organiser.wait_for_refit()
    page.browser.get(harness.study.organiser_url)
    page.check_layout("organiser")
    assert HTML_INJECTION in page.get_text()
    assert page.browser.title == "Study"
    page.browser.find_element(By.LINK_TEXT, "participants.csv").click()
    page.wait_until((tmp_path / "participants.csv").exists)
    assert "p1,p1,s,t" in (tmp_path / "participants.csv").read_text()
    page.click_button("Pause")
    page.wait_for_text("Paused")
    assert fit(tmp_path / "study.db").diagnostics.answer_count == 2


# The second "b" deselects option B.
@pytest.mark.parametrize(("question_kind", "keys"), [("ranking", "dbbcab"), ("best-worst", "dbbc")])
@at_both_widths
def test_images_are_ordered_with_the_keyboard(page, start_study, tmp_path, question_kind, keys):
    media_directory = tmp_path / "media"
    media_directory.mkdir()
    for index in range(4):
        Image.new("RGB", (300, 200), (60 * index, 120, 160)).save(media_directory / f"{index}.png")
    page.join_study(start_study(ItemTask(media_directory, question_kind)).study.url)
    page.press_keys(*keys)
    page.check_layout(question_kind)
    page.press_keys(Keys.ENTER)
    page.wait_for_text("Thank you")

    requested_urls = page.browser.execute_script(
        "return performance.getEntriesByType('resource').map(entry => entry.name)"
    )
    assert not [url for url in requested_urls if ".png" in url]
    assert len(fit(tmp_path / "study.db").items) == 4


def test_page_shows_indentation_of_first_line(page, start_text_study):
    harness = start_text_study('prompt,text\n"  def f():","    x = 1\n    y = 1"\n"  def f():",pass')
    page.join_study(harness.study.url)
    assert page.get_text(".prompt") == "  def f():"
    assert "    x = 1\n    y = 1" in page.get_text(".cards")


def test_second_study_on_a_port_shares_no_state_with_the_first(page, browser, tmp_path, exit_stack):
    def start_image_study(image_width, port):
        directory = tmp_path / str(image_width)
        directory.mkdir()
        for index in range(2):
            Image.new("RGB", (image_width, 10), index).save(directory / f"{index}.png")
        return exit_stack.enter_context(Study(directory / "study.db", port=port, task=ItemTask(directory)))

    def get_image_widths():
        page.check_layout("images")
        return browser.execute_script("return [...document.images].map(image => image.naturalWidth)")

    def open_tab():
        browser.switch_to.new_window("tab")
        return browser.current_window_handle

    first_study = start_image_study(image_width=11, port=0)
    consent_tab = browser.current_window_handle
    browser.get(first_study.url)
    page.wait_for_text("I agree")
    question_tab = open_tab()
    page.join_study(first_study.url)
    assert get_image_widths() == [11, 11]
    organiser_tab = open_tab()
    browser.get(first_study.organiser_url)
    first_study.close()

    second_study = start_image_study(image_width=22, port=urlsplit(first_study.url).port)
    open_tab()
    browser.get(second_study.organiser_url)
    page.join_study(second_study.url)
    assert get_image_widths() == [22, 22]
    for tab, label in ((question_tab, "Pick A"), (consent_tab, "I agree")):
        browser.switch_to.window(tab)
        page.click_button(label)
        page.wait_for_text("no longer served")
    browser.switch_to.window(organiser_tab)
    page.wait_for_text("no longer served")
    browser.find_element(By.LINK_TEXT, "answers.csv").click()
    page.wait_for_text("Reload the page")
    with connect_to_study(second_study.store.path) as database:
        assert database.execute("SELECT rater, answers FROM participants").fetchall() == [("person 1", 0)]


def test_exports_with_the_same_first_query_keep_separate_answers(page, tmp_path):
    queries = random_queries(roll_out(make_pacman(), 100, frames=True, seed=0), 3, 4, seed=1)
    for index in (1, 2):
        export_queries([queries[0], queries[index]], tmp_path / str(index))
        page.browser.get((tmp_path / f"{index}/index.html").as_uri())
        page.browser.find_element(By.NAME, "rater").send_keys("Ann")
        page.click_button("Start")
        page.wait_for_text("0 of 2")
        page.click_button("Pick A")
        page.wait_for_text("1 of 2")


def answer_clip_questions(page, screenshot_prefix, required_count):
    """Step through and answer the three questions of `export_directory`: with step 5, or with option B."""
    for answer_count in range(3):
        page.wait_for_text(f"{answer_count} of {required_count} answered")
        page.wait_for_text("Pause")
        page.click_button("Pause")
        page.press_keys(Keys.ARROW_LEFT * 9, Keys.ARROW_RIGHT * 2)
        assert page.get_text(".step-counter") == "Step 2 of 8"
        page.check_layout(f"{screenshot_prefix}-{answer_count}")
        is_e_stop = "stopped" in page.get_text("#question h2")
        page.click_button("Stop at step 5" if is_e_stop else "Pick B")
    page.wait_for_text("Thank you")


def describe_choice(query):
    """Return the step of the e-stop `query`, or else the observations of its chosen segment."""
    if query.query_type == "e-stop":
        return query.answer
    return query.segments[query.targets.argmax()].observations.tolist()


@at_both_widths
def test_served_clips_give_the_same_answers_from_database_and_csv(
    page, start_study, export_directory, tmp_path
):
    harness = start_study(ClipTask(export_directory))
    page.browser.get(harness.study.url)
    page.wait_for_text("avoid the ghost")
    page.click_button("I agree")
    answer_clip_questions(page, "clips", required_count=50)
    (tmp_path / "sheet.csv").write_bytes(harness.organiser.http.get("organiser/answers.csv").content)

    database_queries = import_answers(tmp_path / "study.db")
    csv_queries = import_answers(export_directory, tmp_path / "sheet.csv")
    assert sorted(str(query.answer) for query in database_queries) == ["1", "5", "b"]
    expected_choices = {query.id: describe_choice(query) for query in database_queries}
    assert {query.id: describe_choice(query) for query in csv_queries} == expected_choices


@at_both_widths
def test_exported_page_collects_answers_without_a_server(page, export_directory, tmp_path):
    rater = '=Zoë, "Z"'
    page.browser.get((export_directory / "index.html").as_uri())
    page.browser.find_element(By.NAME, "rater").send_keys(rater)
    page.check_layout("name")
    page.click_button("Start")
    answer_clip_questions(page, "offline", required_count=3)
    page.check_layout("download")
    page.click_button("Download")

    (csv_path,) = page.wait_until(lambda: list(tmp_path.glob("answers-*.csv")))
    csv_path.rename(export_directory / csv_path.name)
    answers = [(query.rater, query.answer) for query in import_answers(export_directory)]
    assert answers == [(rater, "b"), (rater, 5), (rater, 1)]


def test_advice_study_trains_the_shared_agent(page, start_study, tmp_path, relrat_in_process):
    task = AdviceTask(make_pacman, SharedAgent(make_pacman(), utility="factored"))
    oracle = PreferenceOracleWrapper(make_pacman()).oracle
    harness = start_study(task, questions=150)
    advised_states = []
    for participant in [harness.add_participant() for _ in range(2)] * 150:
        observation = participant.question["observation"]
        best_action = int(oracle(observation).argmax())
        advised_states.append((observation, best_action))
        participant.answer(best_action)

    page.browser.get(harness.study.url)
    page.wait_for_text("You coach")
    page.click_button("I agree")
    for answer_count, key in enumerate([Keys.ARROW_DOWN, "g", "b"]):
        page.wait_for_text(f"{answer_count} of 150")
        page.press_keys(key)
    page.wait_for_text("3 of 150")
    page.check_layout("advice")
    assert "#" in page.browser.find_element(By.TAG_NAME, "img").get_attribute("alt")

    assert harness.organiser.wait_for_refit()["curve"]
    assert np.mean([task.agent.act(observation) == action for observation, action in advised_states]) > 0.8
    page.browser.get(harness.study.organiser_url)
    page.wait_for_text("Learning curve")
    page.check_layout("curve")

    agent = train_offline(tmp_path / "study.db", make_pacman())
    assert agent.trainer_names == ["person 1", "person 2", "person 3"]
    assert agent.n_answers == 303
    assert "person 3" in relrat_in_process("train", "--log", "study.db")
    assert fit(tmp_path / "study.db").diagnostics.answer_count == 303 * 1.5
