"""The public names, gathered from one file an area."""

import importlib
import pkgutil

__all__ = []
for _area in pkgutil.iter_modules(__path__):
    _module = importlib.import_module(f"{__name__}.{_area.name}")
    globals().update({name: getattr(_module, name) for name in _module.__all__})
    __all__ += _module.__all__
