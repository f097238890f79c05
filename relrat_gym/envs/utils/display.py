"""Output of pygame surfaces to a window or an array. Other modules import pygame from here."""

import os

import numpy as np
import pygame

__all__ = ["Window", "has_display", "pygame", "surface_to_array"]


def surface_to_array(surface: pygame.Surface) -> np.ndarray:
    """Return the RGB pixels of `surface`, shape (height, width, 3)."""
    width, height = surface.get_size()
    pixels = bytearray(pygame.image.tobytes(surface, "RGB"))  # an array over `bytes` would be read-only
    return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


def has_display() -> bool:
    """Return whether SDL can open a window. A headless driver counts only if `SDL_VIDEODRIVER` is set."""
    try:
        pygame.display.init()
    except pygame.error:
        return False
    return pygame.display.get_driver() not in ("offscreen", "dummy") or "SDL_VIDEODRIVER" in os.environ


class Window:
    """A pygame window with a frame rate limiter.

    Args:
        title: The window's caption.
        size: Its (width, height) in pixels.
    """

    def __init__(self, title: str, size: tuple[int, int]) -> None:
        pygame.display.init()
        pygame.display.set_caption(title)
        self._screen = pygame.display.set_mode(size)
        self._clock = pygame.time.Clock()

    def show_frame(self, surface: pygame.Surface, fps: float) -> list[pygame.event.Event]:
        """Display `surface`, sleep to limit the frame rate to `fps`, and return the pending input events."""
        self._screen.blit(surface, (0, 0))
        pygame.display.flip()
        self._clock.tick(fps)
        return pygame.event.get()

    def close(self) -> None:
        """Close the window and shut down pygame's display module."""
        pygame.display.quit()
