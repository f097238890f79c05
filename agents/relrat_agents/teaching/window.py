"""The window of `relrat teach`: keyboard input, timing and rendering."""

import time
from typing import Any

from relrat_agents.teaching.session import TeachingSession
from relrat_gym.envs.utils.display import Window, pygame
from relrat_gym.envs.utils.names import get_action_names
from relrat_gym.preferences.inference.online.response_biases import describe_biases
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO
from relrat_gym.reports.advice_view import TrainerRow, draw_advice

FPS = 40
# Speeds are in steps per second.
MIN_SPEED = 0.1
MAX_SPEED = FPS
SPEED_FACTOR = 1.5  # of one key press
REACTION_SECONDS = 0.2  # an answer sooner than this after an automatic step is about that step

ARROW_KEYS = {"up": pygame.K_UP, "right": pygame.K_RIGHT, "down": pygame.K_DOWN, "left": pygame.K_LEFT}
DIGIT_KEYS = "1234567890"  # by action
APPROVE_KEYS = (pygame.K_SPACE, pygame.K_RETURN, pygame.K_KP_ENTER)
VETO_KEYS = (pygame.K_x, pygame.K_BACKSPACE)
SPEED_UP_KEYS = (pygame.K_PLUS, pygame.K_EQUALS, pygame.K_KP_PLUS)
SLOW_DOWN_KEYS = (pygame.K_MINUS, pygame.K_KP_MINUS)


class TeachingWindow:
    """Displays a session, and converts key presses to advice.

    It starts paused. While it is paused, the agent takes a step only after an answer or the N key.

    Args:
        session: The session to control.
        speed: The automatic steps per second while the window is not paused.

    Raises:
        ValueError: If the environment has more actions than there are digit keys.
    """

    def __init__(self, session: TeachingSession, speed: float) -> None:
        self.session = session
        self.speed = speed
        self.is_paused = True
        self.action_names = get_action_names(session.env)
        if len(self.action_names) > len(DIGIT_KEYS):
            raise ValueError(
                f"teaching has keys for {len(DIGIT_KEYS)} actions, "
                f"and this environment has {len(self.action_names)}"
            )
        self._advice_by_key: dict[int, int | None] = dict.fromkeys(APPROVE_KEYS)
        self._advice_by_key |= dict.fromkeys(VETO_KEYS, VETO)
        for action, name in enumerate(self.action_names):
            self._advice_by_key[ord(DIGIT_KEYS[action])] = action
            if name in ARROW_KEYS:
                self._advice_by_key[ARROW_KEYS[name]] = action
        self._active_trainer_index = 0
        self._last_step_time = 0.0
        self._was_last_step_automatic = False

    @property
    def active_trainer(self) -> str:
        """The name of the person to whom key presses are attributed."""
        return self.session.human_trainers[self._active_trainer_index]

    def run(self) -> None:
        """Open the window, and run its event loop until it is closed or Escape is pressed."""
        frame = self.render_frame()
        window = Window("relrat teach", frame.get_size())
        while True:
            events = window.show_frame(frame, FPS)
            keys = [event.key for event in events if event.type == pygame.KEYDOWN]
            for key in keys:
                self.handle_key(key, time.monotonic())
            if pygame.K_ESCAPE in keys or any(event.type == pygame.QUIT for event in events):
                return
            if self.step_if_due(time.monotonic()) or keys:
                frame = self.render_frame()

    def handle_key(self, key: int, now: float) -> None:
        """Apply the pygame key code `key`, pressed at the monotonic time `now`, in seconds."""
        if key in self._advice_by_key:
            is_late = self._is_answer_late(now)
            self.session.submit_advice(self.active_trainer, self._advice_by_key[key], is_late)
            if not is_late:
                self._take_step(now, is_automatic=False)
        elif key == pygame.K_n:
            self._take_step(now, is_automatic=False)
        elif key == pygame.K_p:
            self.is_paused = not self.is_paused
            self._last_step_time = now
            self._was_last_step_automatic = False
        elif key == pygame.K_TAB:
            self._active_trainer_index = (self._active_trainer_index + 1) % len(self.session.human_trainers)
        elif key in SPEED_UP_KEYS:
            self.speed = min(self.speed * SPEED_FACTOR, MAX_SPEED)
        elif key in SLOW_DOWN_KEYS:
            self.speed = max(self.speed / SPEED_FACTOR, MIN_SPEED)

    def step_if_due(self, now: float) -> bool:
        """Take an automatic step if one is due at the monotonic time `now`, and return whether it was."""
        is_due = not self.is_paused and now - self._last_step_time >= 1 / self.speed
        if is_due:
            self._take_step(now, is_automatic=True)
        return is_due

    def render_frame(self) -> pygame.Surface:
        """Return the window's contents: the environment, the status, the trainers and the key bindings."""
        env_frame: Any = self.session.env.render()
        return draw_advice(
            env_frame,
            self._format_status_lines(),
            self.action_names[self.session.action],
            self._build_trainer_rows(),
            self.action_names,
            self._format_key_hints(),
        )

    def _is_answer_late(self, now: float) -> bool:
        """Return whether a key at time `now` is too soon after an automatic step to be about the next one."""
        half_step_seconds = 0.5 / self.speed
        elapsed_seconds = now - self._last_step_time
        return self._was_last_step_automatic and elapsed_seconds < min(REACTION_SECONDS, half_step_seconds)

    def _take_step(self, now: float, is_automatic: bool) -> None:
        """Step the session at time `now`, and record whether that `is_automatic` or followed a key."""
        self.session.step()
        self._last_step_time = now
        self._was_last_step_automatic = is_automatic

    def _build_trainer_rows(self) -> list[TrainerRow]:
        """Return a row for each trainer of this session, followed by those who are only in the log."""
        session = self.session
        agent = session.agent
        rationalities = agent.rationalities
        response_biases = agent.habits
        rows = []
        for name in dict.fromkeys(
            [*session.human_trainers, *session.simulated_trainers, *agent.trainer_names]
        ):
            index = agent.trainer_names.index(name)
            latest_answer = session.latest_answers.get(name)
            rows.append(
                TrainerRow(
                    name,
                    rationalities[index],
                    session.answer_counts[name],
                    latest_answer.action if latest_answer else 0,
                    latest_answer.advice if latest_answer else NO_ADVICE,
                    name == self.active_trainer,
                    describe_biases(response_biases[index], self.action_names),
                )
            )
        return rows

    def _format_status_lines(self) -> list[str]:
        """Return the lines that give the episode, the proposed action and the speed."""
        session = self.session
        last_return = f"   (last: {session.agent.returns[-1]:g})" if session.agent.returns else ""
        return [
            f"Episode {session.episode + 1}, return {session.episode_return:g}{last_return}",
            f"Agent's next move: {self.action_names[session.action]}",
            "Paused: it waits for you" if self.is_paused else f"Running at {self._format_speed()}",
        ]

    def _format_key_hints(self) -> list[str]:
        """Return the lines that list the key bindings."""
        has_arrow_actions = any(name in ARROW_KEYS for name in self.action_names)
        suggestion_hints = ["arrow keys"] if has_arrow_actions else []
        for action, name in enumerate(self.action_names):
            if name not in ARROW_KEYS:
                suggestion_hints.append(f"{DIGIT_KEYS[action]} {name}")
        return [
            "Suggest: " + ", ".join(suggestion_hints),
            "Space approve     X wrong     N no answer     Tab next person",
            f"P {'run' if self.is_paused else 'pause'}     + − speed ({self._format_speed()})     Esc quit",
        ]

    def _format_speed(self) -> str:
        """Return `speed` with its unit."""
        return f"{self.speed:.2g} steps/s"
