"""Rendering of PacMan in the style of the arcade game."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from relrat_gym.envs.pacman.maze import Direction, Maze, PacManState
from relrat_gym.envs.utils.display import pygame
from relrat_gym.envs.utils.geometry import DIRECTION_OFFSETS

BACKGROUND_COLOR = (0, 0, 0)
WALL_COLOR = (33, 51, 255)
PACMAN_COLOR = (255, 225, 0)
GHOST_COLOR = (255, 30, 30)
EYE_COLOR = (255, 255, 255)
PUPIL_COLOR = WALL_COLOR
PELLET_COLOR = (255, 190, 170)
MAX_CELL_PIXELS = 64
MAX_FRAME_PIXELS = 960
# Walls and sprites are antialiased by drawing them at a higher resolution and downscaling.
WALL_SUPERSAMPLING = 2
SPRITE_CANVAS_PIXELS = 256
_CANVAS_CENTER = SPRITE_CANVAS_PIXELS // 2

DrawFunction = Callable[[pygame.Surface, int], None]  # draws a sprite on a canvas, facing in a direction


def draw_frame(maze: Maze, state: PacManState, pacman_heading: int) -> pygame.Surface:
    """Return a frame that shows `state` in `maze`, with PacMan facing in the direction `pacman_heading`."""
    cell_size = _compute_cell_size(maze)
    pellet_sprite = _render_sprite(_draw_pellet, Direction.UP, cell_size)
    pellet_cells = np.flatnonzero(maze.pellet_bits & state.pellet_mask).tolist()
    sprites = [(cell, pellet_sprite) for cell in pellet_cells]
    sprites.append((state.pacman_cell, _render_sprite(_draw_pacman, pacman_heading, cell_size)))
    sprites.append((state.ghost_cell, _render_sprite(_draw_ghost, state.ghost_heading, cell_size)))

    frame = _render_walls(maze).copy()
    margin = cell_size // 2
    for cell, sprite in sprites:
        row, column = divmod(cell, maze.walls.shape[1])
        frame.blit(sprite, (column * cell_size + margin, row * cell_size + margin))
    return frame


def _compute_cell_size(maze: Maze) -> int:
    """Return the side length of a cell of `maze` in pixels. It is even, since the margin is half a cell."""
    return min(MAX_CELL_PIXELS, MAX_FRAME_PIXELS // (max(maze.walls.shape) + 1)) // 2 * 2


@lru_cache(maxsize=4)
def _render_walls(maze: Maze) -> pygame.Surface:
    """Return the wall outlines of `maze`. The result is cached and must not be modified."""
    cell_size = WALL_SUPERSAMPLING * _compute_cell_size(maze)
    padded_walls = np.pad(maze.walls, 1, constant_values=True)
    height, width = maze.walls.shape
    canvas = pygame.Surface(((width + 1) * cell_size, (height + 1) * cell_size), depth=24)
    # An outline is a thick wall with a thinner wall in the background color on top.
    _fill_walls(canvas, padded_walls, cell_size, WALL_COLOR, radius=round(0.3 * cell_size))
    _fill_walls(canvas, padded_walls, cell_size, BACKGROUND_COLOR, radius=round(0.23 * cell_size))
    frame_size = (canvas.get_width() // WALL_SUPERSAMPLING, canvas.get_height() // WALL_SUPERSAMPLING)
    return pygame.transform.smoothscale(canvas, frame_size)


def _fill_walls(
    canvas: pygame.Surface, walls: np.ndarray, cell_size: int, color: tuple[int, int, int], radius: int
) -> None:
    """Draw a rounded rectangle on `canvas` for each block of up to 2 × 2 cells that are True in `walls`.

    It has `color`, and extends `radius` pixels beyond the cell centers, which are `cell_size` pixels apart.
    """
    for row, column in np.argwhere(walls).tolist():
        for height, width in ((1, 1), (1, 2), (2, 1), (2, 2)):
            block = walls[row : row + height, column : column + width]
            if block.shape == (height, width) and block.all():
                center_rect = pygame.Rect(
                    column * cell_size, row * cell_size, (width - 1) * cell_size, (height - 1) * cell_size
                )
                rect = center_rect.inflate(2 * radius, 2 * radius)
                pygame.draw.rect(canvas, color, rect, border_radius=radius)


@lru_cache(maxsize=64)
def _render_sprite(draw_sprite: DrawFunction, direction: int, size: int) -> pygame.Surface:
    """Return the sprite that `draw_sprite` draws facing in `direction`, scaled to `size` × `size` pixels."""
    canvas = pygame.Surface((SPRITE_CANVAS_PIXELS, SPRITE_CANVAS_PIXELS), pygame.SRCALPHA)
    draw_sprite(canvas, direction)
    return pygame.transform.smoothscale(canvas, (size, size))


def _draw_pellet(canvas: pygame.Surface, direction: int) -> None:
    """Draw a pellet on `canvas`. It is the same for every `direction`."""
    pygame.draw.circle(canvas, PELLET_COLOR, (_CANVAS_CENTER, _CANVAS_CENTER), radius=40)


def _draw_pacman(canvas: pygame.Surface, direction: int) -> None:
    """Draw PacMan on `canvas`, as a circular sector that is open toward `direction`."""
    y_offset, x_offset = DIRECTION_OFFSETS[direction]
    radius = 112
    mouth_half_angle = 0.62
    angles = math.atan2(y_offset, x_offset) + np.linspace(mouth_half_angle, math.tau - mouth_half_angle, 60)
    arc_points = [
        (_CANVAS_CENTER + radius * math.cos(angle), _CANVAS_CENTER + radius * math.sin(angle))
        for angle in angles
    ]
    mouth_vertex = (_CANVAS_CENTER - 20 * x_offset, _CANVAS_CENTER - 20 * y_offset)
    pygame.draw.polygon(canvas, PACMAN_COLOR, [mouth_vertex, *arc_points])


def _draw_ghost(canvas: pygame.Surface, direction: int) -> None:
    """Draw the ghost on `canvas`, with its pupils shifted toward `direction`."""
    y_offset, x_offset = DIRECTION_OFFSETS[direction]
    head_center = (_CANVAS_CENTER, 120)
    pygame.draw.circle(canvas, GHOST_COLOR, head_center, radius=104, draw_top_left=True, draw_top_right=True)
    top_edge = [(24, 119), (231, 119)]
    zigzag_edge = [(231 - 34.5 * index, 200 if index % 2 else 236) for index in range(7)]
    pygame.draw.polygon(canvas, GHOST_COLOR, [*top_edge, *zigzag_edge])
    for eye_x in (86, 170):
        pygame.draw.ellipse(canvas, EYE_COLOR, pygame.Rect(eye_x - 30, 72, 60, 76))
        pygame.draw.circle(canvas, PUPIL_COLOR, (eye_x + 14 * x_offset, 110 + 20 * y_offset), radius=17)
