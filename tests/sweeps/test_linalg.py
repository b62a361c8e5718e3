"""No program gives LAPACK a batch of matrices on a CPU, where two batches at once can hang."""

import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import avgbound_jax as ab
from avgbound_jax.primitives import linalg

KEYS = jax.random.split(jax.random.key(0), 3)


def batch_axes(function, *args):
    """The numbers of batch axes that the function's LAPACK calls have."""
    text = jax.jit(function).lower(*args).as_text()
    return set(re.findall(r'custom_call @lapack_.*num_batch_dims = "(\d+)"', text))


def square(key):
    x = jax.random.normal(key, (6, 4))
    return x.T @ x + jnp.eye(4, dtype=x.dtype)


def every_routine(a):
    ones = jnp.ones(4)
    return [
        jnp.linalg.solve(a, a[0] + 1),
        jnp.linalg.cholesky(a),
        jnp.linalg.eigvalsh(a),
        jnp.linalg.eigvals(a).real.sum(),
        jnp.linalg.pinv(a),
        abs(jnp.linalg.qr(a)[0]),
        abs(jax.scipy.linalg.qr(a, pivoting=True)[1]),
        abs(jax.scipy.linalg.hessenberg(a)),
        jnp.trace(jax.scipy.linalg.schur(a)[0]),
        jax.lax.linalg.tridiagonal(a)[1],
        jax.lax.linalg.tridiagonal_solve(ones.at[0].set(0), 3 + a[0] ** 2, ones.at[3].set(0), a),
    ]


def nested(a):
    inverse = jnp.linalg.inv
    custom = jax.custom_vjp(lambda a: inverse(a).sum())
    custom.defvjp(lambda a: (custom(a), a), lambda a, g: (g * inverse(a),))
    return [
        jax.lax.scan(lambda a, _: (inverse(a), None), a, length=3)[0],
        jax.lax.while_loop(lambda a: a[0, 0] > 1, lambda a: inverse(a) / 2, a),
        jax.lax.cond(a.shape[0] > 1, inverse, jnp.linalg.cholesky, a),
        jax.grad(jax.checkpoint(lambda a: jnp.linalg.slogdet(a)[1]))(a),
        jax.value_and_grad(custom)(a),
        inverse(jnp.stack([a, 2 * a])),
    ]


@pytest.mark.parametrize("steps", [every_routine, nested])
def test_a_sweep_has_no_batch_that_could_hang_and_the_results_of_vmap(steps):
    def trial(key):
        return steps(square(key))

    def swept(keys):
        return ab.sweep(trial, keys)

    assert "1" in batch_axes(jax.vmap(trial), KEYS)
    assert (batch_axes(swept, KEYS) == {"0"}) == linalg.BATCHES_HANG
    expected = jax.jit(jax.lax.map, static_argnums=0)(trial, KEYS)
    for found, right in zip(*map(jax.tree.leaves, (swept(KEYS), expected)), strict=True):
        np.testing.assert_allclose(found, right, atol=1e-4)


def test_a_sweep_keeps_its_gradient():
    def total(scale):
        return ab.sweep(lambda key: jnp.linalg.slogdet(scale * square(key))[1], KEYS).sum()

    assert jax.jit(jax.grad(total))(2.0) == pytest.approx(3 * 4 / 2, rel=1e-4)


def test_host_workers_have_no_batch_that_could_hang_and_other_code_keeps_its_own():
    batch = np.stack([np.eye(2), 4 * np.eye(2)]).astype(np.float32)

    def trial(key):
        return " ".join(batch_axes(jnp.linalg.inv, batch)), jnp.linalg.inv(batch)

    axes, inverses = ab.sweep(trial, KEYS, host=True, workers=2)
    assert set(axes) == {"0" if linalg.BATCHES_HANG else "1"}
    np.testing.assert_allclose(inverses[2], np.linalg.inv(batch))
    assert trial(KEYS[0])[0] == "1"


LEARNERS = {
    "max_margin": lambda x, y: ab.max_margin(jnp.tanh(x), y),
    "bayes_point": ab.bayes_point,
    "linear_med": ab.linear_med,
    "kernel_features": lambda x, y: ab.kernel_features(x, x[:2]),
    "gradient": lambda x, y: jax.grad(lambda x: ab.kernel_features(x, x[:2]).sum())(x),
    "gaussian_margins": lambda x, y: ab.gaussian_margins(x, y, ab.Gaussian(x[0], x.T @ x)),
    "class_models": lambda x, y: ab.GaussianModels(
        np.array([[0, 1, 2]]), x[None, :2], jnp.broadcast_to(x.T @ x, (1, 2, 3, 3)), np.zeros(1)
    ).discriminants(x),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_learners_have_no_batch_under_vmap(name):
    mapped = jax.vmap(jax.vmap(LEARNERS[name]))
    assert batch_axes(mapped, jnp.ones((2, 2, 8, 3)), jnp.ones((2, 2, 8))) == {"0"}


def test_the_factor_and_the_solves_match_numpy_and_finite_differences(x64):
    def results(a, b):
        root = linalg.cholesky(a)
        solves = (linalg.solve_lower(root, b, transposed) for transposed in (False, True))
        return root, *solves, linalg.solve_symmetric((a + a.T) / 2, b)

    a, b = jax.vmap(square)(KEYS), np.arange(8.0).reshape(4, 2)
    mapped, root = jax.jit(jax.vmap(results, (0, None))), np.linalg.cholesky(a)
    expected = root, *(np.linalg.solve(matrix, b) for matrix in (root, root.mT, a))
    for found, right in zip(mapped(a, b), expected, strict=True):
        np.testing.assert_allclose(found, right, atol=1e-12)
    check_grads(mapped, (a, b), order=1)


TWO_INVERSES = """
import jax, jax.numpy as jnp, avgbound_jax as ab
def trial(key):
    x = jax.random.normal(key, (48, 48))
    return [jnp.linalg.inv(x @ x.T + shift * jnp.eye(48)).sum() for shift in (1, 2, 3)]
for size in [256, 128] * 2:
    ab.sweep(trial, jax.random.split(jax.random.key(0), 256), chunk_size=size)
"""


@pytest.mark.slow
def test_a_sweep_of_independent_inverses_ends():
    subprocess.run([sys.executable, "-c", TWO_INVERSES], timeout=300, check=True)
