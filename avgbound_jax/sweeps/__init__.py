"""Trials run over many seeds, with their statistics and tables."""

from typing import TYPE_CHECKING

from avgbound_jax._support import lazy_exports

__all__ = [
    "results_table", "summarize", "sweep", "use_compilation_cache",
]  # fmt: skip

if TYPE_CHECKING:
    from avgbound_jax.sweeps.cache import use_compilation_cache
    from avgbound_jax.sweeps.results import results_table
    from avgbound_jax.sweeps.running import sweep
    from avgbound_jax.sweeps.summary import summarize
else:
    __getattr__, __dir__ = lazy_exports(__name__)
