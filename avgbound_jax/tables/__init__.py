"""Tables and saved files: one reader, one model of a table, and one way to fit a vote on it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
