"""Model specification: the terms of a logit, their priors and their design matrices."""
