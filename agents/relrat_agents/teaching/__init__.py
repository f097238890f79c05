"""Interactive teaching, in which people give an agent advice."""
