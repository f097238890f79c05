"""Reading comparisons from files and data frames, and writing result tables.

A source passes through three stages: `sources.open_table` opens it as a `Table`, `schema_detection` assigns a
role to each column, and `comparisons.TableReader` converts the cells to `Comparisons`.
"""
