import jax
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab

pytestmark = pytest.mark.usefixtures("strict")


@pytest.mark.parametrize("n", [1, 2, 7, 100, 10_000, 1_000_000])
def test_tail_against_scipy(dtype, n):
    near_half = 0.5 + np.linspace(-0.49, 0.49, 20) * min(1, 5 / np.sqrt(n))
    w = np.r_[0, 1e-9, 1e-4, 0.1, 0.25, near_half, 0.9, 0.9999, 1].astype(dtype)[:, None]
    k = np.array([0, 1, 2, n // 4, n // 2, n // 2 + 1, n, n + 1])
    found, eps = ab.binomial_tail(w, n, k), np.finfo(dtype).eps
    assert found.dtype == dtype
    expected = stats.binom.sf(k - 1, n, w.astype(float))
    np.testing.assert_allclose(found, expected, rtol=(200 + 8 * n**0.5) * eps, atol=eps)


def test_tail_gradient_is_the_beta_density(x64):
    w = np.array([0, 0.2, 0.5, 1])
    for n, k in [(1, 1), (9, 1), (9, 4), (9, 9)]:
        found = jax.vmap(jax.grad(ab.binomial_tail), (0, None, None))(w, n, k)
        np.testing.assert_allclose(found, stats.beta.pdf(w, k, n - k + 1), rtol=1e-10)


@pytest.mark.slow
def test_counts_are_multinomial():
    weights, n = np.array([0.5, 0, 0.3, 0.2, 0]), 4
    keys = jax.random.split(jax.random.key(0), 20_000)
    counts = jax.jit(jax.vmap(ab.sample_vote, (0, None, None)))(keys, weights, n)
    seen, times = np.unique(counts, axis=0, return_counts=True)
    expected = len(keys) * stats.multinomial.pmf(seen, n, weights)
    assert stats.chisquare(times, expected).pvalue > 1e-6


@pytest.mark.parametrize("n_voters", [1, 1000])
def test_counts_sum_to_n(n_voters):
    assert ab.sample_vote(jax.random.key(1), np.ones(n_voters), 12_345).sum() == 12_345


@pytest.mark.usefixtures("nans_allowed")
def test_a_traced_fractional_n_draws_nothing():
    assert not jax.jit(ab.sample_vote)(jax.random.key(0), np.ones(3), 2.5).any()
