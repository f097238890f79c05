"""Running times, each beside a peer or a baseline that is timed in the same run."""
