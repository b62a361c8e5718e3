"""Tables and saved files: one reader, one model of a table, and one way to fit a vote on it."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .loading import load_table as load_table
    from .saved import load_certificate as load_certificate
    from .saved import save_certificate as save_certificate
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={
        "loading": ["load_table"],
        "saved": ["load_certificate", "save_certificate"],
    })  # fmt: skip
