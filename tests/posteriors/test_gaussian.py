import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import avgbound_jax as ab
from avgbound_jax.posteriors import axes, normal
from avgbound_jax.posteriors.normal import Normal, default_prior, kl, log_ratio, sample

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
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-6
    np.testing.assert_allclose(np.cov(z.T), np.eye(3), atol=0.11)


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


def test_keys_integers_booleans_and_frozen_leaves_stay_as_they_are():
    kept = {"key": jax.random.key(1), "order": jnp.arange(3), "on": np.ones(2, bool), "w": 2.0}
    std = dict.fromkeys(kept, 0.0) | {"moving": 1.0}
    prior, posterior = (Normal(kept | {"moving": np.full(2, x)}, std) for x in (0.0, 3.0))
    drawn = sample(jax.random.key(0), posterior)
    assert all((drawn[name] == leaf).all() for name, leaf in kept.items())
    assert (drawn["order"].dtype, drawn["on"].dtype) == (jnp.int32, bool)
    assert kl(posterior, prior) == 9
    assert log_ratio(drawn, posterior, prior) == pytest.approx(3 * drawn["moving"].sum() - 9)
    # Any of these could hold the labels for free.
    for change in ({"order": np.ones(3, "i")}, {"key": jax.random.key(2)}, {"w": 2.5}):
        moved = Normal(posterior.mean | change, std)
        with pytest.raises(ValueError, match="the prior's mean"):
            kl(moved, prior)
        assert np.isnan(jax.jit(kl)(moved, prior))


def turned_at_random(prior, seed):
    rng = np.random.default_rng(seed)

    def numbers(like):
        return jnp.asarray(rng.normal(size=like.shape), "f")

    def renewed(leaf):
        own = axes.own_axes(leaf, 1)
        return own.renewed(own.sketches(numbers(leaf)))

    zero = normal.zero_noise(prior)
    parts = (jax.tree.map(f, zero) for f in (renewed, numbers, lambda x: numbers(x) / 3 - 0.5))
    return jax.jit(normal.fitted)(prior, *parts)


def as_scipy(gaussian):
    """Its mean and covariance, from what it does to each unit vector of noise."""
    units = np.vstack([np.zeros(21, "f"), np.eye(21, dtype="f")]).reshape(-1, 7, 3)
    points = np.asarray(jax.jit(jax.vmap(gaussian.params))(units), float).reshape(-1, 21)
    root = points[1:] - points[0]
    return stats.multivariate_normal(points[0], root.T @ root)


@pytest.mark.slow
def test_every_kind_of_gaussian_is_compared_with_every_other_as_in_scipy(monkeypatch):
    monkeypatch.setattr(axes, "_MOST_AXES", 3)  # One side is turned whole, and one in part.
    rng = np.random.default_rng(0)
    mean, std, root = rng.normal(size=(7, 3)), rng.uniform(0.5, 2, (7, 3)), rng.random((21, 21))
    plain = normal.checked("", Normal(mean, std))
    full = normal.checked("", ab.Gaussian(0 * mean, root @ root.T / 9 + np.eye(21)))
    once = turned_at_random(plain, 1)
    twice = turned_at_random(once, 2)
    np.testing.assert_allclose(once.mean.ravel(), as_scipy(once).mean, atol=1e-5)
    np.testing.assert_allclose(once.std.ravel() ** 2, np.diag(as_scipy(once).cov), rtol=1e-4)

    @jax.jit
    def compared(q, p):
        w = q.params(noise := q.noise(jax.random.key(0)))
        return w, q.log_ratio(noise, p), log_ratio(w, q, p), kl(q, p)

    other = Normal(plain.mean + 1, plain.std)
    pairs = [(once, plain), (twice, once), (twice, plain), (once, other), (plain, once)]
    for pair in [*pairs, (full, plain), (once, full)]:
        (w, *ratios, divergence), (q, p) = compared(*pair), map(as_scipy, pair)
        ratio = q.logpdf(w.ravel()) - p.logpdf(w.ravel())
        spread = np.trace(np.linalg.solve(p.cov, q.cov)) / 2
        assert ratios == pytest.approx([ratio, ratio], rel=1e-4, abs=1e-3)
        assert divergence == pytest.approx(spread - p.logpdf(q.mean) - q.entropy(), rel=1e-4)


def test_the_default_prior_reads_only_shapes_and_charges_for_a_scale():
    prior, same = (default_prior({"w": np.full((16, 50), x), "b": np.zeros(3)}) for x in (0.0, 7.0))
    assert jax.tree.all(jax.tree.map(np.array_equal, prior, same))
    draws = jax.jit(jax.vmap(lambda key: sample(key, prior)))(
        jax.random.split(jax.random.key(0), 999)
    )
    assert stats.kstest(np.log(4 * np.std(draws["w"], (1, 2))), "norm").pvalue > 1e-6
    zero = normal.zero_noise(prior)
    own = jax.tree.map(lambda leaf: axes.own_axes(leaf, 10**6), zero)
    wider = normal.Fitted(
        None, None, prior, own, zero._replace(log_scales=jnp.arange(2.0) * 3), zero
    )
    assert kl(wider, prior) == 4.5
    with pytest.raises(ValueError, match="under the prior that is passed"):
        kl(wider, Normal(zero.weights, 1.0))


def test_each_side_takes_the_other_s_gaussian():
    mean, std = np.float32([1, -2]), np.float32([0.5, 3])
    ours, theirs = Normal(mean, std), ab.Gaussian(mean, std**2)
    assert ab.gaussian_kl(ours) == pytest.approx(kl(theirs, ab.Gaussian(0 * mean)))
    votes = ab.linear_votes(np.float32([[1, 0], [0, 1], [2, 1]]), [1, -1, 1])
    assert ab.certify(votes, ours).bound == ab.certify(votes, theirs).bound
