"""`StudyContext`, the state that all request handlers share."""

from typing import Any, NamedTuple

from relrat_gym.collect.refit_worker import RefitWorker
from relrat_gym.collect.store import Store
from relrat_gym.collect.tasks.base import Task


class StudyContext(NamedTuple):
    """The components of a running study. `settings` mirrors its `settings` table, and is updated in place."""

    store: Store
    task: Task
    settings: dict[str, Any]
    refit_worker: RefitWorker
