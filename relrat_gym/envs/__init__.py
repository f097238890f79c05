"""Gymnasium environments, their tabular models and dynamic programming on those models."""
