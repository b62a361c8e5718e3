"""Certificates: checked input, float64 on the host, and every rounding upward.

`certified_bound` and `learn_vote` give the same bounds inside `jit`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
