"""The settings with which both reward learners fit their raters."""

from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.model.config import PriorConfig

SOLVER_CONFIG = SolverConfig(refines_mean=True)

# A few raters say little about the scale of their log β, so its hyperprior decides how much of their sampling
# noise is taken for a difference. This one costs equal raters a third of what the default does, and its
# heavier tail still allows raters who differ tenfold.
PRIOR_CONFIG = PriorConfig(log_rationality_scale=0.1, log_scale_std=1.2)

# For raters who answer several query types. One rater's β often differs severalfold between types, and a
# rater may guess at one type only.
MIXED_PRIOR_CONFIG = PriorConfig(log_rationality_scale=1.0, class_concentrations=(4.0, 0.6, 0.03, 0.03))
