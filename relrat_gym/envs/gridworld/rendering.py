"""Rendering of the grid world, with positive rewards in blue and negative rewards in orange."""

from functools import lru_cache

import numpy as np

from relrat_gym.envs.grid import Grid
from relrat_gym.envs.utils.display import pygame

WALL_COLOR = (58, 62, 70)
FLOOR_COLOR = (250, 250, 247)
GRID_LINE_COLOR = (222, 222, 218)
TEXT_COLOR = (20, 20, 20)
POSITIVE_REWARD_COLOR = (86, 180, 233)
NEGATIVE_REWARD_COLOR = (230, 159, 0)
AGENT_COLOR = (190, 40, 120)
MAX_CELL_PIXELS = 64
MAX_FRAME_PIXELS = 640
MIN_REWARD_OPACITY = 0.3


def draw_grid(grid: Grid, agent_cell: int) -> pygame.Surface:
    """Return a frame that shows `grid` with the agent at the index `agent_cell`."""
    frame = _draw_background(grid).copy()
    cell_rect = _get_cell_rect(grid, agent_cell)
    # The agent is a ring, so that the reward label in its cell stays visible.
    radius = cell_rect.width // 2 - 1
    line_width = max(2, cell_rect.width // 9)
    pygame.draw.circle(frame, AGENT_COLOR, cell_rect.center, radius, line_width)
    return frame


def _get_cell_rect(grid: Grid, cell: int) -> pygame.Rect:
    """Return the pixel rectangle of `cell` in `grid`. The frame has a margin of half a cell."""
    margin = min(MAX_CELL_PIXELS, MAX_FRAME_PIXELS // (max(grid.walls.shape) + 1)) // 2
    cell_size = 2 * margin
    row, column = divmod(cell, grid.walls.shape[1])
    return pygame.Rect(column * cell_size + margin, row * cell_size + margin, cell_size, cell_size)


@lru_cache(maxsize=4)
def _draw_background(grid: Grid) -> pygame.Surface:
    """Return the walls, floor and reward labels of `grid`. The result is cached and must not be modified."""
    last_rect = _get_cell_rect(grid, grid.walls.size - 1)
    margin = last_rect.width // 2
    background = pygame.Surface((last_rect.right + margin, last_rect.bottom + margin), depth=24)
    background.fill(WALL_COLOR)
    pygame.font.init()
    font = pygame.font.Font(None, 5 * last_rect.width // 8)
    max_abs_reward = np.abs(grid.rewards).max()
    for cell in np.flatnonzero(~grid.walls).tolist():
        cell_rect = _get_cell_rect(grid, cell)
        reward = grid.rewards.flat[cell]
        background.fill(_compute_cell_color(reward, max_abs_reward), cell_rect)
        pygame.draw.rect(background, GRID_LINE_COLOR, cell_rect, width=1)
        if reward:
            label = font.render(f"{reward:.3g}", True, TEXT_COLOR)
            background.blit(label, label.get_rect(center=cell_rect.center))
    return background


def _compute_cell_color(reward: float, max_abs_reward: float) -> pygame.Color:
    """Return the floor color, tinted by the sign of `reward` and its size relative to `max_abs_reward`."""
    color = pygame.Color(FLOOR_COLOR)
    if not reward:
        return color
    opacity = MIN_REWARD_OPACITY + (1 - MIN_REWARD_OPACITY) * abs(reward) / max_abs_reward
    return color.lerp(POSITIVE_REWARD_COLOR if reward > 0 else NEGATIVE_REWARD_COLOR, opacity)
