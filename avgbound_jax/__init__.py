"""PAC-Bayes generalization bounds for voting classifiers and posteriors, from their training rows.

Each topic is a package that lists its own names, and most of those stand here too. All of them load
on first use, so that the command line starts without waiting for JAX.
"""

from typing import TYPE_CHECKING

import lazy_loader

from avgbound_jax import bounds, certificates, learners, primitives, sweeps, tables

__version__ = "0.3.0"

if TYPE_CHECKING:
    from avgbound_jax import compression, models, plots, posteriors, risks
    from avgbound_jax.bounds import *
    from avgbound_jax.certificates import *
    from avgbound_jax.learners import *
    from avgbound_jax.primitives import *
    from avgbound_jax.sweeps import *
    from avgbound_jax.tables import *
else:
    _AT_ROOT = {
        "bounds": [name for name in bounds.__all__ if name != "declare"],
        "certificates": certificates.__all__,
        "learners": learners.__all__,
        "primitives": primitives.__all__,
        "sweeps": sweeps.__all__,
        "tables": tables.__all__,
    }
    _TOPICS = [*_AT_ROOT, "compression", "models", "plots", "posteriors", "risks"]
    __getattr__, __dir__, _ = lazy_loader.attach(__name__, _TOPICS, _AT_ROOT)
    __all__ = sorted(name for names in _AT_ROOT.values() for name in names)
