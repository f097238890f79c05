"""The empirical Bayes updates of the priors, against hand calculations."""

import numpy as np
import pytest

from relrat_gym.preferences.model.priors import (
    CoefficientStatistics,
    NormalPrior,
    ScaleMixturePrior,
    StudentPrior,
)


def build_statistics(means, degrees_of_freedom=1.0, data_precision=100.0):
    size = len(means)
    return CoefficientStatistics(
        np.array(means, float), np.full(size, data_precision), np.full(size, degrees_of_freedom)
    )


def test_normal_variance_is_sum_of_squares_over_degrees_of_freedom():
    prior = NormalPrior(scale=1.0).update_hyperparameters(build_statistics([1, -2], degrees_of_freedom=0.5))
    assert prior.variance == pytest.approx((1 + 1 + 4) / (1 + 0.5 + 0.5))


def test_normal_variance_is_capped_at_max_std():
    assert NormalPrior(max_std=5.0).update_hyperparameters(build_statistics([100])).variance == 25


def test_student_prior_updates_each_group_and_then_each_coefficient():
    prior = StudentPrior(np.array([0, 0, 1]), np.ones(2), 1.0, np.ones(2), np.ones(3))
    prior = prior.update_hyperparameters(build_statistics([0, np.sqrt(11), 1]))
    assert prior.group_stds == pytest.approx([2, 1])
    assert prior.local_precision == pytest.approx([3 / 2, 3 / (2 + 11 / 4), 3 / (2 + 1)])


def test_student_prior_uses_the_degrees_of_freedom_of_each_coefficients_tail():
    prior = StudentPrior(np.zeros(2, int), np.ones(1), 1e12, np.ones(1), np.ones(2), tail_dofs=(1, 30))
    prior = prior.update_hyperparameters(build_statistics([-3, 3]))
    assert prior.local_precision == pytest.approx([2 / (1 + 9), 31 / (30 + 9)])


def test_scale_mixture_shrinks_small_coefficients_but_not_large_ones():
    estimates = np.r_[np.random.default_rng(0).normal(0, 0.2, 98), 3, -3]
    precision = 25.0
    prior = ScaleMixturePrior()
    for _ in range(2):
        means = estimates * precision / (precision + 1 / prior.variance)
        prior = prior.update_hyperparameters(build_statistics(means, data_precision=precision))
    retained_fractions = precision / (precision + 1 / prior.variance)
    assert np.median(retained_fractions) < 0.2
    assert retained_fractions[-2:].min() > 0.9
