"""Per-client rate limiting."""

import time
from http import HTTPStatus

from relrat_gym.collect.server.responses import RequestError

MAX_TRACKED_KEYS = 100_000


class RateLimiter:
    """A leaky bucket for each key.

    Args:
        rate: The sustained limit, in requests per second.
        burst: The number of requests that are allowed at once.
        description: What is limited, as a plural noun phrase for the error message.
    """

    def __init__(self, rate: float, burst: int, description: str) -> None:
        self.rate = rate
        self.burst = burst
        self.description = description
        self._empty_at: dict[str, float] = {}  # when each bucket will have drained; least recent key first

    def check_limit(self, key: str) -> None:
        """Count one request from `key`. Raise `RequestError` with status 429 if it is over the limit."""
        now = time.monotonic()
        backlog_seconds = max(self._empty_at.pop(key, now) - now, 0)
        if backlog_seconds > self.burst / self.rate:
            self._empty_at[key] = now + backlog_seconds
            raise RequestError(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"Too many {self.description}: the limit is {self.rate:g} a second. Please wait a little.",
            )
        self._empty_at[key] = now + backlog_seconds + 1 / self.rate
        if len(self._empty_at) > MAX_TRACKED_KEYS:
            del self._empty_at[next(iter(self._empty_at))]
