"""Linear algebra that gives LAPACK one matrix at a time, and that float32 can carry.

On a CPU, jaxlib 0.10.2 and 0.11.0 hand a batch of matrices to XLA's pool of threads and wait for
them from inside that pool. When every thread waits in this way, the program hangs for good. A
single matrix is factored on the spot. Other devices keep their batches, and from jaxlib 0.11.2 so
does the user's own code.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
from jax import Array
from jax.extend import core

from avgbound_jax.primitives.batching import shard_by_shard

BATCHES_HANG = jaxlib.version.__version_info__ < (0, 11, 2)

dot = functools.partial(jnp.matmul, precision="highest")
"""A product in the full precision of its dtype, on accelerators too."""

# The widest operand of each of these primitives is a matrix, and its other axes are the batch.
_LAPACK = {
    *("cholesky", "lu", "triangular_solve", "tridiagonal_solve"),
    *("qr", "geqrf", "geqp3", "ormqr", "householder_product"),
    *("eig", "eigh", "svd", "schur", "hessenberg", "tridiagonal"),
}


def _in_turn(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, which `vmap` turns into a loop on a CPU. It has no reverse-mode gradient."""
    custom = jax.custom_batching.custom_vmap(function)
    wrapped = shard_by_shard(custom)

    @custom.def_vmap
    def rule(size: int, batched: list[bool], *args: Array) -> tuple[Array, bool]:
        def loop(*args: Array) -> Array:
            def one(parts: list[Any]) -> Array:
                return wrapped(*(x if p is None else p for x, p in zip(args, parts, strict=True)))

            return jax.lax.map(one, [x if b else None for x, b in zip(args, batched, strict=True)])

        at_once = jax.vmap(function, [0 if b else None for b in batched])
        return jax.lax.platform_dependent(*args, cpu=loop, default=at_once), True

    return wrapped


@jax.custom_jvp
def cholesky(matrix: Array) -> Array:
    """The lower triangular L with LLᵀ = `matrix`. It holds NaN if there is none."""
    return _in_turn(jnp.linalg.cholesky)(matrix)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Murray (2016), Differentiation of the Cholesky decomposition."""
    root, change = cholesky(*primals), (tangents[0] + tangents[0].T) / 2
    whitened = solve_lower(root, solve_lower(root, change).T)
    return root, dot(root, jnp.tril(whitened) + jnp.tril(whitened, -1)) / 2


@functools.partial(jax.jit, static_argnames="transposed")
def solve_lower(root: Array, right: Array, transposed: bool = False) -> Array:
    """L⁻¹b for a lower triangular L, or L⁻ᵀb if `transposed`."""

    def solver(trans: bool) -> Callable[[Any, Array], Array]:
        solve = functools.partial(jax.scipy.linalg.solve_triangular, trans=int(trans), lower=True)
        return lambda _, b: _in_turn(lambda a, b: solve(a, b))(root, b)

    product = functools.partial(dot, jnp.tril(root).T if transposed else jnp.tril(root))
    return jax.lax.custom_linear_solve(product, right, solver(transposed), solver(not transposed))


def eigenvectors(matrix: Array) -> Array:
    """Those of a symmetric matrix, as columns, by rising eigenvalue."""
    return _in_turn(lambda a: jnp.linalg.eigh(a)[1])(matrix)


def reflectors(matrix: Array) -> Array:
    """Below the diagonal, the Householder vectors of a QR factorisation, less their leading 1."""
    return _in_turn(lambda a: jnp.linalg.qr(a, mode="raw")[0].T)(matrix)


def solve_symmetric(matrix: Array, right: Array) -> Array:
    """A⁻¹b for a symmetric A."""
    return jax.lax.custom_linear_solve(
        functools.partial(dot, matrix),
        right,
        lambda _, b: _in_turn(jnp.linalg.solve)(matrix, b),
        symmetric=True,
    )


def without_batches(function: Callable[..., Any]) -> Callable[..., Any]:
    """Any traceable `function`, with each batched LAPACK call in it, at any depth, as a loop."""
    if not BATCHES_HANG:
        return function

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        if (program := _rewritten(traced)) is traced:
            return function(*args)
        results = core.jaxpr_as_fun(program)(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


def _rewritten(value: Any) -> Any:
    """A program or a step's parameter, with its batches as loops; `value` itself if it has none."""
    if isinstance(value, tuple):
        parts = [_rewritten(part) for part in value]
        return value if _same(parts, value) else getattr(value, "_make", tuple)(parts)
    if isinstance(value, core.Jaxpr):
        steps = [_rewritten_step(step) for step in value.eqns]
        return value if _same(steps, value.eqns) else value.replace(eqns=steps)
    if isinstance(value, core.ClosedJaxpr):
        inner = _rewritten(value.jaxpr)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    return value


def _rewritten_step(step: core.JaxprEqn) -> core.JaxprEqn:
    if step.primitive.name not in _LAPACK:
        params = {name: _rewritten(value) for name, value in step.params.items()}
        return step if _same(params.values(), step.params.values()) else step.replace(params=params)
    operands = [var.aval for var in step.invars]
    if not _is_batch(operands):
        return step
    loop = jax.jit(functools.partial(_looped, step.primitive, step.params))
    with step.ctx.manager:
        (call,) = jax.make_jaxpr(loop)(*operands).eqns
    return step.replace(primitive=call.primitive, params=call.params)


def looping_context() -> Callable[[], contextlib.AbstractContextManager]:
    """Makes contexts for code that cannot be traced, in which a thread's batches are loops."""
    if BATCHES_HANG:
        with contextlib.suppress(ImportError, AttributeError):
            return functools.partial(_loop_setting(), True)
    return contextlib.nullcontext


@functools.cache
def _loop_setting() -> Any:
    """A setting of JAX that belongs to a thread. While it is off, JAX compiles as before.

    JAX has no public way to extend the rule that lowers a primitive.
    """
    from jax._src.interpreters import mlir

    setting = jax.make_user_context(False)

    def lower(primitive: core.Primitive, usual: Any, ctx: Any, *args: Any, **params: Any) -> Any:
        if not (setting.value and _is_batch(ctx.avals_in)):
            return usual(ctx, *args, **params)
        loop = functools.partial(_looped, primitive, params)
        return mlir.lower_fun(loop, multiple_results=primitive.multiple_results)(ctx, *args)

    for primitive, entry in list(mlir._platform_specific_lowerings["cpu"].items()):
        if primitive.name in _LAPACK:
            rule = functools.partial(lower, primitive, entry.rule)
            mlir.register_lowering(primitive, rule, "cpu", inline=entry.inline)
    return setting


def _looped(primitive: core.Primitive, params: dict[str, Any], *operands: Array) -> Any:
    if not _is_batch(operands):
        return primitive.bind(*operands, **params)
    return jax.lax.map(lambda parts: _looped(primitive, params, *parts), operands)


def _is_batch(operands: Any) -> bool:
    return any(operand.ndim > 2 for operand in operands)


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def saddle_solver(b: Array, h: Array, e: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Maps (f, g) to the (x, y) with h·x − Bᵀy = f and Bx + e·y = g, for positive vectors h, e.

    It eliminates the longer of x and y. What remains has the matrix RᵀR, whose rounding would
    swamp h. So a first factor only whitens R, and a second is taken of the result: the shifted
    Cholesky QR of Fukaya et al. (2020).
    """
    if b.shape[0] < b.shape[1]:
        transposed = saddle_solver(-b.T, e, h)
        return lambda f, g: transposed(g, f)[::-1]
    root = jnp.vstack([b * jax.lax.rsqrt(e)[:, None], jnp.diag(jnp.sqrt(h))])
    whitening = solve_lower(_gram_factor(root), jnp.eye(len(h), dtype=b.dtype))
    factor = _gram_factor(dot(root, whitening.T))

    def roughly(f: Array, g: Array) -> tuple[Array, Array]:
        half = solve_lower(factor, dot(whitening, f + dot(g / e, b)))
        x = dot(solve_lower(factor, half, transposed=True), whitening)
        return x, (g - dot(b, x)) / e

    def refined(f: Array, g: Array) -> tuple[Array, Array]:
        x, y = roughly(f, g)
        dx, dy = roughly(f - h * x + dot(y, b), g - dot(b, x) - e * y)
        return x + dx, y + dy

    return refined


def _gram_factor(root: Array) -> Array:
    """The Cholesky factor of RᵀR, its diagonal raised as little as rounding allows."""
    gram = dot(root.T, root)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shift = 8 * state[0]
        return shift, cholesky(gram + jnp.diag(shift * jnp.diag(gram)))

    start = jnp.array(jnp.finfo(gram.dtype).eps), jnp.full_like(gram, jnp.nan)
    return jax.lax.while_loop(lambda s: (s[0] < 1) & jnp.isnan(s[1][-1, -1]), attempt, start)[1]
