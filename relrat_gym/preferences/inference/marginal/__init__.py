"""Population-averaged results: what a fit implies for a rater or a prompt that is drawn at random."""
