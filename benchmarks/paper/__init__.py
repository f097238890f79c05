"""The experiments of the paper that introduced the model."""
