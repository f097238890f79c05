"""Render an environment's frame beside a panel that lists each trainer's advice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relrat_gym.envs.utils.display import pygame
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO
from relrat_gym.reports.terminal import escape_unprintable

Colour = tuple[int, int, int]

MAX_ROWS = 16

# In pixels. A column's offset is from the panel's left edge.
PANEL_WIDTH = 520
MARGIN = 20
ROW_HEIGHT = 30
HINT_HEIGHT = 24
RATIONALITY_OFFSET = 185
ANSWER_COUNT_OFFSET = 290
ADVICE_OFFSET = 385
BODY_FONT_SIZE = 26
HINT_FONT_SIZE = 22
FLAG_FONT_SIZE = 17

OFFSET_BY_HEADING = {
    "Trainer": 0,
    "Learned β": RATIONALITY_OFFSET,
    "Answers": ANSWER_COUNT_OFFSET,
    "Advice": ADVICE_OFFSET,
}
DIRECTION_BY_ACTION_NAME = {"up": (0, -1), "right": (1, 0), "down": (0, 1), "left": (-1, 0)}

BACKGROUND_COLOUR = (18, 18, 26)
HIGHLIGHT_COLOUR = (52, 52, 78)
TEXT_COLOUR = (240, 240, 240)
MUTED_COLOUR = (150, 150, 160)
APPROVAL_COLOUR = (86, 180, 233)
WARNING_COLOUR = (230, 159, 0)


class TrainerRow(NamedTuple):
    """One trainer's row in the panel."""

    name: str
    rationality: float
    answer_count: int
    action: int  # the action that `advice` refers to
    advice: int
    is_highlighted: bool = False
    flags: str = ""  # response biases, shown below the name


class _Panel:
    """Draws the text panel on `surface`, with its left edge at the x coordinate `left`."""

    def __init__(self, surface: pygame.Surface, left: int) -> None:
        pygame.font.init()
        self._surface = surface
        self._left = left
        self._font_by_size = {
            size: pygame.font.Font(None, size) for size in (BODY_FONT_SIZE, HINT_FONT_SIZE, FLAG_FONT_SIZE)
        }

    def draw_text(
        self,
        text: str,
        offset: int,
        y: float,
        colour: Colour = TEXT_COLOUR,
        font_size: int = BODY_FONT_SIZE,
        max_width: int = PANEL_WIDTH,
    ) -> None:
        """Draw `text` at `offset` from the left edge and at height `y`, clipped to `max_width` pixels."""
        rendered_text = self._font_by_size[font_size].render(escape_unprintable(text), True, colour)
        self._surface.blit(rendered_text, (self._left + offset, y), (0, 0, max_width, ROW_HEIGHT))

    def draw_table(self, rows: Sequence[TrainerRow], action_names: Sequence[str], top: float) -> None:
        """Draw the column headings at height `top`, and `rows` below them."""
        for heading, offset in OFFSET_BY_HEADING.items():
            self.draw_text(heading, offset, top, MUTED_COLOUR)
        for line_number, row in enumerate(rows, 1):
            self._draw_row(row, action_names, top + ROW_HEIGHT * line_number)

    def draw_hints(self, hints: Sequence[str]) -> None:
        """Draw `hints`, one per line, aligned to the bottom of the panel."""
        bottom = self._surface.get_height() - MARGIN / 2
        for line_number, hint in enumerate(reversed(hints), 1):
            self.draw_text(hint, 0, bottom - HINT_HEIGHT * line_number, MUTED_COLOUR, HINT_FONT_SIZE)

    def _draw_row(self, row: TrainerRow, action_names: Sequence[str], y: float) -> None:
        """Draw `row` at height `y`. `action_names` labels a suggested action."""
        if row.is_highlighted:
            bounds = (self._left - 8, y - 6, PANEL_WIDTH - 24, ROW_HEIGHT)
            pygame.draw.rect(self._surface, HIGHLIGHT_COLOUR, bounds, border_radius=6)
        name_y = y - 5 if row.flags else y
        self.draw_text(row.name, 0, name_y, max_width=RATIONALITY_OFFSET - 10)
        self.draw_text(row.flags, 0, y + 12, WARNING_COLOUR, FLAG_FONT_SIZE)
        self.draw_text(f"{row.rationality:.2f}", RATIONALITY_OFFSET, y)
        self.draw_text(str(row.answer_count), ANSWER_COUNT_OFFSET, y)
        advice_label, advice_colour = _format_advice(row, action_names)
        self.draw_text(advice_label, ADVICE_OFFSET, y, advice_colour)


def draw_advice(
    frame: np.ndarray,
    headlines: Sequence[str],
    action_name: str,
    rows: Sequence[TrainerRow],
    action_names: Sequence[str],
    hints: Sequence[str] = (),
) -> pygame.Surface:
    """Return a surface with `frame` on the left and the advice panel on the right.

    Args:
        frame: The RGB image of the state, shape (height, width, 3).
        headlines: Lines of text above the table.
        action_name: The agent's action in that state. A direction is marked by an arrow beside `frame`.
        rows: The table's rows, of which the first `MAX_ROWS` are drawn.
        action_names: The name of each action, by index.
        hints: Lines of small text at the bottom.
    """
    rows = rows[:MAX_ROWS]
    frame_height, frame_width, _ = frame.shape
    panel_height = ROW_HEIGHT * (len(headlines) + len(rows) + 2) + HINT_HEIGHT * len(hints)
    size = (frame_width + PANEL_WIDTH + 2 * MARGIN, max(frame_height, panel_height) + 2 * MARGIN)
    surface = pygame.Surface(size, depth=24)
    surface.fill(BACKGROUND_COLOUR)
    frame_bounds = surface.blit(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), (MARGIN, MARGIN))
    if action_name in DIRECTION_BY_ACTION_NAME:
        _draw_arrow(surface, frame_bounds, pygame.Vector2(DIRECTION_BY_ACTION_NAME[action_name]))
    panel = _Panel(surface, left=frame_bounds.right + 2 * MARGIN)
    for line_index, headline in enumerate(headlines):
        panel.draw_text(headline, 0, MARGIN + ROW_HEIGHT * line_index)
    panel.draw_table(rows, action_names, top=MARGIN + ROW_HEIGHT * (len(headlines) + 0.5))
    panel.draw_hints(hints)
    return surface


def _format_advice(row: TrainerRow, action_names: Sequence[str]) -> tuple[str, Colour]:
    """Return the label and the colour of `row.advice`. A suggestion is labelled from `action_names`."""
    if row.advice == NO_ADVICE:
        return "silent", MUTED_COLOUR
    if row.advice == VETO:
        return "wrong", WARNING_COLOUR
    if row.advice == row.action:
        return "approves", APPROVAL_COLOUR
    return action_names[row.advice], WARNING_COLOUR


def _draw_arrow(surface: pygame.Surface, frame_bounds: pygame.Rect, direction: pygame.Vector2) -> None:
    """Draw a triangle on `surface` that points out of `frame_bounds` along the unit vector `direction`."""
    edge_midpoint = frame_bounds.center + direction.elementwise() * pygame.Vector2(frame_bounds.size) / 2
    apex = edge_midpoint + 0.85 * MARGIN * direction
    base_midpoint = edge_midpoint - 0.3 * MARGIN * direction
    half_base = 1.4 * MARGIN * direction.rotate(90)
    pygame.draw.polygon(surface, TEXT_COLOUR, [apex, base_midpoint + half_base, base_midpoint - half_base])
