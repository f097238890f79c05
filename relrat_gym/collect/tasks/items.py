"""A study in which participants compare or rank texts or media files."""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, islice
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from relrat_gym.collect.items import read_items
from relrat_gym.collect.items.item import Item
from relrat_gym.collect.items.media import get_media_type
from relrat_gym.collect.items.storage import add_items, add_source_items
from relrat_gym.collect.store import select_column, select_value
from relrat_gym.collect.tasks.base import (
    BEST,
    BEST_WORST,
    OVERLAP_PROBABILITY,
    PAIR,
    RANKING,
    NewQuestion,
    RefitResult,
    Task,
    get_media_url,
)
from relrat_gym.collect.tasks.ranking_refit import refit_ranking

VIEW_BY_QUESTION_KIND = {PAIR: "pairs", RANKING: "rankings", BEST: "picks", BEST_WORST: "picks"}
MAX_OPTION_COUNT = 10
# Random questions limit the harm of a misspecified model, and include the easy pairs that identify each β.
EXPLORATION_PROBABILITY = 0.15
OVERLAP_ANSWER_COUNT = 20  # only a participant's first questions repeat those of others
MAX_ATTEMPTS = 30  # planned or random candidates that are tried for one question


class ItemTask(Task):
    """Asks about the items of `source`, and plans questions by expected information gain.

    Args:
        source: A table or list of texts, or a directory of media files.
        question_kind: A key of `VIEW_BY_QUESTION_KIND`.
        option_count: The number of items in each question. Pairs ignore it.

    Raises:
        ValueError: If `question_kind` or `option_count` is out of range, or `source` is malformed.
    """

    def __init__(self, source: Path, question_kind: str = PAIR, option_count: int = 4) -> None:
        super().__init__()
        if question_kind not in VIEW_BY_QUESTION_KIND or not 2 <= option_count <= MAX_OPTION_COUNT:
            raise ValueError(
                f"a question is one of {list(VIEW_BY_QUESTION_KIND)} with 2 to {MAX_OPTION_COUNT} items, "
                f"not {question_kind!r} with {option_count}"
            )
        self.source = source
        self.question_kind = question_kind
        self.option_count = 2 if question_kind == PAIR else option_count
        self.answers_view = VIEW_BY_QUESTION_KIND[question_kind]
        self.fixed_settings = {"kind": "media" if source.is_dir() else "texts", "ask": question_kind}
        self._initial_items = read_items(source, self.add_note)
        self._planned_pairs = deque[tuple[str, str]]()  # item names, most informative first

    def initialize_study(self, database: Connection) -> None:
        """Insert the items of `source` that `database` lacks."""
        self.add_items(database, self._initial_items)

    def add_items(self, database: Connection, items: list[Item], is_pasted: bool = False) -> None:
        """Insert the new ones of `items` into `database`. Unless `is_pasted`, they are all of `source`."""
        if is_pasted:
            add_items(database, items, self.add_note)
        else:
            add_source_items(database, items, self.source, self.add_note)
        self.index_items(database)

    def index_items(self, database: Connection) -> None:
        """Rebuild the in-memory indices from the items in `database`.

        A pool is the items of one prompt, which can appear in a question together. One name can be in many
        pools, as a model that answers many prompts is.

        Raises:
            ValueError: If no prompt has two items.
        """
        pool_by_prompt: dict[str, dict[str, int]] = defaultdict(dict)
        for item_id, name, prompt in database.execute("SELECT id, name, prompt FROM items"):
            pool_by_prompt[prompt][name] = item_id
        pools = [pool for pool in pool_by_prompt.values() if len(pool) > 1]
        if not pools:
            raise ValueError(f"{self.source} needs at least two items on one prompt, or in one directory")
        self._pool_item_ids = [list(pool.values()) for pool in pools]
        self._component_by_name = _label_connected_components(pools)
        self._pools_by_name = defaultdict[str, list[dict[str, int]]](list)
        for pool in pools:
            for name in pool:
                self._pools_by_name[name].append(pool)

    def choose_question(
        self, database: Connection, participant_id: int, answer_count: int
    ) -> NewQuestion | None:
        """Return the first candidate that `participant_id` has not been asked, with its options shuffled."""
        for item_ids in self._generate_candidates(database, answer_count):
            topic = json.dumps(sorted(item_ids))
            was_asked = select_value(
                database, "SELECT 1 FROM questions WHERE person = ? AND topic = ?", participant_id, topic
            )
            if not was_asked:
                return NewQuestion(self.question_kind, topic, self.rng.sample(item_ids, len(item_ids)))
        return None

    def describe_question(self, database: Connection, question: Row) -> dict[str, Any]:
        """Return the "prompt" of `question`, and as its "options" each item's text or media URL."""
        items = [_select_item(database, item_id) for item_id in json.loads(question["options"])]
        options = [_describe_option(question, index, item) for index, item in enumerate(items)]
        # The prompt of a media file is its subdirectory, whose name could reveal what the file is.
        prompt = "" if items[0]["file"] else items[0]["prompt"]
        return {"prompt": prompt, "options": options}

    def get_media(self, database: Connection, question: Row, option_index: int) -> Path | None:
        """Return the path of option `option_index` of `question`, if that is a file inside `source`."""
        item_ids = json.loads(question["options"])
        if option_index >= len(item_ids):
            return None
        relative_path = _select_item(database, item_ids[option_index])["file"]
        if not relative_path:
            return None
        path = (self.source / relative_path).resolve()
        return path if path.is_relative_to(self.source.resolve()) and path.is_file() else None

    def count_choices(self, database: Connection, question: Row) -> int:
        """Return the number of items in `question`."""
        return len(json.loads(question["options"]))

    def prepare_refit(self, study_path: Path) -> Callable[[], RefitResult]:
        """Return a function that ranks the items in `study_path`, and plans the next pairs."""
        return partial(refit_ranking, study_path, self._component_by_name)

    def apply_refit(self, database: Connection, result: RefitResult) -> None:
        """Store `result`, and replace the planned pairs with those in it."""
        super().apply_refit(database, result)
        self._planned_pairs = deque(result.task_state)

    def _generate_candidates(self, database: Connection, answer_count: int) -> Iterator[list[int]]:
        """Yield lists of item ids, in order of preference, for a participant with `answer_count` answers."""
        uniform_sample = self.rng.random()
        if answer_count < OVERLAP_ANSWER_COUNT and uniform_sample > 1 - OVERLAP_PROBABILITY:
            yield from self._sample_asked_questions(database)
        if uniform_sample > EXPLORATION_PROBABILITY:
            yield from self._generate_planned_candidates()
        for _ in range(MAX_ATTEMPTS):
            yield self._sample_items(self.rng.choice(self._pool_item_ids))
        # The exhaustive search ensures that a participant finishes early only if no question is left.
        for item_ids in self.rng.sample(self._pool_item_ids, len(self._pool_item_ids)):
            yield from map(list, combinations(item_ids, min(self.option_count, len(item_ids))))

    def _sample_asked_questions(self, database: Connection) -> list[list[int]]:
        """Return the item ids of up to three consecutive questions in `database`, from a random one on."""
        max_id = select_value(database, "SELECT max(id) FROM questions") or 1
        first_id = self.rng.randint(1, max_id)
        topics = select_column(database, "SELECT topic FROM questions WHERE id >= ? LIMIT 3", first_id)
        return [json.loads(topic) for topic in topics]

    def _generate_planned_candidates(self) -> Iterator[list[int]]:
        """Pop planned pairs, and yield the item ids of each, extended to `option_count` items."""
        for _ in range(min(MAX_ATTEMPTS, len(self._planned_pairs))):
            first_name, second_name = self._planned_pairs.popleft()
            shared_pools = [pool for pool in self._pools_by_name[first_name] if second_name in pool]
            if shared_pools:
                yield self._extend_pair((first_name, second_name), self.rng.choice(shared_pools))

    def _extend_pair(self, pair: tuple[str, str], pool: dict[str, int]) -> list[int]:
        """Return `option_count` ids from `pool`: those of `pair`, of the next planned pairs, then any."""
        pairs = [pair, *islice(self._planned_pairs, self.option_count)]
        item_ids = [pool[name] for names in pairs for name in names if name in pool]
        if len(set(item_ids)) < self.option_count:
            item_ids += self._sample_items(list(pool.values()))
        return list(dict.fromkeys(item_ids))[: self.option_count]

    def _sample_items(self, item_ids: list[int]) -> list[int]:
        """Return up to `option_count` of `item_ids`, sampled without replacement."""
        return self.rng.sample(item_ids, min(self.option_count, len(item_ids)))


def _label_connected_components(pools: list[dict[str, int]]) -> dict[str, int]:
    """Return each item name's component index, in the graph that links the names within each of `pools`."""
    components = DisjointSet()
    for pool in pools:
        first_name = next(iter(pool))
        for name in pool:
            components.add(name)
            components.merge(name, first_name)
    return {name: index for index, names in enumerate(components.subsets()) for name in names}


def _select_item(database: Connection, item_id: int) -> Row:
    """Return the `prompt`, `text` and `file` columns of the item `item_id` in `database`."""
    return database.execute("SELECT prompt, text, file FROM items WHERE id = ?", [item_id]).fetchone()


def _describe_option(question: Row, option_index: int, item: Row) -> dict[str, str]:
    """Return the "text" of `item`, or its URL in `question` under the key "image", "audio" or "video"."""
    if not item["file"]:
        return {"text": item["text"]}
    top_level_type, _, _ = get_media_type(item["file"]).partition("/")
    return {top_level_type: get_media_url(question, option_index)}
