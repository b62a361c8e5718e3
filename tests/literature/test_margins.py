import functools
import itertools
from math import ceil, exp, log, sqrt

import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import avgbound_jax as ab
import oracles
from avgbound_jax.bounds.published import margin as dirichlet
from avgbound_jax.bounds.published.first_order import smallest_majority
from avgbound_jax.primitives import tails as beta

pytestmark = pytest.mark.usefixtures("strict")

M = 4000
MARGINS = np.clip(np.random.default_rng(0).normal(0.7, 0.3, M), -1, 1)
Q, P = np.array([0.6, 0.3, 0.1]), np.array([0.2, 0.3, 0.5])
BOUNDS = {
    "kth": lambda margins, q, **kw: ab.kth_margin_bound(margins, len(q), 0.5, **kw),
    "biggs_guedj": lambda margins, q, **kw: ab.biggs_guedj_bound(margins, len(q), 0.5, **kw),
    "partition": lambda margins, q, **kw: ab.partition_bound(margins, q, **kw),
    "dirichlet": lambda margins, q, **kw: ab.dirichlet_margin_bound(margins, q, 0.5, 99.0, **kw),
    "exact": lambda margins, q, **kw: BOUNDS["dirichlet"](margins, q, exact=True, **kw),
    "twice": lambda margins, q, **kw: 2 * ab.stochastic_dirichlet_bound(margins, q, 99.0, **kw),
}
each_bound = pytest.mark.parametrize("bound", BOUNDS.values(), ids=BOUNDS)


def dirichlet_kl(alphas, betas):
    with mpmath.workdps(40):
        a, b = ([mpmath.mpf(float(x)) for x in v] for v in (alphas, betas))
        terms = (
            mpmath.loggamma(y)
            - mpmath.loggamma(x)
            + (x - y) * (mpmath.psi(0, x) - mpmath.psi(0, sum(a)))
            for x, y in zip(a, b, strict=True)
        )
        return float(mpmath.loggamma(sum(a)) - mpmath.loggamma(sum(b)) + sum(terms))


def kl_bound(rate, nats):
    return oracles.kl_inverse(rate, (nats + log(2 * sqrt(M) / 0.02)) / M)


@pytest.mark.usefixtures("nans_allowed")
def test_formulas(dtype):
    margins, q, p = (x.astype(dtype) for x in (MARGINS, Q, P))
    with_nan = np.where(np.arange(M) == 7, np.nan, margins)
    loss, wrong = np.mean(MARGINS <= 0.5), (1 - MARGINS) / 2
    stray, divergence = exp(-100 * 0.5**2 / 8), dirichlet_kl(99 * Q, 3 * P)
    kth = 32 * log(6) * log(2 * M**2 / log(3)) + log(3 * M / 0.02)
    drawn = stats.beta(99 * wrong + 1e-300, 99 * (1 - wrong))
    at_a_tie = stats.beta.sf(0.375, 49.5, 49.5)
    expected = {
        "kth": oracles.kl_inverse(loss, kth / M) + log(3) / M,
        "biggs_guedj": kl_bound(loss + 1 / M, ceil(32 * log(M)) * log(3)) + 1 / M,
        "partition": kl_bound(wrong.mean(), stats.entropy(Q, P)) / 0.6,
        "dirichlet": kl_bound(loss + stray, divergence) + stray,
        "exact": kl_bound(drawn.sf(0.375).mean(), divergence) / at_a_tie,
        "twice": 2 * kl_bound(drawn.sf(0.5).mean(), divergence),
    }
    for name, value in expected.items():
        prior = {} if name in ("kth", "biggs_guedj") else {"prior": p}
        bound = functools.partial(BOUNDS[name], q=q, delta=0.02, **prior)
        if dtype == np.float32:
            found, spoilt = jax.jit(jax.vmap(bound))(np.stack([margins, with_nan]))
            assert np.isnan(spoilt), name
        else:
            found = bound(margins)
        assert found.dtype == dtype
        assert found == pytest.approx(value, rel=1e-5 if dtype == np.float32 else 1e-10), name


def test_beta_arithmetic_at_every_scale(dtype):
    margins = np.array([-0.999, -0.3, -1e-3, 0, 1e-4, 0.01, 0.1, 0.5, 0.6, 0.999], dtype)
    wrong, tolerance = (1 - margins.astype(float)) / 2, 1e-4 if dtype == np.float32 else 1e-8
    tail, divergence = jax.jit(beta.wrong_majority), jax.jit(beta.dirichlet_divergence)
    for k in (0.1, 1, 7, 300, 1e4, 1e6):
        for level in np.array([0, 0.1, 0.5], dtype):
            expected = special.betainc(k * (1 - wrong), k * wrong, (1 + float(level)) / 2)
            np.testing.assert_allclose(tail(margins, dtype(k), level), expected, atol=tolerance)
        found = divergence(Q.astype(dtype), dtype(k), P.astype(dtype))
        assert found == pytest.approx(dirichlet_kl(k * Q, 3 * P), rel=tolerance)


def test_the_stray_term_covers_the_beta_tail(x64):
    """With the authors' exponent it would be 4.5e-5, below the tail of 7.6e-4."""
    theta, k, q = 0.2, 1000.0, np.ones(3)
    with_stray = float(ab.dirichlet_margin_bound(np.ones(M), q, theta, k, 0.02))
    tail = stats.beta.cdf(0.5 - theta / 4, k / 2, k / 2)
    assert with_stray >= kl_bound(tail, dirichlet_kl(k * q / 3, q)) + tail


def test_the_exact_form_is_the_lower_and_just_covers_a_vote_that_always_ties(x64):
    """Without the division by T(0), the last bound would be about 0.6."""
    for theta, k in itertools.product((0.2, 0.5, 1.0), (30.0, 1000.0)):
        bound = functools.partial(ab.dirichlet_margin_bound, MARGINS, Q, theta, k)
        assert bound(exact=True) <= bound() or bound() > 1
    assert 1 <= ab.dirichlet_margin_bound(np.zeros(M), np.ones(2), 0.2, 4.0, exact=True) < 1.06


@each_bound
def test_ties_are_errors_and_padding_is_ignored(x64, bound):
    mask = np.arange(M) < 3000
    assert bound(np.where(mask, 0.0, 1.0), np.array([1.0, 1.0, 2.0]), mask=mask) >= 1
    assert bound(MARGINS, Q, mask=mask) == bound(np.where(mask, MARGINS, -1), Q, mask=mask)


def test_a_memoriser_is_vacuous(x64):
    """Among 2¹² voters, one fits any 12 coin-flip labels. Its true error is ½."""
    margins, mask, prior = np.ones(M), np.arange(M) < 12, np.array([2, 4095, 4095]) / 8192
    assert ab.kth_margin_bound(margins, 4096, 0.99, mask=mask) >= 0.5
    assert ab.biggs_guedj_bound(margins, 4096, 0.99, mask=mask) >= 0.5
    for name, rest in itertools.product(list(BOUNDS)[2:], (1e-3, 0.01, 0.1)):
        q = np.array([1 - 2 * rest, rest, rest])
        assert BOUNDS[name](margins * (1 - 4 * rest), q, prior=prior, mask=mask) >= 0.5


def test_a_zero_weight_is_vacuous_unless_the_prior_shares_it(x64):
    """Published code computes a NaN divergence here, and drops it."""
    margins, q = np.ones(M), np.array([0.5, 0.5, 0])
    for name in ("dirichlet", "exact", "twice"):
        assert BOUNDS[name](margins, q) >= 1
        assert BOUNDS[name](margins, q + 1e-300) >= 1
        assert BOUNDS[name](margins, q, prior=q) < 0.11
        assert BOUNDS[name](margins, np.ones(3), prior=q) >= 1
    assert BOUNDS["partition"](margins, q) == pytest.approx(ab.first_order_bound(0.0, log(1.5), M))


def test_the_search_pays_for_theta_and_for_blending(x64):
    rows = MARGINS, np.ones(M, bool)
    bound, theta, k = map(float, dirichlet.tune_margin(*rows, Q, P, 0.05, 0.0))
    assert bound == pytest.approx(
        ab.dirichlet_margin_bound(MARGINS, Q, theta, k, 0.05 / 64, prior=P)
    )
    q = np.array([0.5, 0.5, 0])
    bound, theta, k = map(float, dirichlet.tune_margin(*rows, q, P, 0.02 * 64, 3.0))
    blend = 3 / (k + 3)
    stray = exp(-(k + 1) * (theta / 2 - blend * (1 + theta)) ** 2 / 2)
    divergence = dirichlet_kl(k * ((1 - blend) * q + blend * P), 3 * P)
    assert bound == pytest.approx(kl_bound(np.mean(theta >= MARGINS) + stray, divergence) + stray)


def test_smallest_majority_against_every_subset(dtype):
    rng, size = np.random.default_rng(1), 16
    subsets = np.array(list(itertools.product([0, 1], repeat=size)))
    exact = [np.arange(size) < 15, np.ones(size), np.eye(size)[3], np.append(30, np.ones(15))]
    exact += [rng.integers(1, 9, size) * (rng.permutation(size) < n) for n in (2, 3, 7, 13) * 3]
    loose = [rng.integers(low, 200, size) for low in (0, 150, 197) * 5]
    for is_exact, cases in ((True, exact), (False, loose)):
        for counts in cases:
            sums = subsets @ counts
            truth = sums[2 * sums >= counts.sum()].min() / counts.sum()
            found = float(jax.jit(smallest_majority)((counts / counts.sum()).astype(dtype)))
            assert (truth - 1e-5 if is_exact else 0.5) <= found <= truth


def test_bad_input_is_named(x64):
    for name, call in [
        ("theta", lambda: ab.kth_margin_bound(MARGINS, 3, 0)),
        ("n_voters", lambda: ab.biggs_guedj_bound(MARGINS, 0.5, 0.1)),
        ("theta", lambda: ab.dirichlet_margin_bound(MARGINS, Q, 1.5, 9, exact=True)),
        ("concentration", lambda: ab.dirichlet_margin_bound(MARGINS, Q, 0.1, 0)),
        ("margins", lambda: ab.stochastic_dirichlet_bound(2 * MARGINS, Q, 1)),
        ("weights", lambda: ab.partition_bound(MARGINS, -Q)),
        ("prior", lambda: ab.partition_bound(MARGINS, Q, prior=np.ones(2))),
    ]:
        with pytest.raises(ValueError, match=name):
            call()


def test_smallest_majority_in_a_batch():
    weights = np.random.default_rng(2).dirichlet(np.full(16, 0.2), 8).astype(np.float32)
    singly = [jax.jit(smallest_majority)(q) for q in weights]
    np.testing.assert_allclose(jax.jit(jax.vmap(smallest_majority))(weights), singly, atol=1e-6)
