"""Rankings and winners fitted to comparison files."""
