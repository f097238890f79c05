"""Rankings from tables of comparisons.

`fitting.fit` runs the stages in order: `tables` reads the source, `model` specifies the terms, `estimation`
computes the posterior, and `diagnostics` checks it. `report` and `serialization` output the resulting `Fit`.
"""
