"""A starting point for EM where opposed raters cancel, so that their average says nothing about either side.

The raters' signs come from the leading eigenvector of their agreement matrix (Parisi et al. 2014).
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, eigsh

from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior


def estimate_rater_signs(posterior: LaplacePosterior) -> np.ndarray:
    """Return the signs of β under which the raters of `posterior` agree most, shape (n_raters,).

    At least half of the signs are positive. `posterior` must have two raters or more.
    """
    utilities = _measure_rater_utilities(posterior)
    self_agreement = utilities.power(2).sum(axis=1)
    # A constant diagonal leaves out each rater's agreement with themselves, and changes no eigenvector.
    agreement = aslinearoperator(utilities) @ aslinearoperator(utilities.T)
    agreement += aslinearoperator(sparse.diags_array(1 - self_agreement))
    tolerance = posterior.config.eigenvector_tolerance
    _, eigenvectors = eigsh(agreement, 1, which="LA", v0=1 + self_agreement, tol=tolerance)
    signs = np.sign(eigenvectors[:, 0] * posterior.raters.rationality)
    return np.where(signs * (signs.sum() or signs[0]) < 0, -1.0, 1.0)


def _measure_rater_utilities(posterior: LaplacePosterior) -> sparse.csr_array:
    """Return each rater's own estimate of each utility times its precision, shape (n_raters, n_coefficients).

    The columns are multiplied by the standard errors in `posterior`, so that they are comparable.
    """
    column_scales = (posterior.terms.random_effect_scale > 0) / np.sqrt(posterior.precision)
    values = []
    for block in posterior.blocks:
        design = block.design
        shared_means = design.gather_coefficients(posterior.mean * posterior.overlap)
        natural_means = block.score + block.effective_precision * shared_means
        values.append(natural_means * design.gather_coefficients(column_scales))
    raters = np.concatenate([block.design.cell_raters for block in posterior.blocks])
    columns = np.concatenate([block.design.columns for block in posterior.blocks])
    shape = (posterior.raters.n_raters, posterior.terms.size)
    return sparse.csr_array((np.concatenate(values, dtype=float), (raters, columns)), shape)
