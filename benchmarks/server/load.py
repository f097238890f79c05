"""Throughput and latency under load, and durability under kills and failed writes.

Potato is measured too if its `potato` command is on the PATH.
"""

import asyncio
import json
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import aiohttp
import numpy as np
import psutil

from benchmarks.server._study import (
    DATABASE_PATH,
    ITEMS_PATH,
    UNLIMITED_QUESTIONS,
    create_study_directory,
    parse_item_indices,
)
from benchmarks.tables import Table
from benchmarks.trials import FIRST_SEED
from relrat_gym.tables.readers.sqlite import connect_to_study
from tests.support.clients import OrganiserClient, run_server

PARTICIPANT_COUNT = 200
ITEM_COUNT = 1000


class LoadResult(NamedTuple):
    """The throughput, and each answer's latency in seconds: overall, and while a refit was running."""

    answers_per_second: float
    latencies: list[float]
    refit_latencies: list[float]


class Participant:
    """An HTTP session with its own cookies."""

    def __init__(self, index):
        self.index = index
        self.session = aiohttp.ClientSession(
            cookie_jar=aiohttp.CookieJar(unsafe=True), timeout=aiohttp.ClientTimeout(60)
        )

    async def send_request(self, method, url, **options):
        """Return the response body of `method` on `url`. Raise `ClientResponseError` on an error status."""
        async with self.session.request(method, url, raise_for_status=True, **options) as response:
            return await response.read()


class RelratParticipant(Participant):
    """A `relrat serve` client that retries an answer until it is acknowledged, as the web page does."""

    def __init__(self, index):
        super().__init__(index)
        self.acknowledged_answers = {}  # answers by question id
        self.rejected_count = 0

    async def join_study(self, url):
        """Join the study at `url`."""
        self.state = json.loads(await self.send_request("POST", f"{url}api/join", json={}))

    async def submit_answer(self, url):
        """Answer the current question, with noise that depends only on its id."""
        question = self.state["question"]
        first, second = parse_item_indices(question)
        answer = int(first - second < np.random.default_rng(question["id"]).logistic(0, 200))
        body = {"question": question["id"], "answer": answer}
        self.state = json.loads(await self.send_request("POST", f"{url}api/answer", json=body))
        self.acknowledged_answers[question["id"]] = answer

    async def answer_until(self, url, deadline):
        """Answer until `deadline` or until the connection is lost, and retry after each 503."""
        with suppress(aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
            while time.perf_counter() < deadline:
                try:
                    await self.submit_answer(url)
                except aiohttp.ClientResponseError as error:
                    if error.status != HTTPStatus.SERVICE_UNAVAILABLE:
                        raise
                    self.rejected_count += 1
                    await asyncio.sleep(0.1)


class PotatoParticipant(Participant):
    """A Potato client that sends the minimum requests per answer: save, advance, and get the next pair."""

    async def fetch_instance_id(self, url):
        """Return the id of the pair that Potato currently shows."""
        return json.loads(await self.send_request("GET", f"{url}api/current_instance"))["instance_id"]

    async def join_study(self, url):
        """Register with the server at `url`."""
        await self.send_request(
            "POST", f"{url}register", data={"email": f"person{self.index}", "pass": "a long password"}
        )
        await self.send_request("GET", f"{url}annotate")
        self.instance_id = await self.fetch_instance_id(url)

    async def submit_answer(self, url):
        """Answer the current pair, and advance to the next."""
        previous_id = self.instance_id
        body = {"instance_id": previous_id, "annotations": {"better:selection": "A"}, "span_annotations": []}
        assert (
            json.loads(await self.send_request("POST", f"{url}updateinstance", json=body))["status"]
            == "success"
        )
        await self.send_request(
            "POST", f"{url}annotate", json={"action": "next_instance", "instance_id": previous_id}
        )
        self.instance_id = await self.fetch_instance_id(url)
        assert self.instance_id != previous_id


async def generate_load(url, participant_class, duration, workers=()):
    """Return the `LoadResult` of `participant_class` clients that answer at `url` for `duration` seconds.

    `workers` are the processes that refit.
    """
    participants = [participant_class(index) for index in range(PARTICIPANT_COUNT)]
    for participant in participants:
        await participant.join_study(url)
    latencies = []
    refit_latencies = []
    is_refitting = False
    start_time = time.perf_counter()
    deadline = start_time + duration

    async def submit_answers(participant):
        async with participant.session:
            while (request_time := time.perf_counter()) < deadline:
                await participant.submit_answer(url)
                latencies.append(time.perf_counter() - request_time)
                if is_refitting:
                    refit_latencies.append(latencies[-1])

    async def poll_workers():
        nonlocal is_refitting
        while time.perf_counter() < deadline:
            is_refitting = any(worker.status() == psutil.STATUS_RUNNING for worker in workers)
            await asyncio.sleep(0.05)

    await asyncio.gather(poll_workers(), *map(submit_answers, participants))
    return LoadResult(len(latencies) / (time.perf_counter() - start_time), latencies, refit_latencies)


def measure_relrat(duration):
    """Return the `LoadResult` of `relrat serve` over `duration` seconds."""
    with (
        create_study_directory(ITEM_COUNT) as directory,
        run_server(ITEMS_PATH, "--questions", UNLIMITED_QUESTIONS, cwd=directory) as (process, url, secret),
    ):
        organiser = OrganiserClient(url, secret)
        with closing(organiser.http):
            organiser.wait_for_refit()
        return asyncio.run(
            generate_load(url, RelratParticipant, duration, psutil.Process(process.pid).children())
        )


def write_potato_config(directory):
    """Write Potato's pairs and its `config.yaml` into `directory`."""
    pairs = [
        {"id": str(index), "text": [str(index), str((7 * index + 1) % ITEM_COUNT)]}
        for index in range(ITEM_COUNT)
    ]
    Path(directory, "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    scheme = {
        "annotation_type": "pairwise",
        "name": "better",
        "description": "Which is better?",
        "items_key": "text",
    }
    config = {
        "annotation_task_name": "Pairs",
        "task_dir": ".",
        "output_annotation_dir": "out",
        "data_files": ["pairs.jsonl"],
        "item_properties": {"id_key": "id", "text_key": "text"},
        "user_config": {"allow_all_users": True},
        "annotation_schemes": [scheme],
    }
    Path(directory, "config.yaml").write_text(json.dumps(config))


def wait_for_port(port, timeout=120):
    """Poll until `port` on loopback accepts a connection. Raise `TimeoutError` after `timeout` seconds."""
    deadline = time.perf_counter() + timeout
    while time.perf_counter() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.5)
    raise TimeoutError(f"nothing listened on port {port} within {timeout} s")


def measure_potato(duration):
    """Return the `LoadResult` of `potato start` over `duration` seconds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
    command = ["potato", "start", "config.yaml", "-p", str(port), "--host", "127.0.0.1"]
    with tempfile.TemporaryDirectory() as directory:
        write_potato_config(directory)
        with subprocess.Popen(
            command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                wait_for_port(port)
                return asyncio.run(generate_load(f"http://127.0.0.1:{port}/", PotatoParticipant, duration))
            finally:
                process.kill()


async def inject_failures(directory, kill_count):
    """Serve `directory` under load: `kill_count` killed runs, one with failing writes, and a normal one.

    Return the participants.
    """
    participants = [RelratParticipant(index) for index in range(PARTICIPANT_COUNT)]
    rng = np.random.default_rng(FIRST_SEED)
    for run_index in range(kill_count + 2):
        with run_server(ITEMS_PATH, "--questions", UNLIMITED_QUESTIONS, cwd=directory) as (process, url, _):
            if run_index == 0:
                for participant in participants:
                    await participant.join_study(url)
            if run_index == kill_count:
                max_bytes = min((directory / f"{DATABASE_PATH}-wal").stat().st_size + 10**5, 10**6)
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
            lifetime = rng.uniform(0.5, 1.5)
            if run_index <= kill_count:
                asyncio.get_running_loop().call_later(lifetime, process.kill)
            deadline = time.perf_counter() + lifetime + 0.3
            await asyncio.gather(*(participant.answer_until(url, deadline) for participant in participants))
    for participant in participants:
        await participant.session.close()
    return participants


def build_durability_table(kill_count):
    """Return how many acknowledged answers the database lacks after `inject_failures` with `kill_count`."""
    with create_study_directory(ITEM_COUNT) as directory:
        participants = asyncio.run(inject_failures(directory, kill_count))
        with connect_to_study(directory / DATABASE_PATH) as database:
            stored_answers = dict(database.execute("SELECT id, 0 + answer FROM counted"))
    acknowledged_answers = dict(
        entry for participant in participants for entry in participant.acknowledged_answers.items()
    )
    lost_count = sum(
        stored_answers.get(question_id) != answer for question_id, answer in acknowledged_answers.items()
    )
    rejected_count = sum(participant.rejected_count for participant in participants)
    unacknowledged_count = len(stored_answers) - len(acknowledged_answers) + lost_count
    print(f"\nAnswers stored but never acknowledged: {unacknowledged_count:,}")
    row = [f"{count:,}" for count in (len(acknowledged_answers), lost_count, rejected_count)]
    return Table(
        "durability", ["Answers acknowledged", "Lost", "Requests refused while it could not write"], [row]
    )


def run_benchmark(quick):
    """Yield the tables on load and on durability."""
    duration = 2 if quick else 15
    headings = ["Server", "Answers a second", "95th-percentile wait"]
    result = measure_relrat(duration)
    latency_cells = [
        f"{1000 * np.quantile(latencies, 0.95):,.0f} ms" if latencies else ""
        for latencies in (result.latencies, result.refit_latencies)
    ]
    yield Table(
        "relrat",
        [*headings, "During a refit"],
        [["`relrat serve`", f"{result.answers_per_second:,.0f}", *latency_cells]],
    )
    if shutil.which("potato"):
        result = measure_potato(duration)
        row = [
            "`potato start`",
            f"{result.answers_per_second:,.0f}",
            f"{np.quantile(result.latencies, 0.95):.0f} s",
        ]
        yield Table("potato", headings, [row])
    yield build_durability_table(1 if quick else 20)
