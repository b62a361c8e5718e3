"""Control over what `vmap` does to a function, on a CPU and on a mesh's explicit axes."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec


def is_sharded(*arrays: Array) -> bool:
    """Whether any of `arrays` is spread over an explicit mesh axis."""
    return any(any(jax.typeof(array).sharding.spec) for array in arrays)


def replicated(like: Array) -> NamedSharding | None:
    """The `out_sharding` of a sum over the rows of `like`: whole on each of its devices."""
    mesh = jax.typeof(like).sharding.mesh
    return NamedSharding(mesh, PartitionSpec()) if is_sharded(like) else None


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def shard_by_shard(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function`, but under `vmap` each device maps it over its own part of a sharded batch.

    On explicit axes JAX cannot batch every gather, reshape and loop, and within one shard it need
    not. There the result has no reverse-mode gradient. Elsewhere nothing changes.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        leaves, structure = jax.tree.flatten((args, kwargs))
        traced = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}
        if not any(jax.typeof(leaf).sharding.mesh.explicit_axes for leaf in traced.values()):
            return function(*args, **kwargs)

        def of_traced(*values: Array) -> Result:
            filled = dict(enumerate(leaves)) | dict(zip(traced, values, strict=True))
            args, kwargs = jax.tree.unflatten(structure, filled.values())
            return function(*args, **kwargs)

        wrapped = jax.custom_batching.custom_vmap(of_traced)
        wrapped.def_vmap(functools.partial(_over_shards, of_traced))
        return wrapped(*traced.values())

    return call


def _over_shards(function: Callable[..., Any], size: int, batched: list[bool], *args: Array) -> Any:
    mapped = jax.vmap(function, [0 if b else None for b in batched])
    shardings = [jax.typeof(x).sharding for x, b in zip(args, batched, strict=True) if b]
    if sharding := next((each for each in shardings if each.spec[0] is not None), None):
        mesh, part = sharding.mesh, PartitionSpec(sharding.spec[0])
        specs = tuple(part if b else PartitionSpec() for b in batched)
        args = jax.reshard(args, tuple(NamedSharding(mesh, spec) for spec in specs))
        mapped = jax.shard_map(mapped, mesh=mesh, in_specs=specs, out_specs=part, check_vma=False)
    result = mapped(*args)
    return result, jax.tree.map(lambda _: True, result)


def one_at_a_time(function: Callable, batchable: Callable) -> Callable:
    """`function`, but a loop under `vmap`: one problem stays in a CPU's cache and a batch does not.

    A batch that is sharded over devices cannot be looped over, and goes to `batchable`.
    """
    wrapped = jax.custom_batching.custom_vmap(function)

    @wrapped.def_vmap
    def loop(size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        def one(index: Array) -> Any:
            return wrapped(*jax.tree.map(lambda x, b: x[index] if b else x, list(args), batched))

        if is_sharded(*jax.tree.leaves(args)):
            result = jax.vmap(batchable, jax.tree.map(lambda b: 0 if b else None, batched))(*args)
        else:
            result = jax.lax.map(one, jnp.arange(size))
        return result, jax.tree.map(lambda _: True, result)

    return wrapped


@jax.custom_batching.custom_vmap
def all_in_batch(flags: Array) -> Array:
    """`flags.all()`, over a `vmap`'s batch too, so that a `lax.cond` on it runs one branch."""
    return flags.all()


@all_in_batch.def_vmap
def _all_in_batch(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return all_in_batch(flags), False
