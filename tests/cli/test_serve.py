"""`relrat serve`, as a process on loopback."""

import sqlite3
from contextlib import closing

from tests.collect.helpers import answer_correctly
from tests.support.clients import ParticipantClient, run_server


def test_killed_study_resumes_with_its_participants_and_settings(tmp_path, relrat_in_process):
    (tmp_path / "items.txt").write_text("1\n2\n3\n4\n")
    (tmp_path / "consent.txt").write_text("Ça va?", encoding="utf-16")
    with run_server("items.txt", "--consent", "consent.txt", cwd=tmp_path) as (process, url, first_secret):
        participant = ParticipantClient(url)
        answer_correctly(participant)
        process.kill()

    with closing(participant.http), run_server("items.txt", cwd=tmp_path) as (_, url, second_secret):
        assert participant.http.get(url + "api/state").json() == participant.state
        assert second_secret == first_secret
        assert "Ça va?" in participant.http.get(url).text
    assert "1 answers about 2 items" in relrat_in_process("fit", "results/study.db")

    error = relrat_in_process("serve", "items.txt", "--ask", "ranking", "--port", 0, fails=True)
    assert "ask=pair, not ranking" in error


def test_database_of_another_program_is_rejected(tmp_path, relrat_in_process):
    (tmp_path / "items.txt").write_text("1\n2\n")
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE unrelated (x)")
    error = relrat_in_process("serve", "items.txt", "--db", "other.db", "--port", 0, fails=True)
    assert "not a study" in error
