"""The statistical model: design matrices, likelihoods, priors and the population of raters."""
