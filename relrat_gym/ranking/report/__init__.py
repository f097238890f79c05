"""The report stage: a fit as terminal tables, an HTML page and plots."""
