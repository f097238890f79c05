"""Reward models that are fitted, together with the β of each rater, to answered queries."""
