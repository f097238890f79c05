"""The job that the ranking timings share."""

from relrat_gym import fit


def fit_with_intervals(source, **settings):
    """Fit `source` and return the item and rater tables, which are computed lazily."""
    result = fit(source, **settings)
    return result.items, result.raters
