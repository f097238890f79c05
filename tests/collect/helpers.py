"""A running study with its HTTP clients, and simulated answers about items that are numbers."""

import gymnasium as gym
import numpy as np
import polars as pl

from tests.support.clients import OrganiserClient, ParticipantClient


class StudyHarness:
    """Holds the running `study`, a client for its organiser, and the clients of its participants."""

    def __init__(self, study):
        self.study = study
        self.organiser = OrganiserClient(study.url, study.settings["secret"])
        self._clients = [self.organiser]

    def add_participant(self, **prolific_ids):
        """Return the client of a new participant, who has joined with `prolific_ids`."""
        participant = ParticipantClient(self.study.url, **prolific_ids)
        self._clients.append(participant)
        return participant

    def download_table(self, name):
        """Return the organiser's export `name`.csv as a frame of strings."""
        return pl.read_csv(self.organiser.http.get(f"organiser/{name}.csv").content, infer_schema=False)

    def close(self):
        """Close all clients."""
        for client in self._clients:
            client.http.close()


def format_number_list(numbers):
    """Return the content of an items file whose texts are `numbers`."""
    return "\n".join(["text", *map(str, numbers)])


def get_option_texts(participant):
    """Return the text of each option of the current question of `participant`."""
    return [option["text"] for option in participant.question["options"]]


def answer_correctly(participant):
    """Answer the current question of `participant`, with higher numbers as the better items."""
    order = np.argsort([-int(text) for text in get_option_texts(participant)]).tolist()
    answer_by_kind = {
        "pair": order[0],
        "best": order[0],
        "best-worst": [order[0], order[-1]],
        "ranking": order,
    }
    participant.answer(answer_by_kind[participant.question["kind"]])


def make_pacman():
    """Return a PacMan environment that renders frames."""
    return gym.make("relrat_gym:PacMan5x5-v0", render_mode="rgb_array")
