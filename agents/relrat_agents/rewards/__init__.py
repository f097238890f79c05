"""Reward learning from several raters' comparisons, e-stops and demonstrations."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
