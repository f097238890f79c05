"""Running many seeded trials of agents, and comparing their regret."""
