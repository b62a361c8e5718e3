"""Tables and saved files: one reader, one model of a table, and one way to fit a vote on it."""

from typing import TYPE_CHECKING

from avgbound_jax._support import lazy_exports

__all__ = [
    "load_certificate", "load_table", "save_certificate",
]  # fmt: skip

if TYPE_CHECKING:
    from avgbound_jax.tables.loading import load_table
    from avgbound_jax.tables.saved import load_certificate, save_certificate
else:
    __getattr__, __dir__ = lazy_exports(__name__)
