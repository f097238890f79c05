"""HTTP clients for a study's participants and its organiser. All traffic stays on loopback."""

import re
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

SHUTDOWN_TIMEOUT = 60  # seconds

# The server speaks plain HTTP, and loading CA certificates for each client would be slow.
_EMPTY_SSL_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@contextmanager
def run_server(*arguments, **popen_options):
    """Run `relrat serve` with `arguments` on a free port. Yield its process, URL and organiser's secret."""
    command = [sys.executable, "-m", "relrat_gym.cli", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            output = process.stdout.readline() + process.stdout.readline()
            match = re.search(r"(http://\S+/)organiser\?secret=(\S+)", output)
            assert match, f"the server printed no organiser URL: {output!r}"
            yield process, *match.groups()
        finally:
            process.terminate()
            try:
                process.wait(SHUTDOWN_TIMEOUT)
            finally:
                process.kill()


def make_client(url, **options):
    """Return an `httpx.Client` for the server at `url` that ignores proxy settings."""
    return httpx.Client(base_url=url, timeout=60, trust_env=False, verify=_EMPTY_SSL_CONTEXT, **options)


class ParticipantClient:
    """Joins the study at `url` with the identifiers `ids`. `state` is the server's latest response."""

    def __init__(self, url, **ids):
        self.http = make_client(url)
        self.state = self.http.post("api/join", json=ids).raise_for_status().json()

    @property
    def question(self):
        """The current question, or None."""
        return self.state.get("question")

    def answer(self, answer):
        """Submit `answer` to the current question, and update `state`."""
        body = {"question": self.question["id"], "answer": answer, "seconds": 1.5}
        self.state = self.http.post("api/answer", json=body).raise_for_status().json()


class OrganiserClient:
    """Calls the organiser's routes of the study at `url`."""

    def __init__(self, url, secret):
        self.http = make_client(url, headers={"authorization": f"Bearer {secret}"})

    def wait_for_refit(self):
        """Poll until no refit is pending, and return the study's status."""
        for _ in range(900):
            status = self.http.get("organiser/status").raise_for_status().json()
            if not status["refitting"]:
                return status
            time.sleep(0.1)  # frequent polls would take CPU time from the low-priority refit
        raise TimeoutError("the study was still refitting after 900 polls")

    def post_action(self, action, **form):
        """Submit the organiser's form with `action` and the fields `form`, and return the response."""
        return self.http.post("organiser", data={"action": action, **form})
