"""The participants' routes, over HTTP on loopback."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from PIL import Image

from relrat_gym import audit, fit
from relrat_gym.collect.tasks.items import ItemTask
from tests.collect.helpers import answer_correctly, format_number_list, get_option_texts
from tests.support.clients import make_client

COMPLETION_URL = "https://example.org/done"


@pytest.mark.parametrize("question_kind", ["pair", "ranking", "best", "best-worst"])
def test_answers_of_each_question_kind_are_fitted(start_text_study, question_kind, tmp_path):
    harness = start_text_study(question_kind=question_kind, questions=15, completion_url=COMPLETION_URL)
    for participant in [harness.add_participant() for _ in range(3)]:
        option_sets = set()
        while participant.question:
            assert "example.org" not in json.dumps(participant.state)
            option_sets.add(frozenset(get_option_texts(participant)))
            answer_correctly(participant)
        assert len(option_sets) == 15
        assert participant.state["completion"] == COMPLETION_URL

    result = fit(tmp_path / "study.db")
    assert list(result.utilities)[:3] == ["6", "5", "4"]
    assert result.diagnostics.answer_count == 45
    assert fit(harness.download_table("answers")).utilities == pytest.approx(result.utilities)


def test_retried_answer_counts_once_and_undone_answer_is_excluded(start_text_study):
    harness = start_text_study()
    participant = harness.add_participant()
    first_texts = get_option_texts(participant)
    body = {"question": participant.question["id"], "answer": 0, "seconds": 2.5}
    with ThreadPoolExecutor(4) as executor:
        states = list(executor.map(lambda _: participant.http.post("api/answer", json=body).json(), range(4)))
    assert states == [states[0]] * 4
    assert states[0]["answered"] == 1
    assert participant.http.post("api/answer", json=body | {"answer": 1}).status_code == 409

    for _ in range(2):
        participant.state = participant.http.post("api/undo", json=body).json()
    participant.http.post("api/answer", json=body)  # a delayed retry
    assert get_option_texts(participant) == first_texts
    assert participant.state["answered"] == 0

    participant.answer(1)
    participant.answer(None)
    answers = harness.download_table("answers")
    assert answers["item_a", "item_b", "outcome", "seconds"].rows() == [(*first_texts, "item_b", "1.5")]
    assert harness.download_table("history")["state"].to_list() == ["undone", "answered", "skipped", "open"]


def test_only_the_assigned_participant_can_answer_a_question(start_text_study):
    harness = start_text_study()
    owner = harness.add_participant(PROLIFIC_PID="ann")
    duplicate = harness.add_participant(PROLIFIC_PID="ann")
    body = {"question": owner.question["id"], "answer": 0}
    with make_client(harness.study.url) as unregistered_client:
        assert unregistered_client.post("api/answer", json=body).status_code == 401
    assert duplicate.http.post("api/answer", json=body).status_code == 404
    assert duplicate.http.post("api/undo", json=body).status_code == 404
    assert owner.http.get("api/state?PROLIFIC_PID=bob").status_code == 401
    assert owner.http.get("api/state?PROLIFIC_PID=ann").json() == owner.state
    participants = harness.download_table("participants")
    assert participants["rater", "answers"].rows() == [("ann", "0"), ("ann (person 2)", "0")]


def test_invalid_answer_fields_are_rejected(start_text_study):
    participant = start_text_study().add_participant()
    valid_body = {"question": participant.question["id"], "answer": 0}

    def post_answer(**fields):
        return participant.http.post("api/answer", json=valid_body | fields).status_code

    for answer in [2, -1, True, 0.0, "0", [0], {}, "worst"]:
        assert post_answer(answer=answer) == 400, answer
    for seconds in [-1, 1e9, True, "1"]:
        assert post_answer(seconds=seconds) == 400, seconds
    for question_id in [None, True, 1.0, "1", 2**63]:
        assert post_answer(question=question_id) == 404, question_id
    assert post_answer(seconds=3) == 200


def test_malformed_request_bodies_are_rejected(start_text_study):
    client = start_text_study().add_participant().http
    assert "4,096 bytes" in client.post("api/answer", json={"answer": "x" * 5000}).json()["error"]
    for content in ("[", "[]", "{}"):
        response = client.post("api/answer", content=content, headers={"content-type": "application/json"})
        assert response.status_code == 400, content
    assert client.post("api/join", data={"a": 1}).status_code == 415
    response = client.post("api/join", json={"PROLIFIC_PID": "{{%PROLIFIC_PID%}}"})
    assert response.status_code == 400
    assert "PROLIFIC_PID is not an id" in response.json()["error"]


def test_requests_beyond_the_burst_are_rate_limited(start_text_study, monkeypatch):
    # With a constant clock the bucket never drains, however slowly the requests arrive.
    monkeypatch.setattr("relrat_gym.collect.server.rate_limit.time", SimpleNamespace(monotonic=lambda: 0.0))
    client = start_text_study().add_participant().http
    responses = (client.get("api/state") for _ in range(310))
    first_rejection = next(response for response in responses if response.status_code != 200)
    assert first_rejection.status_code == 429
    assert "100 a second" in first_rejection.json()["error"]


def test_media_are_anonymous_and_restricted_to_their_question(start_study, tmp_path):
    scene_directory = tmp_path / "media/secret-scene"
    scene_directory.mkdir(parents=True)
    for colour, directory in (("red", scene_directory), ("blue", scene_directory), ("green", tmp_path)):
        Image.new("RGB", (4, 4), colour).save(directory / f"secret-{colour}.png")
    (scene_directory / "link.png").symlink_to(tmp_path / "secret-green.png")
    harness = start_study(ItemTask(tmp_path / "media"))
    owner = harness.add_participant()
    other_participant = harness.add_participant()

    urls = [option["image"] for option in owner.question["options"]]
    responses = [owner.http.get(url) for url in urls]
    pixels = {Image.open(io.BytesIO(response.content)).getpixel((0, 0)) for response in responses}
    assert pixels == {(255, 0, 0), (0, 0, 255)}
    assert "secret" not in json.dumps(owner.state) + str(responses[0].headers)
    assert "etag" not in responses[0].headers
    assert other_participant.http.get(urls[0]).status_code == 404
    assert owner.http.get(urls[0].replace("/0?", "/2?")).status_code == 404
    assert owner.http.get("static/%2e%2e/schema.sql").status_code == 404
    owner.answer(0)
    assert owner.state["status"] == "done"


def test_media_types_do_not_depend_on_the_system(start_study, tmp_path, monkeypatch):
    for module in ("starlette.responses", "mimetypes"):
        monkeypatch.setattr(f"{module}.guess_type", lambda *_, **__: (None, None))
    expected_types = {"flac": "audio/flac", "ogg": "audio/ogg", "M4A": "audio/mp4", "webp": "image/webp"}
    skipped_files = ["a.pdf", ".b.png", "scene/only.png"]
    directory = tmp_path / "media"
    (directory / "scene").mkdir(parents=True)
    for suffix in expected_types:
        (directory / f"a.{suffix}").write_text(suffix)
    for name in skipped_files:
        (directory / name).write_text(name)
    (directory / "link").symlink_to(directory / "scene")
    harness = start_study(ItemTask(directory, "ranking"))
    participant = harness.add_participant()

    actual_types = {}
    for option in participant.question["options"]:
        ((element, url),) = option.items()
        response = participant.http.get(url)
        actual_types[response.text] = response.headers["content-type"]
        assert actual_types[response.text].startswith(element)
    assert actual_types == expected_types
    assert participant.http.get("static/online.js").headers["content-type"].startswith("text/javascript")
    admin_page = harness.organiser.http.get("organiser").text
    assert all(name in admin_page for name in [*skipped_files, "&#39;link&#39;"])


def test_responses_are_compared_within_their_prompt_without_model_names(start_text_study, tmp_path):
    rows = ["prompt,model,response"]
    for number in range(4):
        rows += [f"{number} + 1?,hidden-low,{number}", f"{number} + 1?,hidden-right,{number + 1}"]
    harness = start_text_study("\n".join(rows))
    for participant in [harness.add_participant() for _ in range(2)]:
        while participant.question:
            assert "hidden" not in json.dumps(participant.state)
            assert participant.question["prompt"] == f"{min(get_option_texts(participant))} + 1?"
            answer_correctly(participant)
    assert list(fit(tmp_path / "study.db").utilities) == ["hidden-right", "hidden-low"]
    assert min(audit(tmp_path / "study.db").preferences().rows()) == ("0 + 1?", "1", "0")


def test_answer_is_not_acknowledged_while_the_disk_is_full(start_text_study):
    harness = start_text_study(format_number_list(range(99)), questions=200)
    participant = harness.add_participant()

    def set_max_page_count(page_count):
        pragma = f"PRAGMA max_page_count = {page_count}"
        harness.study.store.run_job(lambda database: database.execute(pragma).fetchone())

    set_max_page_count(1)
    acknowledged_count = 0
    with pytest.raises(httpx.HTTPStatusError, match="503"):
        while participant.question:
            answer_correctly(participant)
            acknowledged_count += 1
    assert len(harness.download_table("answers")) == acknowledged_count

    set_max_page_count(1_000_000)
    answer_correctly(participant)
    assert len(harness.download_table("answers")) == acknowledged_count + 1
