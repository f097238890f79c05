"""Adding items to a study that already has some."""

from contextlib import closing

import pytest

from relrat_gym.collect.items import read_items
from relrat_gym.collect.store import Store, select_column
from relrat_gym.collect.tasks.items import ItemTask


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "study.db")) as store:
        yield store


def load_list(store, item_texts, is_pasted=False):
    """Add the space-separated `item_texts` to `store` as a list. Return the stored texts and the notes."""
    path = store.path.with_name("items.txt")
    path.write_text("\n".join(item_texts.split(" ")))
    task = ItemTask(path)
    store.run_job(task.add_items, read_items(path), is_pasted)
    stored_texts = store.run_job(select_column, "SELECT text FROM items ORDER BY id")
    return " ".join(stored_texts), "\n".join(task.notes)


@pytest.mark.parametrize(
    ("first_list", "second_list"),
    [("Tea Other", "Cat Other"), ("Tea Milk Other None Unsure", "Cat Dog Other None Unsure")],
)
def test_different_list_is_rejected(store, first_list, second_list):
    load_list(store, first_list)
    with pytest.raises(ValueError, match="other items"):
        load_list(store, second_list)
    assert load_list(store, first_list) == (first_list, "")


def test_list_can_be_corrected_extended_and_shortened(store):
    load_list(store, "Tea Cofee Milk")
    texts, notes = load_list(store, "Tea Coffee Milk")
    assert texts == "Tea Cofee Milk Coffee"
    assert "'Cofee'" in notes
    load_list(store, "1 2 3 4 5", is_pasted=True)
    load_list(store, "Tea Coffee Milk a b c d")
    texts, _ = load_list(store, "Tea Milk")
    assert texts == "Tea Cofee Milk Coffee 1 2 3 4 5 a b c d"


def test_study_with_stripped_texts_resumes_from_indented_file(store, tmp_path):
    path = tmp_path / "items.csv"
    for indentation in ("", "  "):
        path.write_text(f"prompt,name,text\n{indentation}p,a,{indentation}x\n{indentation}p,b,y")
        task = ItemTask(path)
        store.run_job(task.initialize_study)
    rows = store.run_job(lambda database: database.execute("SELECT prompt, text FROM items").fetchall())
    assert list(map(tuple, rows)) == [("p", "x"), ("p", "y")]
    assert "whitespace" in task.notes[0]


def test_other_media_with_the_same_names_are_rejected(store, tmp_path):
    for directory in (tmp_path / "cats", tmp_path / "dogs"):
        directory.mkdir()
        for name in ("1.png", "2.png"):
            (directory / name).write_text(directory.name + name)
    store.run_job(ItemTask(tmp_path / "cats").initialize_study)
    with pytest.raises(ValueError, match=r"'1\.png' had other content"):
        store.run_job(ItemTask(tmp_path / "dogs").initialize_study)
    store.run_job(ItemTask((tmp_path / "cats").rename(tmp_path / "moved")).initialize_study)
