"""Read the images, audio and video files of a directory as items."""

import hashlib
import mimetypes
from collections import defaultdict
from pathlib import Path

from relrat_gym.collect.items.item import Item, Notify, format_examples

# The formats that browsers play. `mimetypes` lacks many of them unless the system's table adds them.
MEDIA_TYPES = {
    ".apng": "image/apng",
    ".avif": "image/avif",
    ".bmp": "image/bmp",
    ".gif": "image/gif",
    ".jfif": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webp": "image/webp",
    ".aac": "audio/aac",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".mp3": "audio/mpeg",
    ".oga": "audio/ogg",
    ".ogg": "audio/ogg",
    ".opus": "audio/ogg",
    ".wav": "audio/wav",
    ".weba": "audio/webm",
    ".m4v": "video/mp4",
    ".mkv": "video/x-matroska",
    ".mov": "video/quicktime",
    ".mp4": "video/mp4",
    ".ogv": "video/ogg",
    ".webm": "video/webm",
}


def get_media_type(file: str | Path) -> str:
    """Return the MIME type for the last suffix of `file`, or "" if it is unknown."""
    suffix = Path(file).suffix.lower()
    return MEDIA_TYPES.get(suffix) or mimetypes.guess_type(f"file{suffix}")[0] or ""


def read_media_items(directory: Path, notify: Notify) -> list[Item]:
    """Return an item for each media file below `directory`, with its subdirectory as the prompt.

    `notify` is called with the paths that are skipped, once for each reason.
    """
    root = directory.resolve()
    items = []
    skipped_paths = defaultdict(list)
    for path in sorted(root.rglob("*")):
        relative_path = path.relative_to(root)
        if path.is_dir() and not path.is_symlink():
            continue
        if reason := _get_skip_reason(path, root):
            skipped_paths[reason].append(relative_path.as_posix())
            continue
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        prompt = "/".join(relative_path.parent.parts)
        items.append(Item(path.name, prompt, file=relative_path.as_posix(), digest=digest))
    for reason, paths in skipped_paths.items():
        notify(f"Skipped {reason}: {format_examples(paths)}.")
    if not items:
        raise ValueError(f"{directory} holds no images, audio or video")
    return items


def _get_skip_reason(path: Path, root: Path) -> str | None:
    """Return why `path`, below the resolved directory `root`, is not an item, or None if it is one."""
    if any(part.startswith(".") for part in path.relative_to(root).parts):
        return "hidden files"
    if not path.is_file():
        return "links to directories, broken links and special files"
    if not path.resolve().is_relative_to(root):
        return "links to files outside the directory"
    if not get_media_type(path).startswith(("image/", "audio/", "video/")):
        return "files that are not images, audio or video"
    return None
