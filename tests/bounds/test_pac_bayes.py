"""The PAC-Bayes-kl bound and Catoni's bound, for any loss in [0, 1]."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import avgbound_jax as ab
from avgbound_jax.bounds.means import log_zeta

CASES = [(0.1, 5.0, 1000, 0.05), (0.0, 0.0, 1, 0.5), (0.45, 300.0, 5000, 1e-9), (0.9, 1.0, 20, 0.2)]


def exact_log_zeta(m):
    return mpmath.log(mpmath.pi) / 2 + mpmath.loggamma(m + 1) - mpmath.loggamma(mpmath.mpf(m) + 0.5)


def exact_kl_bound(loss, kl, m, delta, anytime):
    k, loss = np.arange(m + 1), mpmath.mpf(loss)
    price = exact_log_zeta(m) if anytime else np.log(stats.binom.pmf(k, m, k / m).sum())

    def excess(b):
        divergence = sum(a * mpmath.log(a / c) for a, c in [(loss, b), (1 - loss, 1 - b)] if a)
        return m * divergence - (kl + price - mpmath.log(delta))

    return mpmath.findroot(excess, (loss + 1e-9, 1 - 1e-12), "bisect", maxsteps=200, verify=False)


def exact_catoni_bound(loss, kl, m, lambda_, delta):
    return mpmath.expm1(-lambda_ * loss - (kl - mpmath.log(delta)) / m) / mpmath.expm1(-lambda_)


def test_zeta_is_exact_to_its_dtype(dtype):
    sizes = [1, 2, 3, 10, 31, 1000, 10**6, 2**31]
    with mpmath.workdps(40):
        expected = [float(exact_log_zeta(m)) for m in sizes]
    np.testing.assert_allclose(log_zeta(jnp.array(sizes, dtype)), expected, 9 * np.finfo(dtype).eps)


@pytest.mark.parametrize("m", [1, 2, 7, 500])
def test_zeta_covers_losses_that_are_not_whole(m):
    """The mixture of bets is at least exp(m·kl)/ζ(m) at any total loss, with equality at 0."""
    total = np.linspace(0, m, 2001)
    best = special.xlogy(total, total / m) + special.xlogy(m - total, 1 - total / m)
    mixed = special.betaln(total + 0.5, m - total + 0.5) - np.log(np.pi)
    assert (best - mixed).max() == pytest.approx(float(log_zeta(jnp.float32(m))), 1e-5)


def test_the_bounds_match_mpmath(dtype, strict):
    loss, kl, m, delta = np.array(CASES, dtype).T
    tolerance = 1e-5 if dtype == np.float32 else 1e-10
    for anytime in False, True:
        found = ab.pac_bayes_kl_bound(loss, kl, m, delta, anytime)
        assert found.dtype == dtype
        expected = [float(exact_kl_bound(*case, anytime)) for case in CASES]
        np.testing.assert_allclose(found, expected, tolerance)
    lambdas = [1e-6, 0.5, 30.0]
    found = jax.jit(ab.catoni_bound)(loss, kl, m, np.array(lambdas, dtype)[:, None], delta)
    assert found.dtype == dtype
    expected = [[float(exact_catoni_bound(*c[:3], x, c[3])) for c in CASES] for x in lambdas]
    np.testing.assert_allclose(found, expected, tolerance)


@pytest.mark.parametrize(
    ("bound", "exact"),
    [
        (ab.pac_bayes_kl_bound, functools.partial(exact_kl_bound, anytime=False)),
        (
            lambda *x: ab.catoni_bound(*x[:3], 2, x[3]),
            lambda *x: exact_catoni_bound(*x[:3], 2, x[3]),
        ),
    ],
)
def test_the_gradients_match_mpmath(bound, exact, strict):
    point, gradient = np.array([0.1, 5.0, 0.05]), jax.jit(jax.grad(bound, (0, 1, 3)))
    with mpmath.workdps(25):
        ends = [
            [exact(loss, kl, 100, delta) for loss, kl, delta in (point + step, point - step)]
            for step in 1e-6 * np.eye(3)
        ]
    expected = [float(high - low) / 2e-6 for high, low in ends]
    np.testing.assert_allclose(gradient(0.1, 5.0, 100, 0.05), expected, 1e-4)
    assert np.isfinite(gradient(0.0, 0.0, 100, 0.05)).all()


def chance_of_ever_failing(fails, error=0.1, n_rows=5000):
    """The exact chance that `fails(errors, rows)` holds at some number of rows."""
    rows = np.arange(1, n_rows + 1)
    # A bound rises with the errors, so bisection finds how many counts fail at each size.
    low, high = np.zeros_like(rows), rows
    while (low < high).any():
        middle = (low + high) // 2
        failed = np.asarray(fails(middle, rows))
        low, high = np.where(failed, middle + 1, low), np.where(failed, high, middle)
    alive = np.ones(1)
    for n_failing in low:
        alive = np.convolve(alive, [1 - error, error])
        alive[:n_failing] = 0
    return 1 - alive.sum()


def test_only_the_anytime_bounds_survive_a_look_after_every_row():
    anytime = chance_of_ever_failing(
        lambda e, m: ab.pac_bayes_kl_bound(e / m, 0, m, 0.05, True) < 0.1
    )
    assert anytime == pytest.approx(0.0076, abs=1e-4)
    assert (
        0.04 < chance_of_ever_failing(lambda e, m: ab.catoni_bound(e / m, 0, m, 0.3) < 0.1) < 0.05
    )

    no_zeta = chance_of_ever_failing(lambda e, m: ab.kl_inverse(e / m, np.log(20) / m) < 0.1)
    assert no_zeta == pytest.approx(0.144, abs=1e-3)
    clopper_pearson = chance_of_ever_failing(lambda e, m: stats.binom.cdf(e, m, 0.1) < 0.05)
    assert clopper_pearson == pytest.approx(0.365, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "value"),
    [("loss", 1.5), ("kl", -1.0), ("n_rows", 0.5), ("delta", 1.0), ("lambda_", 0.0)],
)
def test_a_bad_argument_raises_or_gives_nan(name, value):
    good = {"loss": 0.1, "kl": 1.0, "n_rows": 10.0, "delta": 0.05}
    for bound, arguments in (
        (ab.pac_bayes_kl_bound, good),
        (ab.catoni_bound, good | {"lambda_": 1.0}),
    ):
        if name in arguments:
            with pytest.raises(ValueError, match=name):
                bound(**arguments | {name: value})
            assert np.isnan(jax.jit(bound)(**arguments | {name: value}))


def test_an_infinite_divergence_proves_nothing_and_anytime_is_static():
    assert ab.pac_bayes_kl_bound(0.0, np.inf, 10) == 1
    assert ab.catoni_bound(0.0, np.inf, 10, 1.0) > 1
    with pytest.raises(TypeError, match="static_argnames"):
        jax.jit(ab.pac_bayes_kl_bound)(0.1, 1.0, 10, anytime=True)
