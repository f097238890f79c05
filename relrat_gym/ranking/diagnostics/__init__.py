"""Diagnostics of a fit: rater flags, data warnings and cross-validation."""
