"""Public names of the methods for finite pools."""

from avgbound_jax._learners.stumps import StumpPool, stump_pool, stump_pool_from_ranges

__all__ = ["StumpPool", "stump_pool", "stump_pool_from_ranges"]
