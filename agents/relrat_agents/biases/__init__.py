"""Reward inference from demonstrators with biased planning, by jointly learning the planner."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
