import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from avgbound_jax.posteriors.normal import Normal, kl, log_ratio, sample

POSTERIOR = Normal(
    {"a": np.array([0.5, -1.0]), "b": [np.array([[2.0]])]},
    {"a": np.array([0.3, 1.5]), "b": [np.array([[0.05]])]},
)
PRIOR = Normal({"a": np.array([0.0, 0.25]), "b": [np.ones((1, 1))]}, {"a": 1.0, "b": 2.0})
Q = stats.norm([0.5, -1.0, 2.0], [0.3, 1.5, 0.05])
P = stats.norm([0.0, 0.25, 1.0], [1.0, 1.0, 2.0])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_the_divergence_and_the_density_ratio_match_scipy(wrap):
    def integrand(z):
        w = Q.mean() + Q.std() * z
        return stats.norm.pdf(z) * (Q.logpdf(w) - P.logpdf(w)).sum()

    assert wrap(kl)(POSTERIOR, PRIOR) == pytest.approx(integrate.quad(integrand, -9, 9)[0], 1e-5)
    params, w = {"a": np.array([0.1, 0.7]), "b": [np.array([[2.1]])]}, [0.1, 0.7, 2.1]
    expected = (Q.logpdf(w) - P.logpdf(w)).sum()
    assert wrap(log_ratio)(params, POSTERIOR, PRIOR) == pytest.approx(expected, 1e-4)


def test_draws_are_normal_and_independent_across_leaves():
    keys = jax.random.split(jax.random.key(0), 4000)
    draws = jax.jit(jax.vmap(lambda key: sample(key, POSTERIOR)))(keys)
    z = (np.hstack([draws["a"], draws["b"][0][:, 0]]) - Q.mean()) / Q.std()
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov(z.T), np.eye(3), atol=0.08)


@pytest.mark.parametrize(
    ("posterior", "error", "message"),
    [
        (POSTERIOR.mean, TypeError, "must be a Normal"),
        (Normal(POSTERIOR.mean, 0.0), ValueError, "posterior.std must be positive"),
        (Normal(POSTERIOR.mean, {"a": 1.0}), ValueError, "one number, or a pytree like"),
        (Normal(POSTERIOR.mean, np.ones(2)), ValueError, r"std has shape \(2,\)"),
        (Normal({"a": np.zeros(1), "b": [np.ones((1, 1))]}, 1.0), ValueError, "shapes of prior"),
        (Normal({"a": np.zeros(2), "b": [jnp.tanh]}, 1.0), TypeError, "only arrays"),
        (Normal({"a": np.full(2, np.nan)}, 1.0), ValueError, "posterior.mean must be finite"),
        (Normal({}, 1.0), ValueError, "holds no arrays"),
    ],
)
def test_a_bad_gaussian_is_refused(posterior, error, message):
    with pytest.raises(error, match=message):
        kl(posterior, PRIOR)


def test_a_traced_bad_deviation_gives_nan():
    assert np.isnan(jax.jit(kl)(Normal(POSTERIOR.mean, -1.0), Normal(PRIOR.mean, -1.0)))
