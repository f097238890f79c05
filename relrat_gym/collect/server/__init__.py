"""The HTTP server of a study. It needs the `serve` extra."""
