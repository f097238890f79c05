"""The file format of a saved fit, and migrations from its earlier versions."""
