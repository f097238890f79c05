"""Transformations and summaries of `Comparisons` that do not depend on a model."""
