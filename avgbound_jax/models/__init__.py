"""Certificates for models trained elsewhere, and a scikit-learn classifier that brings its own."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
