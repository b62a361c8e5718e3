"""Learners as pure functions: outputs and labels in, weights out. `pools` makes the voters."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
