"""Arrays on a mesh's explicit axes, where JAX must be told how a sum over shards comes out."""

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec


def is_sharded(*arrays: Array) -> bool:
    """Whether any of `arrays` is spread over an explicit mesh axis."""
    return any(any(jax.typeof(array).sharding.spec) for array in arrays)


def replicated(like: Array) -> NamedSharding | None:
    """The `out_sharding` of a sum over the rows of `like`: whole on each of its devices."""
    mesh = jax.typeof(like).sharding.mesh
    return NamedSharding(mesh, PartitionSpec()) if is_sharded(like) else None
