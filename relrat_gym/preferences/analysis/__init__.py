"""Statistics that are computed from a fitted model. None of them modifies the model."""
