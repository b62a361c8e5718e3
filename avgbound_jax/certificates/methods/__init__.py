"""The certified methods. A call uses those whose events have a share in its plan."""

from collections.abc import Collection

from avgbound_jax.certificates.methods import (
    averaging,
    drawn,
    linear,
    moments,
    occam,
    picked,
    stand_in,
)
from avgbound_jax.certificates.methods.method import Method

METHODS = {
    method.name: method
    for method in (
        occam.PRIOR,
        occam.SINGLE_VOTER,
        occam.OCCAM,
        drawn.DRAWN,
        averaging.AVERAGING,
        occam.NEAR_PRIOR,
        moments.FIRST_ORDER,
        moments.TANDEM,
        moments.CHEBYSHEV_CANTELLI,
        linear.GAUSSIAN,
        stand_in.STAND_IN,
        drawn.DRAWN_NETWORK,
        drawn.ANNEALED_NETWORK,
        picked.PICKED,
        picked.PICKED_STAND_IN,
    )
}
"""A traced result cannot hold a name, so it holds a position here. Add only at the end."""

LEARNABLE = tuple(name for name, method in METHODS.items() if method.propose)
"""The names that `learn` takes as its `method`."""


def paid_for(events: Collection[str]) -> list[Method]:
    """The methods that need no other events than these."""
    return [method for method in METHODS.values() if set(method.events) <= set(events)]
