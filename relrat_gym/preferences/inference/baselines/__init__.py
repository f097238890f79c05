"""Published algorithms that are implemented for comparison."""
