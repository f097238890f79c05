"""`Task`, the interface between the server and a kind of study, and the types that it exchanges."""

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any, NamedTuple

# The kinds of question, as stored in `questions.kind`.
PAIR = "pair"
BEST = "best"
BEST_WORST = "best-worst"
RANKING = "ranking"
E_STOP = "e-stop"
ADVICE = "advice"

# The probability of repeating another participant's question. Shared questions help to estimate each one's β.
OVERLAP_PROBABILITY = 0.25


class NewQuestion(NamedTuple):
    """A question that is yet to be inserted into the `questions` table."""

    kind: str
    topic: str  # equal for questions that have the same options in any order
    options: Any  # JSON-serializable: item ids in display order, or an environment's state


@dataclass
class RefitResult:
    """The output of a refit.

    Attributes:
        conclusions: Sentences for the organiser's page.
        raters: The "rationality", "verdict" and "flags" of each participant, by name.
        top_items: The first rows of the ranking.
        task_state: Data for the task's own `apply_refit`.
    """

    conclusions: list[str] = field(default_factory=list)
    raters: dict[str, dict[str, Any]] = field(default_factory=dict)
    top_items: list[dict[str, Any]] = field(default_factory=list)
    task_state: Any = None


class Task(ABC):
    """A kind of study, which chooses questions, describes them to the page, and fits the answers.

    The server calls its methods in the store's writer thread, inside a transaction on `database`. A parameter
    named `question` is a row of the `questions` table.

    Attributes:
        answers_view: The view of schema.sql that the study's `answers` view selects from.
        fixed_settings: Settings that must equal the stored ones for a study to be resumed.
        default_instructions: The text of the first page, unless the organiser provides one.
        expects_more_questions: Whether a participant who has no question left waits for new ones.
        refit_result: The result of the last successful refit.
        notes: Warnings about the study's input, for the organiser's page.
    """

    answers_view: str
    fixed_settings: dict[str, Any]
    default_instructions = ""
    expects_more_questions = False

    def __init__(self) -> None:
        self.rng = random.Random()
        self.notes: list[str] = []
        self.refit_result = RefitResult()

    def add_note(self, note: str) -> None:
        """Log `note`, which is about the study's input, and keep it for the organiser's page."""
        logging.getLogger("relrat").warning("Note: %s", note)
        if note not in self.notes:
            self.notes.append(note)

    @abstractmethod
    def initialize_study(self, database: Connection) -> None:
        """Insert the task's input into `database`, and load the state of a resumed study from it."""

    @abstractmethod
    def choose_question(
        self, database: Connection, participant_id: int, answer_count: int
    ) -> NewQuestion | None:
        """Return the next question for `participant_id`, who has given `answer_count` answers, or None."""

    @abstractmethod
    def describe_question(self, database: Connection, question: Row) -> dict[str, Any] | None:
        """Return the JSON fields that the page needs to render `question`, or None if it is obsolete."""

    @abstractmethod
    def get_media(self, database: Connection, question: Row, option_index: int) -> Path | bytes | None:
        """Return the file path or PNG data of option `option_index` of `question`, or None if it has none."""

    @abstractmethod
    def count_choices(self, database: Connection, question: Row) -> int:
        """Return the exclusive upper bound on the indices in an answer to `question`."""

    def close_question(self, database: Connection, question: Row) -> None:  # noqa: B027 (an optional hook)
        """Update the task after `question`, a row read while it was open, has been answered or skipped."""

    @abstractmethod
    def prepare_refit(self, study_path: Path) -> Callable[[], RefitResult]:
        """Return a picklable function that fits the answers in `study_path`. It runs in another process."""

    def apply_refit(self, database: Connection, result: RefitResult) -> None:
        """Store `result`, which the function from `prepare_refit` returned, as `refit_result`."""
        self.refit_result = result


def get_media_key(question: Row) -> str:
    """Return the creation time of `question` in microseconds.

    Question ids restart in each study, and repeat after a backup is restored. The key keeps media URLs, and
    so the browser's cache entries, distinct.
    """
    return str(round(question["asked"] * 1e6))


def get_media_url(question: Row, option_index: int) -> str:
    """Return the relative URL of option `option_index` of `question`. It does not identify the item."""
    return f"media/{question['id']}/{option_index}?key={get_media_key(question)}"
