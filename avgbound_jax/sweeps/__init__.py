"""Trials run over many seeds, with their statistics and tables."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .cache import use_compilation_cache as use_compilation_cache
    from .results import results_table as results_table
    from .running import sweep as sweep
    from .summary import summarize as summarize
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={
        "cache": ["use_compilation_cache"],
        "results": ["results_table"],
        "running": ["sweep"],
        "summary": ["summarize"],
    })  # fmt: skip
