"""The base class of this package's environments, and validation of their options and actions."""

import operator
from typing import TYPE_CHECKING, Any

import gymnasium as gym

if TYPE_CHECKING:
    from relrat_gym.envs.utils.display import Window


class RenderableEnv(gym.Env):
    """Implements all render modes for a subclass with `window_title`, `render_text` and `render_surface`.

    Args:
        render_mode: None, or one of `metadata["render_modes"]`.
    """

    metadata = {"render_modes": ["human", "rgb_array", "ansi"], "render_fps": 5}  # noqa: RUF012
    window_title: str

    def __init__(self, render_mode: str | None) -> None:
        render_modes = self.metadata["render_modes"]
        if render_mode not in (None, *render_modes):
            raise ValueError(f"render_mode must be one of {render_modes}, not {render_mode!r}")
        self.render_mode = render_mode
        self._window: Window | None = None

    def render_text(self) -> str:
        """Return the current state as lines of text."""
        raise NotImplementedError

    def render_surface(self) -> Any:
        """Return the current state as a `pygame.Surface`."""
        raise NotImplementedError

    def render(self) -> Any:
        """Return text in "ansi" mode or an RGB array in "rgb_array" mode; in "human" mode, show a frame."""
        if self.render_mode is None:
            return None
        if self.render_mode == "ansi":
            return self.render_text()
        from relrat_gym.envs.utils.display import Window, surface_to_array

        surface = self.render_surface()
        if self.render_mode == "rgb_array":
            return surface_to_array(surface)
        if self._window is None:
            self._window = Window(self.window_title, surface.get_size())
        self._window.show_frame(surface, self.metadata["render_fps"])
        return None

    def close(self) -> None:
        """Close the window, if one is open."""
        if self._window:
            self._window.close()
        self._window = None


def is_random_start(options: dict | None) -> bool:
    """Return whether the `options` of `reset` request a uniformly random initial state."""
    start = (options or {}).get("start", "layout")
    if start not in ("layout", "anywhere"):
        raise ValueError(f"options['start'] must be 'layout' or 'anywhere', not {start!r}")
    return start == "anywhere"


def validate_action(action: Any, action_names: tuple[str, ...]) -> int:
    """Return `action` as an `int`. Raise `ValueError` unless it is an index into `action_names`."""
    try:
        index = operator.index(action)
    except TypeError:
        pass
    else:
        if 0 <= index < len(action_names):
            return index
    raise ValueError(
        f"action must be 0 to {len(action_names) - 1} ({', '.join(action_names)}), not {action!r}"
    )
