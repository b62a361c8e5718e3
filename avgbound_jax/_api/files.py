"""Public names for saving and loading certificates."""

from avgbound_jax._files.saved import load_certificate, save_certificate

__all__ = ["load_certificate", "save_certificate"]
