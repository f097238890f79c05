"""Shared output code: the plot style, terminal tables, HTML templates and the advice panel."""
