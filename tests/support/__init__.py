"""Simulations, metrics and HTTP clients for both tests and benchmarks. Nothing here imports pytest."""
