"""`RaterLoss`: a torch loss that estimates the β of each rater from held-out scores."""
