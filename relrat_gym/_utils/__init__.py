"""Internal utilities that every layer may import. They import nothing from the layers."""
