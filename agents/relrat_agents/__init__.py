"""Agents that learn from advice, and the experiments that compare them."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
# Excludes the submodules in the stub, so that `import *` does not load them all.
__all__ = ["ActionAdviceAgent", "Experiment", "compare", "sweep", "train_offline"]
