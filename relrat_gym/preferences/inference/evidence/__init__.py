"""The evidence about each rater: the marginal likelihood of their answers as a function of their β."""
