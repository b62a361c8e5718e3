"""Learners that pick their own rows, and pay by the row.

`pick` hands a learner the rows that it gets wrong, a few at a time, and nothing else. The bound
counts those rows and the remaining errors, so whatever the learner does with them is free. Every
function here is pure, unless its learner cannot be traced.
"""

from avgbound_jax.compression.kernels import kernel_learner
from avgbound_jax.compression.learners import (
    Learner,
    Picks,
    estimator_learner,
    network_learner,
    predict,
)
from avgbound_jax.compression.picking import PickedBound, pick

__all__ = [
    "Learner",
    "PickedBound",
    "Picks",
    "estimator_learner",
    "kernel_learner",
    "network_learner",
    "pick",
    "predict",
]
