"""Conversions of wide layouts to long tables, whose columns have the standard roles."""
