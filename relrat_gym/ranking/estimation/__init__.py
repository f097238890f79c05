"""Estimation of a specified model, and prediction from the estimates."""
