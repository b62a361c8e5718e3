"""A researcher's own bound in `bound_grid`, `compare` and `minimize_bound`."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import avgbound_jax as ab
from avgbound_jax.bounds.grid import Contract, contract_of, declare

M = 1000
RNG = np.random.default_rng(0)
LABELS = RNG.choice([-1, 1], M)
OUTPUTS = LABELS[:, None] * np.where(RNG.random((M, 3)) < [0.08, 0.12, 0.9], -1, 1)
VOTES, Q = ab.hard_votes(OUTPUTS, LABELS), np.array([0.5, 0.4, 0.1])
THETAS = np.arange(1, 101)[:, None] / 100 - 1e-5
SIZES = np.unique(np.rint(2 ** (np.arange(57) / 4)))


def printed(xp, margins, kl, theta, n, delta):
    """Equation (23), which has no gradient in the margins."""
    m, loss = len(margins), (margins <= theta).astype(margins.dtype).mean(-1, keepdims=xp is np)
    nats = n * kl + xp.log(m / delta) + 3 * xp.log1p(n) + 2
    return (loss + 2 * xp.exp(-n * theta**2 / 8) + xp.sqrt(nats / (2 * m - 1))).squeeze()


def in_jax(*arguments):
    return printed(jnp, *arguments)


def in_numpy(*arguments):
    return float(printed(np, *arguments))


def lowest(q):
    kl = special.rel_entr(q, 1 / 3).sum()
    return printed(np, LABELS * (OUTPUTS @ q), kl, THETAS, SIZES, 0.05).min()


def test_a_bound_that_jax_cannot_trace_fills_a_grid_outside_jit():
    arguments = LABELS * (OUTPUTS @ Q), 0.2, np.array([0.3, 0.5]), np.array([10, 100, 300])
    expected = ab.bound_grid(ab.averaging_bound, *arguments)
    np.testing.assert_allclose(ab.bound_grid(in_numpy, *arguments), expected, rtol=1e-5)
    with pytest.raises(TypeError, match=r"write it with jax\.numpy"):
        ab.minimize_bound(OUTPUTS, LABELS, in_numpy)


@pytest.mark.parametrize("bad", range(5))
def test_traced_bad_input_never_gives_a_low_bound(bad):
    def blind_to_nan(margins, *numbers):
        return jnp.nan_to_num(in_jax(margins, *numbers))

    arguments = [jnp.full(M, 0.6), 0.0, jnp.array([0.5]), jnp.array([100]), 0.05]
    grid = jax.jit(functools.partial(ab.bound_grid, blind_to_nan))
    assert np.isfinite(grid(*arguments)).all()
    arguments[bad] -= 200
    assert np.isnan(grid(*arguments)).all()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, functools.partial])
def test_a_declaration_passes_through_jit_and_partial(wrap):
    arguments = LABELS * (OUTPUTS @ Q), 0.2, np.array([0.3, 0.5]), np.array([10, 100])
    binned = ab.bound_grid(ab.exact_averaging_bound, *arguments, bins=8)
    assert (ab.bound_grid(wrap(ab.exact_averaging_bound), *arguments, bins=8) == binned).all()
    mine = declare(counts_voters=True, fixed_theta=True)(in_numpy)
    assert contract_of(wrap(mine)) == Contract(counts_voters=True, fixed_theta=True)
    with pytest.raises(ValueError, match="one theta fixed in advance"):
        ab.best_bound(wrap(mine), *arguments)


def test_a_function_round_a_declared_bound_inherits_its_fixed_theta_and_not_its_grid():
    arguments = LABELS * (OUTPUTS @ Q), 0.2, np.array([0.5]), np.array([10])
    doubled = functools.wraps(ab.exact_averaging_bound)(lambda *x: 2 * ab.exact_averaging_bound(*x))
    assert ab.bound_grid(doubled, *arguments) > 1.99 * ab.bound_grid(
        doubled.__wrapped__, *arguments
    )
    mine = jax.jit(declare(fixed_theta=True)(in_jax))
    with pytest.raises(ValueError, match="one theta fixed in advance"):
        ab.best_bound(lambda *x: jax.lax.cond(x[1] > 0, mine, in_jax, *x), *arguments)


def test_plain_python_gets_a_whole_number_of_draws():
    grid = ab.bound_grid(lambda t, kl, theta, n, delta: math.comb(n, 2), [0.5], 0.0, [0.1], [4, 5])
    assert grid.tolist() == [[6, 10]]


@pytest.mark.slow
def test_a_bound_that_counts_voters_is_given_their_number():
    table = ab.compare(VOTES, Q, extra=ab.margin_bound)
    expected = ab.best_bound(ab.margin_bound, VOTES.margins(Q), 3).bound
    assert table["margin_bound"].bound == pytest.approx(float(expected), rel=1e-5)
    found = ab.minimize_bound(OUTPUTS, LABELS, ab.margin_bound)
    again = ab.best_bound(ab.margin_bound, ab.margins(OUTPUTS, LABELS, found.weights), 3).bound
    assert found.bound == pytest.approx(float(again), rel=1e-5)


@pytest.mark.slow
def test_compare_sees_a_change_to_what_a_bound_reads():
    def constant(margins, *_):
        return 0 * margins[0] + scale

    for scale in 1, 2:
        assert ab.compare(VOTES, Q, extra=constant)["constant"].bound == scale


@pytest.mark.slow
def test_compare_sets_extra_bounds_beside_the_others():
    def partly_undefined(margins, kl, theta, n, delta):
        return in_jax(margins, kl, theta, n, delta) + 0 * jnp.log(n - 1)

    table = ab.compare(VOTES, Q, extra=[in_jax, in_numpy, partly_undefined])
    for name in "in_jax", "in_numpy", "partly_undefined":
        assert table[name].bound == pytest.approx(lowest(Q), rel=1e-10)
        assert table[name][2:5] == ("comparison", *table["averaging"][3:5])
    assert "a\\nb " in str(ab.compare(VOTES, Q, extra={"a\nb": in_jax}))
    assert "in_jax" in ab.compare(VOTES, Q, extra=in_jax)

    for extra, cause in [
        ({"tandem": in_jax}, "two rows are named 'tandem'"),
        (ab.fixed_averaging_bound, "one theta fixed in advance"),
        ({"mine": lambda t, *_: t[:2]}, "must return one number"),
        ({"mine": lambda t, *_: t[0] * jnp.nan}, "got nan.*\n.*extra bound 'mine'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ab.compare(VOTES, Q, extra=extra)


def test_what_compare_cannot_take_is_named():
    with pytest.raises(TypeError, match="extra must hold functions"):
        ab.compare(VOTES, Q, extra="tandem")
    bagged = ab.hard_votes(OUTPUTS, LABELS, heldout=RNG.random((M, 3)) < 0.4)
    with pytest.raises(ValueError, match="out-of-bag"):
        ab.compare(bagged, Q, extra=in_jax)


@pytest.mark.slow
def test_a_bound_without_a_gradient_reaches_the_minimum_of_an_enumeration(strict):
    simplex = [np.array([a, b, 20 - a - b]) / 20 for a in range(21) for b in range(21 - a)]
    found = jax.device_get(ab.minimize_bound(OUTPUTS, LABELS, in_jax))
    assert found.converged
    assert found.bound == pytest.approx(lowest(np.asarray(found.weights, float)), rel=1e-4)
    assert found.bound <= 1.01 * min(map(lowest, simplex)) < 0.9 * lowest(np.ones(3) / 3)


@pytest.mark.slow
def test_a_function_reaches_what_its_name_does():
    def tandem(margins, kl, theta, n_draws, delta):
        return ab.tandem_bound(jnp.mean((1 - margins) ** 2) / 4, kl, len(margins), delta)

    named = float(ab.minimize_bound(OUTPUTS, LABELS, "tandem").bound)
    assert ab.minimize_bound(OUTPUTS, LABELS, tandem).bound == pytest.approx(named, rel=2e-3)


@pytest.mark.slow
def test_the_averaging_bound_by_name_with_classes_padding_and_bad_input():
    mask, classes = np.arange(M + 50) < M, np.pad((LABELS + 1) // 2, (0, 50), constant_values=9)
    outputs = np.pad((OUTPUTS + 1) // 2, ((0, 50), (0, 0)))
    learn = functools.partial(ab.minimize_bound, bound="averaging", mask=mask, n_classes=3)
    found = jax.jit(jax.vmap(learn, (0, None)))(np.stack([outputs, outputs + 3]), classes)
    q, theta, n = np.asarray(found.weights[0], float), found.theta[0], found.n_draws[0]
    again = ab.averaging_bound(LABELS * (OUTPUTS @ q), ab.kl_divergence(q), theta, n)
    assert found.bound[0] == pytest.approx(float(again), rel=1e-4)
    assert found.bound[0] < 0.9 * lowest(np.ones(3) / 3)
    assert np.isnan([found.bound[1], *found.weights[1]]).all()


def test_what_cannot_be_minimised_is_named():
    with pytest.raises(ValueError, match="one theta fixed in advance"):
        ab.minimize_bound(OUTPUTS, LABELS, ab.fixed_averaging_bound)
    with pytest.raises(TypeError, match=r"must take \(margins, kl, theta, n_draws, delta\)"):
        ab.minimize_bound(OUTPUTS, LABELS, ab.tandem_bound)
    with pytest.raises(ValueError, match="class indices for dirichlet_margin"):
        ab.minimize_bound(np.full((4, 2, 2), 0.5), np.ones(4), "dirichlet_margin", n_classes=2)
