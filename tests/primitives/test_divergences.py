import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles
from avgbound_jax.primitives.divergences import log_xi

pytestmark = pytest.mark.usefixtures("strict")

WEIGHTS, PRIOR = np.array([0.6, 0.3, 0.1, 0.0]), np.array([0.1, 0.25, 0.35, 0.3])


def test_against_scipy(variant, dtype):
    q, p, rtol = WEIGHTS.astype(dtype), PRIOR.astype(dtype), 20 * np.finfo(dtype).eps
    np.testing.assert_allclose(variant(ab.entropy)(q), stats.entropy(WEIGHTS), rtol)
    np.testing.assert_allclose(variant(ab.kl_divergence)(q, p), stats.entropy(WEIGHTS, PRIOR), rtol)
    assert ab.kl_divergence(q).dtype == ab.urn_divergence(q, None, 5, 2.0).dtype == dtype


def test_kl_at_the_edges():
    assert 0 <= ab.kl_divergence(np.full(10_000, 1e-4)) < 1e-10
    assert ab.kl_divergence(PRIOR, WEIGHTS) == np.inf
    assert ab.kl_divergence(np.array([3e38, 3e38, 0, 0])) == pytest.approx(np.log(2))
    assert ab.urn_divergence(PRIOR, WEIGHTS, 5, 2.0) == np.inf
    for function in (ab.entropy, ab.kl_divergence, lambda q: ab.urn_divergence(q, PRIOR, 9, 2.0)):
        assert np.isfinite(jax.grad(function)(jnp.array([1.0, 0, 0, 0]))).all()


@pytest.mark.parametrize("m", [1, 2, 10, 511, 3000, 3001, 100_000])
def test_xi_is_its_defining_sum(x64, m):
    np.testing.assert_allclose(log_xi(m), np.log(oracles.xi(m)), rtol=1e-12)


@pytest.mark.parametrize("strength", [0.05, 1.5, 300.0, 1e9, np.inf])
@pytest.mark.parametrize("n", [1, 2, 7])
def test_urn_against_enumeration(dtype, n, strength):
    found = ab.urn_divergence(WEIGHTS.astype(dtype), PRIOR.astype(dtype), n, strength)
    expected = oracles.urn_divergence(WEIGHTS, PRIOR, n, strength)
    np.testing.assert_allclose(found, expected, atol=2000 * np.finfo(dtype).eps)


def test_urn_with_many_draws(dtype):
    n, strength, i = 4096, 8.0, np.arange(4096)[:, None]
    expected = -n * stats.entropy(WEIGHTS) + np.log(strength + i).sum()
    expected -= (stats.binom.sf(i, n, WEIGHTS) * np.log(strength * PRIOR + i)).sum()
    found = ab.urn_divergence(WEIGHTS.astype(dtype), PRIOR.astype(dtype), n, strength)
    np.testing.assert_allclose(found, expected, atol=0.03 if dtype == np.float32 else 1e-8)


@pytest.mark.usefixtures("nans_allowed")
def test_urn_refuses_a_fractional_n():
    with pytest.raises(ValueError, match="n_draws"):
        ab.urn_divergence(WEIGHTS, PRIOR, 2.5, 1.0)
    assert np.isnan(jax.jit(ab.urn_divergence)(WEIGHTS, PRIOR, 2.5, 1.0))
