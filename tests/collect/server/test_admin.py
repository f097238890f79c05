"""The organiser's routes, over HTTP on loopback."""

import stat

import numpy as np
import pytest

from tests.collect.helpers import answer_correctly, format_number_list, get_option_texts


def test_organiser_routes_require_the_secret(start_text_study, tmp_path):
    harness = start_text_study()
    study = harness.study
    client = harness.add_participant().http
    for suffix in ("", "?secret=é", "/status", "/report", "/history.csv"):
        assert client.get(f"organiser{suffix}").status_code == 403
    assert client.post("organiser", data={"action": "pause"}).status_code == 403
    assert study.settings["secret"] not in client.get("").text
    assert stat.S_IMODE((tmp_path / "study.db").stat().st_mode) == 0o600
    assert "127.0.0.1" in study.url

    assert client.get(study.organiser_url, follow_redirects=True).url.query == b""
    # The client has the organiser's cookie, but the form lacks the CSRF token.
    assert client.post("organiser", data={"action": "pause"}).status_code == 403


def test_invalid_forms_are_rejected(start_text_study):
    organiser = start_text_study().organiser
    for form, message in [
        ({}, "no action None"),
        ({"action": "delete"}, "no action &#39;delete&#39;"),
        ({"action": "exclude", "person": 7}, "no person &#39;7&#39;"),
    ]:
        response = organiser.http.post("organiser", data=form)
        assert response.status_code == 400
        assert message in response.text


def test_organiser_sees_verdicts_and_can_exclude_pause_and_add_items(start_text_study):
    harness = start_text_study(format_number_list(range(12)), questions=30)
    organiser = harness.organiser
    contrarian, *accurate_participants = [harness.add_participant() for _ in range(6)]
    for participant in accurate_participants * 30:
        answer_correctly(participant)
    for _ in range(29):
        contrarian.answer(int(np.argmin([int(text) for text in get_option_texts(contrarian)])))

    status = organiser.wait_for_refit()
    assert status["people"][0]["rater"] == "person 1"
    assert status["people"][0]["verdict"] == "contrary"
    assert "in the right order" in status["conclusion"][-1]
    assert "person 1" in organiser.http.get("organiser/report").text

    organiser.post_action("exclude", person=1)
    assert len(harness.download_table("answers")) == 150
    assert harness.download_table("participants")["answers"][0] == "29"

    organiser.post_action("pause")
    assert contrarian.http.get("api/state").json()["status"] == "paused"
    organiser.post_action("resume")

    assert "another text" in organiser.post_action("add", items="name,text\n3,three").text
    organiser.post_action("add", items="text\n99\n98")
    organiser.wait_for_refit()
    new_participant = harness.add_participant()
    shown_texts = set()
    for _ in range(10):
        shown_texts.update(get_option_texts(new_participant))
        new_participant.answer(None)
    assert {"98", "99"} <= shown_texts


def test_reload_and_restart_reject_a_different_list(start_text_study, tmp_path):
    harness = start_text_study("Tea\nMilk\nOther")
    (tmp_path / "items.csv").write_text("Cat\nDog\nOther")
    assert "other items" in harness.organiser.post_action("add").text
    harness.study.close()
    with pytest.raises(ValueError, match=r"keeps 1, drops 2 and adds 2.*name another file with --db"):
        start_text_study("Cat\nDog\nOther")
