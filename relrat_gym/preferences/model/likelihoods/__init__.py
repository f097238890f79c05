"""The likelihood of an answer given its logits, with one class for each type of answer."""

from relrat_gym.preferences.model.likelihoods.base import (
    AttenuatedLikelihood,
    Derivatives,
    Likelihood,
    repeat_answers,
    sum_option_variances,
)
from relrat_gym.preferences.model.likelihoods.multinomial import MultinomialLogit
from relrat_gym.preferences.model.likelihoods.paired import CumulativeLink, PairedLikelihood, Thurstone

__all__ = [
    "AttenuatedLikelihood",
    "CumulativeLink",
    "Derivatives",
    "Likelihood",
    "MultinomialLogit",
    "PairedLikelihood",
    "Thurstone",
    "repeat_answers",
    "sum_option_variances",
]
