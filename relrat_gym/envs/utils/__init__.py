"""Helpers for Gymnasium spaces, wrappers, vector environments and rendering."""
