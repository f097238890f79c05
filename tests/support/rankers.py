"""Ranking methods to compare. Each maps votes (rater, item_a, item_b, outcome) to utilities by item name."""

import warnings

import numpy as np
import polars as pl

from relrat_gym import fit
from tests.support.scores import encode_outcomes


def fit_default(votes):
    """Return the utilities of `fit` on `votes` with its default settings."""
    return fit(votes).utilities


def fit_plain(votes):
    """Return the utilities of the homogeneous Bradley–Terry model (equal β) fitted to `votes`."""
    return fit(votes, "fixed").utilities


def fit_noisy_bradley_terry(votes):
    """Return the logits of the scores of crowd-kit's `NoisyBradleyTerry` on the untied rows of `votes`."""
    from crowdkit.aggregation import NoisyBradleyTerry

    votes = votes.filter(pl.col("outcome") != "tie").cast(pl.String)
    winner = pl.when(outcome="a").then("item_a").otherwise("item_b")
    table = votes.select(worker="rater", left="item_a", right="item_b", label=winner)
    with warnings.catch_warnings(action="ignore"):
        scores = NoisyBradleyTerry().fit_predict(table.to_pandas())
    scores = scores.clip(1e-12, 1 - 1e-12)
    return np.log(scores / (1 - scores)).to_dict()


def _convert_to_tasks(votes):
    """Return the disjoint pairs in `votes` as labelling tasks, each named by its first item in sort order."""
    task = pl.min_horizontal("item_a", "item_b")
    outcomes = encode_outcomes(votes)
    label = pl.when(pl.col("item_a") == task).then(outcomes).otherwise(1 - outcomes)
    return votes.select(worker="rater", task=task, label=label)


def fit_majority_vote(votes):
    """Return the mean score minus 0.5 of the first item of each disjoint pair in `votes`."""
    return dict(_convert_to_tasks(votes).group_by("task").agg(pl.mean("label") - 0.5).rows())


def fit_dawid_skene(votes):
    """Return crowd-kit's Dawid–Skene P(win) − P(loss) for the first item of each disjoint pair in `votes`."""
    from crowdkit.aggregation import DawidSkene

    with warnings.catch_warnings(action="ignore"):
        probabilities = DawidSkene().fit_predict_proba(_convert_to_tasks(votes).to_pandas())
    return (probabilities[1.0] - probabilities[0.0]).to_dict()
