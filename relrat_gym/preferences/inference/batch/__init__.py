"""The batch learner: EM over the raters, with a Laplace approximation for the coefficients."""
