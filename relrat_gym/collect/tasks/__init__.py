"""The kinds of study: comparisons of items, ratings of clips, and advice to an agent."""
