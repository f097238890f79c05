"""The scales on which utilities are reported."""

import numpy as np

LOG_ODDS = "log-odds"
ELO = "elo"
SCALES = [LOG_ODDS, ELO]

ELO_OFFSET = 1000
# Elo points per unit of utility. With the logistic link, 400 points are odds of 10 to 1. With the normal
# link, each side's performance has a standard deviation of 200 points.
ELO_POINTS_BY_LINK = {"bradley-terry": 400 / np.log(10), "thurstone": 200 * np.sqrt(2)}
