"""Fixtures that serve a study on loopback."""

from contextlib import ExitStack, closing

import pytest

from relrat_gym.collect import Study
from relrat_gym.collect.tasks.items import ItemTask
from tests.collect.helpers import StudyHarness, format_number_list


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_study(tmp_path, exit_stack):
    """A function that serves `tmp_path / "study.db"` on a free port, and returns its `StudyHarness`."""

    def start_harness(task, **settings):
        study = exit_stack.enter_context(Study(tmp_path / "study.db", port=0, task=task, **settings))
        return exit_stack.enter_context(closing(StudyHarness(study)))

    return start_harness


@pytest.fixture
def start_text_study(tmp_path, start_study):
    """Like `start_study`, but takes the content of items.csv. The default is the numbers 1 to 6."""

    def start_harness(csv_text=None, question_kind="pair", **settings):
        items_path = tmp_path / "items.csv"
        items_path.write_text(csv_text or format_number_list(range(1, 7)), encoding="utf-8")
        return start_study(ItemTask(items_path, question_kind), **settings)

    return start_harness
