"""The PacMan environment: its layouts, rules, tabular model, vector environment and rendering."""
