"""The statistical model: rater k chooses option c with probability ∝ exp(β_k · u(c))."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
# Excludes the submodules in the stub, so that `import *` does not load them all.
__all__ = ["blackwell_winner", "linear_winner", "von_neumann_winner"]
