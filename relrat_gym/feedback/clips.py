"""Presentation of trajectory queries to human raters: frames, sprite sheets, GIFs and question texts."""

import hashlib
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from relrat_gym.preferences.trajectories import (
    ABSORBED,
    COMPARISON,
    E_STOP,
    RUNNING,
    TERMINATED,
    TRUNCATED,
    BestOf,
    EStop,
    Query,
    Trajectory,
)

MAX_FRAME_SIZE = (256, 256)
_EVENTS_KEY = "events"  # of the PNG text chunk that names a frame's events
# The layout of a GIF, in pixels.
HEADER_HEIGHT = 48
MIN_COLUMN_WIDTH = 150
COLUMN_SPACING = 12
TEXT_MARGIN = 4
FONT_SIZE = 16
PAUSE_MILLISECONDS = 1000  # the duration of the first and last frames, which shows where the loop restarts


class SpriteSheet(NamedTuple):
    """The frames of a segment, tiled in row-major order in one image.

    Attributes:
        image: The PNG file.
        metadata: The frame "size" as [width, height], the number of "columns", and the captions as "marks".
    """

    image: bytes
    metadata: dict[str, Any]


class _CaptionedFrame(NamedTuple):
    """An `image` of a state, and a `caption` with the events and episode boundaries that it may not show."""

    image: Image.Image
    caption: str


def encode_frame(pixels: np.ndarray, event_names: Iterable[str]) -> bytes:
    """Return the RGB array `pixels` as a PNG file within `MAX_FRAME_SIZE`, with `event_names` as metadata."""
    image = Image.fromarray(pixels)
    image.thumbnail(MAX_FRAME_SIZE)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text(_EVENTS_KEY, ", ".join(event_names))
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=1, pnginfo=metadata)
    return buffer.getvalue()


def make_sprite_sheet(segment: Trajectory) -> SpriteSheet:
    """Tile the frames of `segment` into an approximately square image."""
    frames = _decode_frames(segment)
    width, height = frames[0].image.size
    n_columns = math.ceil(math.sqrt(len(frames)))
    n_rows = math.ceil(len(frames) / n_columns)
    sheet = Image.new("RGB", (width * n_columns, height * n_rows))
    for index, frame in enumerate(frames):
        row, column = divmod(index, n_columns)
        sheet.paste(frame.image, (width * column, height * row))
    buffer = io.BytesIO()
    sheet.save(buffer, "png", compress_level=3)
    metadata = {"size": [width, height], "columns": n_columns, "marks": [frame.caption for frame in frames]}
    return SpriteSheet(buffer.getvalue(), metadata)


def render_gif(query: Any, fps: float) -> bytes:
    """Return a looping GIF that plays the segments of `query` side by side at `fps` frames per second."""
    frames_by_segment = [_decode_frames(segment) for segment in query.segments]
    font = ImageFont.load_default(FONT_SIZE)
    images = [
        _compose_gif_frame(frames, step, font)
        for step, frames in enumerate(zip(*frames_by_segment, strict=True))
    ]
    durations = [PAUSE_MILLISECONDS, *[1000 / fps] * (len(images) - 2), PAUSE_MILLISECONDS]
    buffer = io.BytesIO()
    images[0].save(buffer, "gif", save_all=True, append_images=images[1:], duration=durations, loop=0)
    return buffer.getvalue()


def redact_query(query: Any) -> Query:
    """Return `query` without its answer, frames and true rewards.

    Its id becomes a hash of its content, so that separate exports of one query have the same id.

    Raises:
        ValueError: If `query` cannot be shown as clips.
    """
    if not isinstance(query, BestOf | EStop):
        raise ValueError("a Demonstration has no clip; record a person's play and use Demonstration.of")
    if len(query.segments) > len(ascii_uppercase):
        raise ValueError(f"a clip shows at most {len(ascii_uppercase)} segments, one for each letter")
    digest = hashlib.sha256(f"{query.query_type}{len(query.segments)}".encode())
    for array in query.steps.reward_inputs:
        digest.update(array.tobytes())
    query_id = "q" + digest.hexdigest()[:12]  # the prefix stops a spreadsheet from parsing it as a number
    segments = [replace(segment, rewards=None, frames=None) for segment in query.segments]
    if isinstance(query, EStop):
        return replace(query, id=query_id, answer=None, trajectory=segments[0])
    return replace(query, id=query_id, answer=None, segments=segments)


def format_question(query: Any) -> str:
    """Return the instruction for `query` in an answer sheet, with the valid answers."""
    if query.query_type == COMPARISON:
        return "Which is better? Write A or B or tie"
    if query.query_type == E_STOP:
        return f"At which step should it stop? Write 0 to {len(query.trajectory)} or never"
    return f"Which is best? Write a letter from A to {ascii_uppercase[len(query.segments) - 1]}"


def _compose_gif_frame(frames: Sequence[_CaptionedFrame], step: int, font: Any) -> Image.Image:
    """Return `frames`, one per segment, side by side under headers in `font` with `step` and the caption."""
    frame_width, frame_height = frames[0].image.size
    column_width = max(frame_width, MIN_COLUMN_WIDTH) + COLUMN_SPACING
    size = (column_width * len(frames) - COLUMN_SPACING, frame_height + HEADER_HEIGHT)
    image = Image.new("RGB", size, "white")
    for column, frame in enumerate(frames):
        left = column * column_width
        image.paste(frame.image, (left, HEADER_HEIGHT))
        label = f"{ascii_uppercase[column]}   " if len(frames) > 1 else ""
        header = f"{label}step {step}\n{frame.caption}"
        ImageDraw.Draw(image).text((left + TEXT_MARGIN, TEXT_MARGIN), header, "black", font)
    return image


def _decode_frames(segment: Trajectory) -> list[_CaptionedFrame]:
    """Return the frame before the first step of `segment`, and the frame after each step."""
    if segment.frames is None or segment.ends is None:
        raise ValueError("clips need frames; record with roll_out(env, ..., frames=True)")
    pngs_before, pngs_after = segment.frames.T
    frames = [_CaptionedFrame(Image.open(io.BytesIO(pngs_before[0])), caption="")]
    previous_end = RUNNING
    for png, end in zip(pngs_after, segment.ends.tolist(), strict=True):
        image = Image.open(io.BytesIO(png))
        caption = _format_caption(image.info.get(_EVENTS_KEY, ""), end, previous_end)
        frames.append(_CaptionedFrame(image, caption))
        previous_end = end
    return frames


def _format_caption(events: str, end: int, previous_end: int) -> str:
    """Return a step's caption from its `events`. `end` and `previous_end` are codes of `Trajectory.ends`."""
    if end == ABSORBED:
        return "episode over"
    phrases = []
    if previous_end in (TERMINATED, TRUNCATED):
        phrases.append("new episode")
    if events:
        phrases.append(events)
    if end == TERMINATED:
        phrases.append("episode over")
    return "; ".join(phrases)
