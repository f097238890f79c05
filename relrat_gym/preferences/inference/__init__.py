"""The algorithms that fit the model: to a fixed set of answers in `batch`, and to a stream in `online`."""
