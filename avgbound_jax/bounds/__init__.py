"""Bounds as pure functions, one theorem a function: the paper's, the published ones, and grids.

To read the paper in code, start with `paper.py`, and then `exact.py`, which tightens it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
