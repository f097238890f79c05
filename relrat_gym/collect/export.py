"""The layout of a directory of exported clips, and its page, which collects answers without a server."""

import hashlib
import json
from importlib.resources import files
from string import ascii_uppercase
from typing import Any

from relrat_gym.collect.tasks.base import BEST, E_STOP, PAIR
from relrat_gym.preferences import trajectories
from relrat_gym.reports.templating import get_template_environment

# Paths are relative to the export's directory.
QUERIES_FILE = "queries.npz"
MANIFEST_FILE = "clips/films.json"
STATIC_FILES = ("style.css", "dom.js", "player.js", "views.js", "page.js", "offline.js")

DEFAULT_INSTRUCTIONS = "Each question shows short clips of an agent at a task. Judge how well it does."
QUESTION_KIND_BY_QUERY_TYPE = {
    trajectories.COMPARISON: PAIR,
    trajectories.E_STOP: E_STOP,
    trajectories.DEMONSTRATION: BEST,
}


def get_sprite_sheet_path(query_id: str, clip_index: int) -> str:
    """Return the path, within an export, of the sprite sheet of clip `clip_index` of query `query_id`."""
    return f"clips/{query_id}-{ascii_uppercase[clip_index]}.png"


def build_offline_page(queries: dict[str, Any], manifest: dict[str, Any]) -> dict[str, bytes]:
    """Return the content of `index.html` and of its static files, by path within the export.

    Args:
        queries: The queries to ask, by id.
        manifest: The content of `MANIFEST_FILE`: "fps", "instructions", and under "films" the metadata of
            each query's sprite sheets.
    """
    questions = [
        _describe_question(query_id, query.query_type, manifest) for query_id, query in queries.items()
    ]
    export_id = hashlib.sha256(json.dumps([questions, manifest["instructions"]]).encode()).hexdigest()
    template = get_template_environment(__package__).get_template("offline.html")
    html = template.render(
        title="Clips to rate",
        instructions=manifest["instructions"] or DEFAULT_INSTRUCTIONS,
        wording="",
        questions=questions,
        export_id=export_id,
    )
    static_directory = files(__package__) / "static"
    static_files = {f"static/{name}": (static_directory / name).read_bytes() for name in STATIC_FILES}
    return {"index.html": html.encode()} | static_files


def _describe_question(query_id: str, query_type: str, manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON object that the page renders for the query `query_id` of `manifest`."""
    options = [
        {"clip": get_sprite_sheet_path(query_id, clip_index), **metadata}
        for clip_index, metadata in enumerate(manifest["films"][query_id])
    ]
    kind = QUESTION_KIND_BY_QUERY_TYPE[query_type]
    return {"id": query_id, "kind": kind, "fps": manifest["fps"], "options": options}
