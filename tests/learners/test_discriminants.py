import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import avgbound_jax as ab

pytestmark = pytest.mark.usefixtures("strict")

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
LABELS = np.where(RNG.random(40_000) < 0.25, 1, -1)
NORMAL = RNG.normal(size=(40_000, 3)) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 2]] + LABELS[:, None]
CODES = RNG.binomial(2, np.where(LABELS[:, None] > 0, [0.8, 0.5, 0.3], 0.3))


@pytest.mark.parametrize("diagonal", [False, True])
def test_gaussian_discriminants_are_log_likelihood_ratios(diagonal, x64):
    models = ab.gaussian_models(KEY, NORMAL, LABELS, 6, n_columns=2, diagonal=diagonal)
    found = models.discriminants(NORMAL[:5])
    for j, (columns, means, covariances, bias) in enumerate(zip(*models, strict=True)):
        logs = [
            multivariate_normal(means[c], covariances[c]).logpdf(NORMAL[:5, columns])
            for c in (0, 1)
        ]
        np.testing.assert_allclose(found[:, j], logs[1] - logs[0] + bias)
        truth = np.array([[1, 0.5, 0], [0.5, 1.25, 0], [0, 0, 4]])[np.ix_(columns, columns)]
        np.testing.assert_allclose(means, [[-1, -1], [1, 1]], atol=0.3)
        np.testing.assert_allclose(covariances[0], truth * (np.eye(2) if diagonal else 1), atol=0.3)
        assert bias == pytest.approx(np.log(1 / 3), abs=0.15)


def test_constant_features_and_an_absent_class_stay_finite(x64):
    features = NORMAL * [1, 0, 0]
    models = ab.gaussian_models(KEY, features, np.ones(40_000), 6, n_columns=2)
    assert np.isfinite(models.discriminants(NORMAL[:5])).all()


def test_naive_bayes_discriminants_and_their_limit_on_every_row(x64):
    models = ab.naive_bayes_models(KEY, CODES, LABELS, 6, n_columns=2, n_values=3)
    rows = np.array(list(itertools.product(range(3), repeat=3)))
    found = models.discriminants(rows)
    for j, (columns, table, bias) in enumerate(zip(*map(np.asarray, models), strict=True)):
        likelihoods = table[:, [0, 1], rows[:, columns]].prod(2)
        np.testing.assert_allclose(found[:, j], np.log(likelihoods[1] / likelihoods[0]) + bias)
        np.testing.assert_allclose(table[0], [[0.49, 0.42, 0.09]] * 2, atol=0.05)
    assert 0.999 < abs(ab.bounded_outputs(found, models.limit)).max() <= 1


@pytest.mark.slow
def test_pools_batch_over_keys():
    def scores(key):
        gaussians = ab.gaussian_models(key, NORMAL, LABELS, 4)
        counts = ab.naive_bayes_models(key, CODES, LABELS, 4, n_values=3)
        return jnp.hstack([gaussians.discriminants(NORMAL), counts.discriminants(CODES)])

    found = jax.jit(jax.vmap(scores))(jax.random.split(KEY))
    assert (found[0] != found[1]).any()
    assert ((np.sign(found) == LABELS[:, None]).mean(1) > 0.8).all()


@pytest.mark.usefixtures("nans_allowed")
def test_unbounded_discriminants_need_a_limit_or_clipping():
    values = np.array([[1.0, -8.0, np.inf]])
    with pytest.raises(ValueError, match="unbounded discriminants cannot be certified"):
        ab.bounded_outputs(values)
    with pytest.raises(ValueError, match="clip=True if they are unbounded"):
        ab.bounded_outputs(values, 4.0)
    assert ab.bounded_outputs(values, 4.0, clip=True).tolist() == [[0.25, -1, 1]]
    np.testing.assert_array_equal(
        jax.jit(ab.bounded_outputs)(values, 4.0), [[0.25, np.nan, np.nan]]
    )


STATED = ab.GaussianModels(np.array([[1]]), np.zeros((1, 2, 1)), np.ones((1, 2, 1, 1)), np.zeros(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: STATED.discriminants(np.ones((2, 1))), "among the 1 columns"),
        (lambda: STATED.discriminants(np.full((2, 2), np.nan)), "features must be finite"),
        (lambda: STATED._replace(means=np.zeros(2)).discriminants(np.ones((2, 2))), "means"),
        (
            lambda: STATED._replace(covariances=-STATED.covariances).discriminants(np.ones((2, 2))),
            "positive definite",
        ),
        (lambda: ab.naive_bayes_models(KEY, CODES, LABELS), "from 0 to 1"),
        (lambda: ab.bounded_outputs([[np.nan]], 1.0, clip=True), "NaN"),
    ],
)
@pytest.mark.usefixtures("nans_allowed")
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
