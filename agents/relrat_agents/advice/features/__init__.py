"""Feature maps, which express the utility of each action as a linear function of shared coefficients."""
