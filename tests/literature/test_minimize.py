import functools

import jax
import numpy as np
import pytest
from scipy import optimize, special

import avgbound_jax as ab
import oracles
from avgbound_jax.bounds.published.margin import THETAS
from avgbound_jax.bounds.published.second_order import MOMENT_BOUNDS, moment_bounds
from avgbound_jax.learners.published_search import minimize_moment_bound

pytestmark = pytest.mark.usefixtures("strict")

M = 1000
RNG = np.random.default_rng(0)
LABELS = RNG.choice([-1, 1], M)
OUTPUTS = LABELS[:, None] * np.where(RNG.random((M, 3)) < [0.1, 0.12, 0.2], -1, 1)
PRIOR = np.array([0.2, 0.3, 0.5])


def by_risks(bound, *names):
    def value(margins, q, _):
        wrong = (1 - margins) / 2
        risks = {"G": wrong, "J": wrong**2, "d": 2 * wrong * (1 - wrong)}
        kl = float(special.rel_entr(q, PRIOR).sum())
        return bound(*(float(risks[name].mean()) for name in names), kl, M, 0.05)

    return value


SMOOTH = {
    "first_order": by_risks(ab.first_order_bound, "G"),
    "tandem": by_risks(ab.tandem_bound, "J"),
    "chebyshev_cantelli": by_risks(ab.chebyshev_cantelli_bound, "G", "J"),
    "bennett": by_risks(ab.bennett_bound, "G", "J"),
    "unexpected_bernstein": by_risks(ab.unexpected_bernstein_bound, "G", "J"),
    "split_kl": by_risks(ab.split_kl_bound, "G", "J"),
    "c": by_risks(ab.c_bound, "G", "d"),
    "joint_c": by_risks(ab.joint_c_bound, "G", "d"),
    "stochastic_dirichlet": functools.partial(ab.stochastic_dirichlet_bound, prior=PRIOR),
}


def margins_of(weights):
    return np.clip(LABELS * (OUTPUTS @ np.asarray(weights)), -1, 1)


@pytest.mark.parametrize(
    "name", [n if n == "tandem" else pytest.param(n, marks=pytest.mark.slow) for n in SMOOTH]
)
def test_reaches_the_minimum_that_scipy_finds(x64, name):
    def value(x):
        q = special.softmax([*x[:2], 0])
        return float(SMOOTH[name](margins_of(q), q, float(np.exp(x[2]))))

    found = ab.minimize_bound(OUTPUTS, LABELS, name, prior=PRIOR, n_steps=200)
    q = np.asarray(found.weights)
    assert found.converged
    assert found.bound == pytest.approx(SMOOTH[name](margins_of(q), q, float(found.concentration)))
    search = optimize.minimize(value, [1, 0.5, 3], method="Nelder-Mead", options={"maxfev": 60})
    assert found.bound <= search.fun * 1.001


@pytest.mark.parametrize("name", MOMENT_BOUNDS)
def test_rates_alone_give_the_minimum_that_scipy_finds(x64, name):
    wrong = (LABELS[:, None] != OUTPUTS).astype(float)
    errors, joint = wrong.mean(0), wrong.T @ wrong / M
    rows, log_deltas = np.array([M, M / 2]), np.log([0.01, 0.03])

    def value(q):
        kl = special.rel_entr(q, PRIOR).sum().clip(0)
        bounds = jax.jit(moment_bounds)(q @ errors, q @ joint @ q, kl, rows, log_deltas)
        return float(bounds[MOMENT_BOUNDS.index(name)])

    found = minimize_moment_bound(MOMENT_BOUNDS.index(name), errors, joint, PRIOR, rows, log_deltas)
    search = optimize.minimize(lambda x: value(special.softmax(x)), np.zeros(3), tol=1e-10)
    assert value(np.asarray(found)) <= search.fun + 1e-7


def test_moment_bounds_use_xi_and_each_events_own_rows_and_share(x64):
    def upper(rate, nats, m, delta, toward=1):
        return oracles.kl_inverse(rate, (nats + np.log(oracles.xi(m) / delta)) / m, toward)

    low, high = upper(0.2, 1.5, 900, 0.01, 0), upper(0.2, 1.5, 900, 0.01)
    joint, mus = upper(0.06, 3, 400, 0.03), np.linspace(-2, 0.45, 245_001)
    cantelli = (joint - 2 * mus * np.where(mus < 0, high, low) + mus**2) / (0.5 - mus) ** 2
    risks, log_deltas = np.array([0.2, 0.06, 1.5]), np.log([0.01, 0.03])
    found = jax.jit(moment_bounds)(*risks, np.array([900.0, 400]), log_deltas)
    np.testing.assert_allclose(found, [2 * high, 4 * joint, cantelli.min()], rtol=1e-9)
    assert (jax.jit(moment_bounds)(*risks, np.zeros(2), log_deltas) >= 1).all()


@pytest.mark.slow
def test_dirichlet_margin_pays_for_its_threshold(x64):
    found = ab.minimize_bound(OUTPUTS, LABELS, "dirichlet_margin", prior=PRIOR, n_steps=200)
    q, settings = np.asarray(found.weights), (float(found.theta), float(found.concentration))
    again = ab.dirichlet_margin_bound(margins_of(q), q, *settings, 0.05 / 64, prior=PRIOR)
    assert found.converged
    assert found.bound == pytest.approx(again)
    # Following the best voter is a local minimum, above 0.15.
    assert np.mean(margins_of(q) <= 0) < found.bound < 0.12


@pytest.mark.slow
def test_exact_dirichlet_margin_pays_for_a_listed_threshold_and_nears_scipys_minimum(x64):
    def value(q, theta, k):
        options = {"prior": PRIOR, "exact": True}
        return float(ab.dirichlet_margin_bound(margins_of(q), q, theta, k, 0.05 / 64, **options))

    found = ab.minimize_bound(OUTPUTS, LABELS, "exact_dirichlet_margin", prior=PRIOR, n_steps=200)
    q, theta = np.asarray(found.weights), float(found.theta)
    assert found.converged
    assert theta in THETAS
    assert float(found.bound) == pytest.approx(value(q, theta, float(found.concentration)))
    search = optimize.minimize(
        lambda x: value(special.softmax([*x[:2], 0]), special.expit(x[2]), np.exp(x[3])),
        [0.1, 0.1, -1, 5],
        method="Nelder-Mead",
        options={"maxfev": 150},
    )
    assert np.mean(margins_of(q) <= 0) < found.bound <= search.fun * 1.005


@pytest.mark.slow
def test_a_million_rows_give_finite_weights():
    """Published code returns NaN weights for these risks."""
    outputs = np.where(np.arange(10**6)[:, None] < [300_000, 350_000, 400_000], -1, 1)
    found = ab.minimize_bound(outputs.astype(np.int8), np.ones(10**6), "first_order", n_steps=10)
    np.testing.assert_allclose(found.weights, [1, 0, 0], atol=1e-4)
    assert found.weights.dtype == np.float32
    assert found.bound == pytest.approx(0.6045, abs=1e-4)


@pytest.mark.usefixtures("nans_allowed")
def test_a_batch_with_padding_a_zero_prior_and_failures():
    mask = np.arange(M) < 750
    padded = np.where(mask[:, None], OUTPUTS, -LABELS[:, None])
    outputs = np.stack([OUTPUTS, padded, OUTPUTS * 0, OUTPUTS * 2])
    learn = functools.partial(
        ab.minimize_bound, labels=LABELS, prior=np.array([0, 1, 1]), mask=mask
    )
    found = jax.device_get(jax.jit(jax.vmap(learn))(outputs))
    assert found.converged.tolist() == [True, True, False, False]
    np.testing.assert_allclose(found.weights[0], found.weights[1], atol=1e-6)
    assert found.weights[0, 0] == 0
    assert found.bound[2] > 1
    assert np.isnan([found.bound[3], *found.weights[3]]).all()


def test_too_few_steps_are_reported():
    assert not ab.minimize_bound(OUTPUTS, LABELS, n_steps=2).converged


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="bound must be one of"):
        ab.minimize_bound(OUTPUTS, LABELS, "second_order")
    for name in ("dirichlet_margin", "exact_dirichlet_margin"):
        with pytest.raises(ValueError, match=f"outputs must be -1 or 1 for {name}"):
            ab.minimize_bound(OUTPUTS / 2, LABELS, name)
    with pytest.raises(ValueError, match="steps"):
        ab.minimize_bound(OUTPUTS, LABELS, n_steps=0)
