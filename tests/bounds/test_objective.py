import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles
import pools
from avgbound_jax.bounds.smooth import smooth_divergence

pytestmark = pytest.mark.usefixtures("strict")

VOTES = ab.hard_votes(*pools.predictions(n_rows=2000))


@pytest.mark.parametrize(
    ("n", "strength"), [(1, 1.0), (9, 3.0), (200, 0.5), (200, 300.0), (5000, 8.0)]
)
def test_the_smooth_divergence_is_close(x64, n, strength):
    q, p = np.random.default_rng(0).dirichlet(np.full(30, 0.3)), np.full(30, 1 / 30)
    exact = float(ab.urn_divergence(q, p, n, strength))
    assert smooth_divergence(q, np.log(q), p, n, strength) == pytest.approx(exact, rel=0.06)


@pytest.mark.slow
def test_descending_on_it_lowers_the_certificate():
    outputs, optimizer = VOTES.outputs(), optax.adam(0.1)

    def loss(logits):
        weights = jax.nn.softmax(logits)
        margins = ab.margins(outputs, jnp.ones(2000), weights)
        return ab.averaging_objective(margins, weights, 0.1, 500.5, 16.0)

    def step(_, state):
        slope = jax.grad(loss)(state[0])
        with jax.numpy_dtype_promotion("standard"):  # For Optax.
            updates, moments = optimizer.update(slope, state[1])
        return state[0] + updates, moments

    start = -jnp.linspace(0, 2, 12)
    logits, _ = jax.lax.fori_loop(0, 100, step, (start, optimizer.init(start)))
    assert ab.certify(VOTES, np.exp(logits)).bound < ab.certify(VOTES, np.exp(start)).bound / 2


@pytest.mark.usefixtures("nans_allowed")
def test_zero_weights_dtype_and_bad_input(dtype):
    weights, margins = pools.WEIGHTS.astype(dtype), np.linspace(-1, 1, 50, dtype=dtype)
    both = jax.jit(jax.value_and_grad(ab.averaging_objective, range(5)))
    value, gradients = both(margins, weights, 0.2, 30.0, 4.0)
    assert value.dtype == dtype
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert np.isnan(both(margins, weights, 0.2, 0.5, 4.0)[0])
    assert np.isnan(both(margins, weights, 0.0, 30.0, 4.0)[0])


def test_rivals_see_a_plurality_that_margins_miss(x64):
    """The true class has 0.4 of the vote on every row, and six rivals have 0.1 each."""
    outputs, labels = np.tile(np.arange(7), (2000, 1)), np.zeros(2000)

    @jax.jit
    @jax.value_and_grad
    def both(q, with_rivals):
        margins, rivals = (f(outputs, labels, q, 7) for f in (ab.margins, ab.rival_margins))
        rivals = jnp.where(with_rivals, rivals, -1)
        return ab.averaging_objective(margins, q, 0.2, 200.0, 7.0, rivals=rivals)

    q = np.array([0.4] + [0.1] * 6)
    (value, slope), (without, _) = both(q, True), both(q, False)
    loss = 6 * stats.norm.sf(0.2 * np.sqrt(200 / 0.911))
    nats = float(ab.urn_divergence(q, None, 200, 7.0)) + np.log(2 * np.sqrt(2000) / 0.05)
    expected = oracles.kl_inverse(loss, nats / 2000) / stats.norm.cdf(0.1 * np.sqrt(200))
    assert float(value) == pytest.approx(expected, rel=0.01)
    assert without > 1
    assert slope[0] < 0


@pytest.mark.usefixtures("nans_allowed")
def test_a_padded_minibatch_stands_for_all_rows(dtype, variant):
    batch, weights = np.linspace(-0.2, 1, 10, dtype=dtype), pools.WEIGHTS.astype(dtype)
    padded, mask = np.r_[batch, np.full(40, -1, dtype)], np.arange(50) < 10

    @variant
    def value(n_rows):
        return ab.averaging_objective(padded, weights, 0.2, 30.0, 4.0, mask=mask, n_rows=n_rows)

    whole = float(ab.averaging_objective(np.tile(batch, 5), weights, 0.2, 30.0, 4.0))
    assert value(50).dtype == dtype
    assert float(value(50)) == pytest.approx(whole, rel=1e-5)
    assert value(10) == value(None) > 1.2 * whole


@pytest.mark.parametrize(
    ("name", "bad"), [("n_rows", [0, 2.5, np.inf, np.nan]), ("hinge", [-1, np.inf, np.nan])]
)
@pytest.mark.usefixtures("nans_allowed")
def test_bad_options(name, bad):
    def value(option):
        return ab.averaging_objective(np.ones(50), pools.WEIGHTS, 0.2, 30.0, 4.0, **{name: option})

    for option in [*bad, np.ones(2)]:
        with pytest.raises(ValueError, match=name):
            value(option)
    assert np.isnan(jax.jit(jax.vmap(value))(np.array(bad))).all()


@pytest.mark.parametrize(
    ("rivals", "shortfall"),
    [(None, (1.0 + 0.3) / 3), (np.array([[1, -0.8], [0.2, 0.3], [1, 0.7], [-1, -1]]), 0.9 / 3)],
)
def test_the_hinge_reaches_a_row_that_the_tail_does_not(x64, rivals, shortfall):
    @jax.jit
    def both(margins, rivals, hinge):
        def value(margins, rivals):
            options = {"mask": np.arange(4) < 3, "rivals": rivals, "n_rows": 900, "hinge": hinge}
            return ab.averaging_objective(margins, np.ones(2), 0.2, 200.0, 2.0, **options)

        found, slopes = jax.value_and_grad(value, (0, 1))(margins, rivals)
        return found, sum(slope[0].sum() for slope in jax.tree.leaves(slopes))

    margins, slope = np.array([-0.9, -0.2, 0.6, -1]), 2 * np.sqrt(200) * stats.norm.pdf(0)
    (plain, flat), (hinged, steep) = (both(margins, rivals, hinge) for hinge in (0.0, 2.0))
    assert float(hinged - plain) == pytest.approx(slope * shortfall)
    assert abs(flat) < 1e-20
    assert float(steep) == pytest.approx(-slope / 3)


def test_networks_stall_without_the_hinge_and_match_logistic_loss_with_it():
    """A fifth of the rows lie outside a ball, so no small change to a constant vote finds them."""
    rng, optimizer = np.random.default_rng(0), optax.adam(optax.linear_schedule(0.05, 0, 400))
    x = rng.normal(size=(2000, 3)).astype(np.float32)
    y = np.where((x**2).sum(1) > stats.chi2.isf(0.2, 3), 1, -1).astype(np.float32)
    first, last = rng.normal(size=(3, 8, 8)) / 2, rng.normal(size=(8, 8)) / 40
    start = [jnp.float32(leaf) for leaf in (first, np.zeros((8, 8)), last, np.zeros(8))]

    def scores(nets, x):
        hidden = jax.nn.relu(jnp.tensordot(x, nets[0], 1) + nets[1][None])
        return (hidden * nets[2][None]).sum(2) + nets[3][None]

    @jax.jit
    def held_error(hinge, logistic):
        def loss(nets, x, y):
            margins = ab.margins(jnp.tanh(scores(nets, x)), y, jnp.ones(8))
            options = {"n_rows": 1000, "hinge": hinge}
            ours = ab.averaging_objective(margins, jnp.ones(8), 0.3, 100.0, 8.0, **options)
            theirs = jax.nn.softplus(-2 * y[:, None] * scores(nets, x)).mean()
            return jnp.where(logistic, theirs, ours)

        def step(state, batch):
            slopes = jax.grad(loss)(state[0], *batch)
            with jax.numpy_dtype_promotion("standard"):  # For Optax.
                updates, moments = optimizer.update(slopes, state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        rows = rng.integers(1000, size=(400, 64))
        (nets, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), (x[rows], y[rows]))
        return ab.vote_error(jnp.tanh(scores(nets, x[1000:])), y[1000:], jnp.ones(8))

    plain, hinged, logistic = held_error(0.0, False), held_error(1.0, False), held_error(0.0, True)
    assert float(plain) == pytest.approx((y[1000:] > 0).mean(), abs=0.005)
    assert hinged < logistic + 0.02 < 0.07
