"""Selecting a Gaussian mixture for measured random effects."""

import numpy as np
import pytest

from relrat_gym.preferences.analysis.clustering import EffectMeasurements, select_mixture
from relrat_gym.preferences.analysis.config import ClusteringConfig


def fit_mixture(random_effects):
    """Return the mixture for measurements, with noise of variance 0.1, of a (rater, coefficient) matrix."""
    raters, columns = np.indices(random_effects.shape).reshape(2, -1)
    values = random_effects.ravel() + np.sqrt(0.1) * np.random.default_rng(0).normal(size=len(raters))
    measurements = EffectMeasurements(
        raters, columns, values, np.full(len(raters), 0.1), np.ones(len(raters)), *random_effects.shape
    )
    return select_mixture(measurements, random_effects.var(), ClusteringConfig())


@pytest.mark.parametrize("n_clusters", [2, 3])
def test_separated_clusters_are_recovered(n_clusters):
    cluster_means = np.random.default_rng(1).normal(size=(n_clusters, 12))
    labels = np.arange(60) % n_clusters
    mixture = fit_mixture(cluster_means[labels])
    assert len(mixture.means) == n_clusters
    fitted_effects = mixture.means[mixture.responsibilities.argmax(axis=0)]
    assert fitted_effects == pytest.approx(cluster_means[labels], abs=0.25)


def test_independent_random_effects_form_one_cluster():
    mixture = fit_mixture(np.random.default_rng(1).normal(size=(60, 12)))
    assert len(mixture.means) == 1
    assert mixture.within_variance == pytest.approx(1, abs=0.2)
