"""`RaterLoss` on a small text model, with synthetic replies and simulated raters. It downloads `MODEL`."""

import time
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch.nn.functional import softplus
from transformers import AutoModel, AutoTokenizer

from benchmarks.tables import Table, format_estimate, format_significant
from benchmarks.timing import Stopwatch
from benchmarks.trials import FIRST_SEED, RESULTS_DIRECTORY, stack_results
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_agents.rewards import RaterLoss
from relrat_gym.reports.style import create_plot
from tests.support.crowds import RATIONALITIES_BY_TASK

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EMBEDDING_SIZE = 384
RATIONALITIES = np.array(RATIONALITIES_BY_TASK["text_reward"])
PAIR_COUNT = 2000
BATCH_SIZE = 16
# A help-desk reply has one phrase from each dict, and its utility is the sum of their values.
PHRASES = [
    {"Thanks for writing.": 0.5, "Sorry about that.": 0.6, "Hello.": 0, "Not you again.": -1, "Ugh.": -0.7},
    {f"About your {topic}:": 0 for topic in ("order", "bill", "phone", "ticket", "parcel", "laptop", "room")},
    {
        "we fixed it today.": 1.5,
        "a refund is on its way.": 1.2,
        "we are looking into it.": 0.3,
        "please try again later.": -0.2,
        "nobody here knows.": -0.8,
        "that is your own fault.": -1.5,
    },
    {"Call any time.": 0.4, "Have a good day.": 0.3, "Bye.": 0, "Stop asking.": -0.9, "Whatever.": -0.5},
]
REPLIES = [" ".join(phrases) for phrases in product(*PHRASES)]
UTILITIES = np.array([sum(values) for values in product(*(options.values() for options in PHRASES))])


class TrainingResult(NamedTuple):
    """The percentage of unseen pairs ordered correctly after each epoch, and the CPU seconds per step."""

    accuracies: list[float]
    step_seconds: float


class Encoder:
    """Maps a list of texts to the mean-pooled embeddings of `MODEL`."""

    def __init__(self):
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModel.from_pretrained(MODEL)

    def __call__(self, texts):
        tokens = self.tokenizer(texts, padding=True, return_tensors="pt")
        mask = tokens["attention_mask"][..., None]
        return (self.model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)


class ScaledLogisticLoss(torch.nn.Module):
    """The baseline loss, with a β for each rater that is either fixed or `trainable`."""

    def __init__(self, rationalities, trainable=False):
        super().__init__()
        self.rationalities = torch.nn.Parameter(torch.tensor(rationalities, dtype=torch.float32), trainable)

    def forward(self, chosen, rejected, raters):
        return softplus(self.rationalities[raters] * (rejected - chosen).reshape(-1)).mean()


LOSS_FACTORIES = {
    "Equal β": lambda raters: ScaledLogisticLoss(np.ones(len(RATIONALITIES))),
    "β as a trained parameter": lambda raters: ScaledLogisticLoss(
        np.ones(len(RATIONALITIES)), trainable=True
    ),
    "`RaterLoss`": RaterLoss,
    "True β": lambda raters: ScaledLogisticLoss(RATIONALITIES / RATIONALITIES.mean()),
}


def sample_labels(rng, reply_indices):
    """Label `PAIR_COUNT` distinct pairs of `reply_indices`. Return the rows chosen, rejected and rater."""
    pairs = np.transpose(np.triu_indices(len(reply_indices), 1))
    first, second = reply_indices[rng.choice(pairs, PAIR_COUNT, replace=False)].T
    raters = rng.integers(len(RATIONALITIES), size=PAIR_COUNT)
    first_wins = rng.random(PAIR_COUNT) < expit(
        RATIONALITIES[raters] * (UTILITIES[first] - UTILITIES[second])
    )
    return torch.tensor(
        np.array([np.where(first_wins, first, second), np.where(first_wins, second, first), raters])
    )


def train_head(seed, embeddings, make_loss, epoch_count):
    """Return the `TrainingResult` of `epoch_count` epochs on `embeddings`, with `make_loss(raters)`."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    test_indices, train_indices = np.split(rng.permutation(len(REPLIES)), [200])
    chosen, rejected, raters = sample_labels(rng, train_indices)
    head = torch.nn.Sequential(torch.nn.Linear(EMBEDDING_SIZE, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1))
    loss = make_loss(raters)
    accuracies = []
    with Stopwatch(time.process_time) as stopwatch:
        optimizer = torch.optim.Adam(
            [{"params": head.parameters()}, {"params": loss.parameters(), "lr": 0.01}]
        )
        true_signs = np.sign(np.round(UTILITIES[test_indices, None] - UTILITIES[test_indices], 6))
        for _ in range(epoch_count):
            for batch in torch.randperm(PAIR_COUNT).split(BATCH_SIZE):
                optimizer.zero_grad()
                loss(
                    head(embeddings[chosen[batch]]), head(embeddings[rejected[batch]]), raters[batch]
                ).backward()
                optimizer.step()
            scores = head(embeddings[test_indices]).detach().numpy()
            accuracies.append(100 * (np.sign(scores - scores.T) == true_signs)[true_signs != 0].mean())
    return TrainingResult(accuracies, stopwatch.seconds / (epoch_count * PAIR_COUNT / BATCH_SIZE))


def time_loss(make_loss):
    """Return the CPU seconds of a forward and backward pass of `make_loss(raters)` in the first epoch.

    That is the epoch in which `RaterLoss` fits β.
    """
    chosen, rejected, raters = sample_labels(np.random.default_rng(0), np.arange(len(REPLIES)))
    scores = torch.tensor(UTILITIES, dtype=torch.float32)
    loss = make_loss(raters)
    batches = [
        (scores[chosen[batch]].requires_grad_(), scores[rejected[batch]].requires_grad_(), raters[batch])
        for batch in torch.arange(PAIR_COUNT).split(BATCH_SIZE)
    ]
    with Stopwatch(time.process_time) as stopwatch:
        for batch in batches:
            loss(*batch).backward()
    return stopwatch.seconds / len(batches)


def time_fine_tuning(encoder, step_count):
    """Return the median CPU seconds of `step_count` steps that train the whole `encoder`."""
    head = torch.nn.Linear(EMBEDDING_SIZE, 1)
    optimizer = torch.optim.AdamW([*encoder.model.train().parameters(), *head.parameters()], 2e-5)
    durations = []
    for step in range(step_count):
        with Stopwatch(time.process_time) as stopwatch:
            optimizer.zero_grad()
            chosen, rejected = head(encoder(REPLIES[step::25][: 2 * BATCH_SIZE])).split(BATCH_SIZE)
            softplus(rejected - chosen).mean().backward()
            optimizer.step()
        durations.append(stopwatch.seconds)
    return np.median(durations)


def plot_accuracies(results):
    """Plot the accuracy by epoch, for each stacked `TrainingResult` in the dict `results`."""
    with create_plot(RESULTS_DIRECTORY / "text_reward.png") as axes:
        for name, result in results.items():
            errors = [compute_standard_error(values) for values in result.accuracies.T]
            axes.errorbar(
                1 + np.arange(len(errors)), result.accuracies.mean(axis=0), errors, label=name.strip("`")
            )
        axes.set(
            xlabel="Epoch", ylabel="Unseen pairs in the right order, % (± s.e.)", title="Simulated raters"
        )
        axes.legend()


def run_benchmark(quick):
    """Yield each loss's accuracy, and the time that `RaterLoss` adds to a step."""
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if quick else 10))
    epoch_count = 2 if quick else 8
    repeats = 1 if quick else 7
    torch.set_num_threads(1)
    encoder = Encoder()
    with torch.no_grad():
        embeddings = encoder(REPLIES)
    embeddings = (embeddings - embeddings.mean(0)) / embeddings.std(0)
    results = {
        name: stack_results([train_head(seed, embeddings, make_loss, epoch_count) for seed in seeds])
        for name, make_loss in LOSS_FACTORIES.items()
    }
    rows = [
        [name, *(format_estimate(result.accuracies[:, epoch], 1, "%") for epoch in (0, -1))]
        for name, result in results.items()
    ]
    yield Table("accuracy", ["Loss", "Epoch 1", f"Epoch {epoch_count}"], rows)
    plot_accuracies(results)

    overhead = np.median(
        [time_loss(RaterLoss) - time_loss(LOSS_FACTORIES["Equal β"]) for _ in range(repeats)]
    )
    rows = [
        ["Added by `RaterLoss`", f"{1000 * overhead:.1f}"],
        ["Training the head alone", format_significant(1000 * results["Equal β"].step_seconds.mean())],
        ["Fine-tuning the whole model", format_significant(1000 * time_fine_tuning(encoder, repeats))],
    ]
    yield Table("time", [f"A step of {BATCH_SIZE} pairs", "Milliseconds"], rows)
