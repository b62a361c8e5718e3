import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import avgbound_jax as ab
import oracles
from avgbound_jax.certificates.search import classifier as gaussian

pytestmark = pytest.mark.usefixtures("strict")

rng = np.random.default_rng(0)
FEATURES = rng.normal(size=(200, 3)) * [1, 4, 0.5]
W = np.array([1.0, -0.3, 1.0])
CLEAN = np.sign(FEATURES @ W)
NOISY = CLEAN * np.where(np.arange(200) % 12 == 0, -1, 1)


def cosine(a, b):
    return np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(
    ("labels", "noise", "slack"), [(CLEAN, 0.0, 0.0), (NOISY, 0.1, 0.2), (NOISY, 0.0, 0.5)]
)
@pytest.mark.parametrize(("m", "tolerance"), [(1, 0.03), (60, 0.13)])
def test_bayes_point_agrees_with_sampling_the_version_space(labels, noise, slack, m, tolerance):
    """On one row EP is exact. On more it is close in direction, but too narrow."""
    fit = ab.bayes_point(FEATURES, labels, noise=noise, slack=slack, mask=np.arange(200) < m)
    rows = (labels[:, None] * FEATURES / np.linalg.norm(FEATURES, axis=1, keepdims=True))[:m]
    # Few of the prior's own draws would fit 60 rows, so a wide proposal is drawn and reweighted.
    mean, covariance = (np.asarray(part, float) for part in fit.posterior)
    proposal = stats.multivariate_normal(mean, 4 * covariance)
    voters = proposal.rvs(100_000, np.random.default_rng(1))
    right = special.ndtr(voters @ rows.T / (slack + 1e-12))
    chances = (noise + (1 - 2 * noise) * right).prod(1)
    chances *= np.exp(-(voters**2).sum(1) / 2 - proposal.logpdf(voters))
    kept = voters[np.random.default_rng(2).choice(len(voters), 20_000, p=chances / chances.sum())]
    assert fit.converged
    assert cosine(fit.posterior.mean, kept.mean(0)) > 0.998
    np.testing.assert_allclose(fit.posterior.mean, kept.mean(0), atol=tolerance)
    ratios = np.linalg.eigvals(covariance @ np.linalg.inv(np.cov(kept.T))).real
    assert (0.9 if m == 1 else 0.2) < ratios.min() <= ratios.max() < (1.1 if m == 1 else 1.5)
    bayes_classifier = np.sign(np.sign(FEATURES @ kept.T).mean(1))
    assert (ab.linear_predict(FEATURES, fit.posterior) == bayes_classifier).mean() >= 0.97


def test_bayes_point_reports_failure():
    assert not ab.bayes_point(FEATURES, NOISY, slack=0.0).converged
    cut_short = ab.bayes_point(FEATURES, CLEAN, max_steps=1)
    assert (cut_short.converged, cut_short.n_steps) == (False, 1)


@pytest.mark.parametrize(("labels", "penalty"), [(NOISY, 0.3), (CLEAN, None)])
@pytest.mark.parametrize(("wide", "tolerance"), [(False, 2e-3), (True, 1e-6)])
def test_med_agrees_with_a_convex_solver(labels, penalty, wide, tolerance):
    first = np.arange(200) < 20
    with jax.enable_x64(wide):
        fit = ab.linear_med(FEATURES, labels, 0.5, penalty=penalty, mask=first)
    rows = (labels[:, None] * FEATURES)[first]
    dual = optimize.minimize(
        lambda lam: (((lam @ rows) ** 2).sum() / 2 - lam.sum() / 2, rows @ (lam @ rows) - 0.5),
        np.zeros(20),
        jac=True,
        bounds=[(0, penalty)] * 20,
        method="SLSQP",
        options={"ftol": 1e-15, "maxiter": 1000},
    )
    assert fit.converged
    np.testing.assert_allclose(fit.posterior.mean, dual.x @ rows, atol=tolerance)
    np.testing.assert_allclose(fit.multipliers, np.pad(dual.x, (0, 180)), atol=10 * tolerance)


def test_med_reports_a_margin_out_of_reach():
    assert not ab.linear_med(FEATURES, NOISY, penalty=np.inf).converged


def slow_bound(labels, mean, root, n):
    rows = labels[:, None] * FEATURES
    margins = 2 * stats.norm.cdf(rows @ mean / np.linalg.norm(rows @ root, axis=1)) - 1
    kl = ((root**2).sum() + mean @ mean - 3) / 2 - np.linalg.slogdet(root)[1]
    return oracles.exact_averaging_bound(margins, kl, 1.0, int(n))


def assert_local_minimum(fit, labels, free):
    """`free` marks the entries of the covariance's root that may move, or is one common factor."""
    mean, covariance = (np.asarray(part, float) for part in fit.posterior)
    root = np.linalg.cholesky(covariance if covariance.ndim == 2 else covariance * np.eye(3))
    assert fit.converged
    assert fit.bound == pytest.approx(slow_bound(labels, mean, root, fit.n_draws), rel=1e-4)
    generator = np.random.default_rng(0)
    for _ in range(4):
        shift = 0.03 * root @ generator.normal(size=3)
        stretch = 0.03 * root @ (free * generator.normal(size=(3, 3) if free.any() else ()))
        for sign in (1, -1):
            moved = slow_bound(labels, mean + sign * shift, root + sign * stretch, fit.n_draws)
            assert moved > fit.bound * (1 - 1e-4)


@pytest.mark.parametrize("labels", [NOISY, CLEAN])
@pytest.mark.slow
def test_learned_posterior_is_a_minimum(labels):
    assert_local_minimum(ab.learn_gaussian(FEATURES, labels), labels, np.tri(3))


@pytest.mark.usefixtures("nans_allowed")
@pytest.mark.slow
def test_learn_gaussian_batches_with_padding_and_follows_its_dtype(x64):
    padded = np.pad(FEATURES, ((0, 9), (0, 0)), constant_values=5).astype(np.float32)
    labels, mask = np.pad(NOISY, (0, 9), constant_values=1), np.arange(209) < 200

    def fit(delta):
        return ab.learn_gaussian(padded, labels, covariance="isotropic", delta=delta, mask=mask)

    fits = jax.tree.map(np.asarray, jax.jit(jax.vmap(fit))(np.array([0.05, -1])))
    assert (fits.posterior.covariance.shape, fits.bound.dtype) == ((2,), np.float32)
    assert_local_minimum(jax.tree.map(lambda leaf: leaf[0], fits), NOISY, np.zeros((3, 3)))
    assert np.isnan(fits.bound[1])
    assert not fits.converged[1]


def test_stabilize_chooses_the_scale_for_the_mixtures_own_margins():
    classifiers = np.stack([W, 50 * np.array([1.0, -0.2, 0.5])])
    fit = ab.stabilize(FEATURES, NOISY, classifiers, np.array([3.0, 1.0]))
    directions = classifiers / np.linalg.norm(classifiers, axis=1, keepdims=True)
    cosines = NOISY[:, None] * FEATURES @ directions.T / np.linalg.norm(FEATURES, axis=1)[:, None]

    def bound(scale):
        margins = (2 * stats.norm.cdf(scale * cosines) - 1) @ [0.75, 0.25]
        kl = 1.5 * np.log1p(scale**2 / 3)
        return oracles.exact_averaging_bound(margins, kl, 1.0, int(fit.n_draws))

    means, variances, weights = (np.asarray(part, float) for part in fit.posterior)
    scale = np.linalg.norm(means[0]) / variances[0] ** 0.5
    np.testing.assert_allclose(means / variances[:, None] ** 0.5, scale * directions, rtol=1e-5)
    assert (weights.tolist(), bool(fit.converged)) == ([0.75, 0.25], True)
    assert fit.bound == pytest.approx(bound(scale), rel=1e-4)
    assert fit.bound < min(bound(scale * 1.3), bound(scale / 1.3))


def test_learners_follow_the_features_dtype(dtype):
    def posteriors(features):
        fits = [learner(features, CLEAN) for learner in (ab.bayes_point, ab.linear_med)]
        return [fit.posterior for fit in (*fits, ab.stabilize(features, CLEAN, W))]

    shapes = jax.eval_shape(posteriors, FEATURES.astype(dtype))
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes)} == {np.dtype(dtype)}
    assert [posterior.mean.shape for posterior in shapes] == [(3,)] * 3


@pytest.mark.usefixtures("nans_allowed")
@pytest.mark.slow
def test_learners_batch_and_pass_on_nan():
    def means(features):
        return [f(features, CLEAN).posterior.mean for f in (ab.bayes_point, ab.linear_med)]

    for good, bad in jax.jit(jax.vmap(means))(np.stack([FEATURES, FEATURES * np.nan])):
        assert cosine(good, W) > 0.98
        assert np.isnan(bad).all()


@pytest.mark.parametrize("limits", [(3, 3), (2, 3), (2, 2)], ids=["full", "rotated", "diagonal"])
@pytest.mark.slow
def test_learn_beats_given_classifiers_and_verifies(limits, monkeypatch):
    monkeypatch.setattr(gaussian, "_MOST_FOR_FULL", limits[0])
    monkeypatch.setattr(gaussian, "_MOST_FOR_ROTATED", limits[1])
    votes = ab.linear_votes(FEATURES * 1e100, NOISY)
    cert = ab.learn(jax.random.key(0), votes)
    ab.verify(cert, votes)
    assert cosine(cert.weights, W) > 0.95
    rivals = W, ab.bayes_point(FEATURES, NOISY).posterior, ab.linear_med(FEATURES, NOISY).posterior
    assert 1 / 12 < cert.bound < min(ab.certify(votes, rival).bound for rival in rivals)


@pytest.mark.parametrize("features", [0 * FEATURES, FEATURES], ids=["zeros", "coin flips"])
@pytest.mark.slow
def test_learn_finds_nothing_where_there_is_nothing(features):
    votes = ab.linear_votes(features, np.random.default_rng(3).choice([-1, 1], 200))
    cert = ab.learn(jax.random.key(0), votes)
    ab.verify(cert, votes)
    assert cert.bound > 0.5


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ab.bayes_point(FEATURES, CLEAN, noise=0.5), "noise"),
        (lambda: ab.bayes_point(FEATURES, CLEAN, slack=-1), "slack"),
        (lambda: ab.bayes_point(FEATURES, CLEAN > 0), "-1 or 1"),
        (lambda: ab.linear_med(FEATURES, CLEAN, 0), "theta"),
        (lambda: ab.linear_med(FEATURES, CLEAN, penalty=0), "penalty"),
        (lambda: ab.learn_gaussian(FEATURES, CLEAN, covariance="dense"), "covariance"),
        (lambda: ab.learn_gaussian(FEATURES, CLEAN, n_draws=(1, 2.5)), "n_draws"),
        (lambda: ab.stabilize(FEATURES, CLEAN, W[1:]), "classifiers"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
