"""Set-up shared by the server benchmarks."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

DATABASE_PATH = "results/study.db"  # relative to the server's working directory
ITEMS_PATH = "items.csv"
UNLIMITED_QUESTIONS = 10**6


@contextmanager
def create_study_directory(item_count):
    """Yield a temporary directory whose `ITEMS_PATH` lists the integers below `item_count`."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, ITEMS_PATH).write_text("text\n" + "\n".join(map(str, range(item_count))))
        yield Path(directory)


def parse_item_indices(question):
    """Return the indices of the two items that `question` shows."""
    return [int(option["text"]) for option in question["options"]]
