"""The levels at which intervals are reported and hypotheses are rejected."""

# The coverage of reported intervals, and the posterior probability that a verdict requires.
CONFIDENCE_LEVEL = 0.95

# The half-width of a normal interval with that coverage, in standard errors.
CRITICAL_Z = 1.959964

# The z-score at which a one-sided test detects an effect (p ≈ 0.001). These tests run for each rater, term
# or refit, so a 5% level would give false positives in most fits.
DETECTION_Z = 3.0

# The posterior probability from which the sign of a rater's β counts as known.
SIGN_CONFIDENCE = 0.9
