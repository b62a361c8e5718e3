import dataclasses
import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import avgbound_jax as ab
import oracles
from avgbound_jax import VerificationError, certify, verify
from avgbound_jax.bounds import shares
from avgbound_jax.learners.linear_posteriors import BayesPoint

rng = np.random.default_rng(0)
FEATURES = rng.normal(size=(400, 3)) * [1, 3, 0.3]
W = np.array([1.0, -0.5, 2.0])
LABELS = np.sign(FEATURES @ W + 0.2 * rng.normal(size=400))
VOTES = ab.linear_votes(FEATURES, LABELS)
ROOT = np.tril(rng.normal(size=(3, 3))) + 2 * np.eye(3)
CLASSIFIERS = {
    "vector": W,
    "diagonal": ab.Gaussian(W, [1.0, 0.1, 3.0]),
    "full": ab.Gaussian(W, ROOT @ ROOT.T),
    "mixture": ab.GaussianMixture([9 * W, [9.0, -5, 10]], [1.0, 0.5], [3, 1]),
    "full_mixture": ab.GaussianMixture([30 * W, W], [ROOT @ ROOT.T, np.eye(3)], [9, 1]),
}


def slow_bound(cert, labels):
    """The certificate's own event, at 40 digits, with every covariance as a matrix."""
    terms, m = cert.evidence, cert.n_rows
    n, k, wrong, kl = terms.n_draws, terms.n_wrong, [0] * m, 0
    with mpmath.workdps(40):
        for mean, cov, weight in zip(terms.means, terms.covariances, terms.mixture, strict=True):
            cov = mpmath.matrix((cov if cov.ndim == 2 else cov * np.eye(3)).tolist())
            mean, trace = mpmath.matrix(mean.tolist()), sum(cov[i, i] for i in range(3))
            kl += weight * (trace + mpmath.norm(mean) ** 2 - 3 - mpmath.log(mpmath.det(cov))) / 2
            for i, row in enumerate(FEATURES * labels[:, None]):
                x = mpmath.matrix(row.tolist())
                wrong[i] += weight * mpmath.ncdf(-(mean.T * x)[0] / mpmath.sqrt((x.T * cov * x)[0]))
    loss = stats.binom.sf(k - 1, n, np.array(wrong, float)).mean()
    budget = (n * float(kl) - math.log(terms.share)) / m
    if terms.slope is None:
        limit = oracles.kl_inverse(loss, budget + math.log(oracles.xi(m)) / m)
    else:
        limit = (1 - math.exp(-terms.slope * loss - budget)) / (1 - math.exp(-terms.slope))
    return limit / stats.binom.sf(k - 1, n, 0.5)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("flips", [0, 80])
def test_bound_is_just_above_a_slow_computation(name, flips):
    labels = np.where(np.arange(400) < flips, -LABELS, LABELS)
    votes = ab.linear_votes(FEATURES, labels)
    cert = certify(votes, CLASSIFIERS[name])
    exact = slow_bound(cert, labels)
    assert exact < cert.bound < min(exact * (1 + 1e-8), 0.7)
    assert cert.evidence.n_draws > 1 or not flips
    verify(cert, votes)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_certified_vote_is_the_given_one(name):
    classifier, new = CLASSIFIERS[name], np.random.default_rng(1).normal(size=(5000, 3))
    cert = certify(VOTES, classifier)
    expected = ab.gaussian_vote(new, classifier) if "mixture" in name else new @ W
    np.testing.assert_array_equal(ab.linear_predict(new, cert), np.sign(expected))
    assert cert.sample_error == VOTES.error(classifier)
    assert cert.sample_error == (ab.linear_predict(FEATURES, cert) != LABELS).mean()


def test_a_mixture_is_not_its_mean():
    mixture = ab.GaussianMixture([[100.0], [-3.0]], [1.0, 1.0], [1, 2])
    assert ab.linear_predict([[1.0]], mixture) == -1
    assert certify(ab.linear_votes([[1.0]], [1]), mixture).weights.shape == (2, 1)


def test_shares_sum_to_delta():
    table = shares.CURRENT.linear
    cert = certify(VOTES, W, delta=0.01)
    terms = cert.evidence
    share = 0.01 * table.events[terms.n_draws, terms.n_wrong] * table.lambdas(400)[terms.slope]
    assert terms.share == pytest.approx(share)


def test_the_scale_is_the_bounds_choice():
    cert = certify(VOTES, W)
    for factor in (1e-100, 1e200):
        assert certify(VOTES, factor * W).bound == pytest.approx(cert.bound, rel=1e-9)
    # A mixture keeps its scale, so two equal components show the bound at a scale of our choice.
    for scale in np.geomspace(0.5, 200, 25):
        fixed = ab.GaussianMixture([scale * W] * 2, [1, 1], [1, 1])
        assert cert.bound <= certify(VOTES, fixed).bound * (1 + 1e-3)


def test_a_memoriser_of_coin_flips_gets_nothing():
    labels = np.random.default_rng(2).choice([-1, 1], 200)
    votes = ab.linear_votes(np.eye(200), labels)
    cert = certify(votes, labels)
    assert (cert.sample_error, cert.bound) == (0, 1)
    verify(cert, votes)


def test_bound_covers_the_true_error_of_an_overfitted_rule():
    generator, m, d = np.random.default_rng(3), 300, 300
    labels = generator.choice([-1.0, 1.0], m)
    features = generator.normal(size=(m, d))
    features[:, 0] += 4 * labels
    w = np.linalg.solve(features, labels)
    cert = certify(ab.linear_votes(features, labels), w)
    assert cert.sample_error == 0
    assert cert.bound > stats.norm.sf(4 * w[0] / np.linalg.norm(w)) > 0.1


def test_ties_and_zero_rows_are_errors():
    rows = [[0.1, 0.2, -0.3]] * 50 + [[0.0, 0.0, 0.0]] * 50  # The first sums to 5e-17 in floats.
    votes = ab.linear_votes(rows, np.ones(100))
    tied_mixture = ab.GaussianMixture([[5.0, 0, 0], [-5.0, 0, 0]], [1, 1], [1, 1])
    for classifier in (np.ones(3), np.zeros(3), tied_mixture):
        cert = certify(votes, classifier)
        assert (cert.sample_error, cert.bound) == (1, 1)
        assert not ab.linear_predict(rows, classifier).any()
        verify(cert, votes)


def test_zero_rows_count_in_the_bound():
    votes = ab.linear_votes([[1.0]] * 9000 + [[0.0]] * 1000, np.ones(10_000))
    cert = certify(votes, [1.0])
    assert cert.sample_error == 0.1
    assert oracles.clopper_pearson(1000, 10_000, 0.05) < cert.bound < 0.13
    verify(cert, votes)


def test_the_size_of_a_row_does_not_matter():
    sizes = 10.0 ** np.random.default_rng(4).integers(-290, 290, (400, 1))
    votes = ab.linear_votes(FEATURES * sizes, LABELS)
    cert = certify(votes, CLASSIFIERS["full"])
    assert cert.bound == pytest.approx(certify(VOTES, CLASSIFIERS["full"]).bound, rel=1e-9)
    verify(cert, votes)


def test_mixture_kl_is_above_the_true_one():
    votes = ab.linear_votes(np.ones((1000, 1)), np.ones(1000))
    terms = certify(votes, ab.GaussianMixture([[2.0], [4.0]], [1.0, 0.5], [1, 2])).evidence

    def integrand(w):
        density = terms.mixture @ stats.norm.pdf(w, terms.means[:, 0], terms.covariances**0.5)
        return special.rel_entr(density, stats.norm.pdf(w))

    true = integrate.quad(integrand, -8, 8)[0]
    assert true < terms.divergence / terms.n_draws < true + math.log(2)


def test_posterior_is_at_its_least_kl():
    terms = certify(VOTES, W).evidence
    length, variance = (terms.means**2).sum(), terms.covariances[0]
    least = optimize.minimize_scalar(
        lambda t: (t * (3 * variance + length) - 3 - 3 * np.log(t * variance)) / 2,
        bounds=(0.01, 99),
    )
    assert terms.divergence / terms.n_draws == pytest.approx(least.fun)


def nudged(array):
    changed = np.array(array)
    changed.flat[0] *= 1.001
    return changed


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_verify_rejects_any_change(name):
    cert = certify(VOTES, CLASSIFIERS[name])
    terms, means = cert.evidence, nudged(cert.evidence.means)
    evidence = [
        {"means": means},
        {"means": None},
        {"covariances": nudged(terms.covariances)},
        {"covariances": -terms.covariances},
        {"mixture": nudged(terms.mixture)},
        {"divergence": terms.divergence * 0.999},
        {"loss": terms.loss * 0.999},
        {"share": terms.share * 1.001},
        {"n_draws": 128, "n_wrong": 52},
        {"n_draws": 5},
        {"slope": 1.234},
        {"out_of_bag": True},
    ]
    changes = [{"evidence": dataclasses.replace(terms, **change)} for change in evidence] + [
        {"bound": cert.bound * (1 - 1e-8)},
        {"bound": cert.bound * (1 + 1e-6)},
        {"bound": math.nan},
        {"weights": nudged(cert.weights)},
        {"weights": nudged(cert.weights), "evidence": dataclasses.replace(terms, means=means)},
        {"sample_error": cert.sample_error - 1 / 400},
        {"delta": 0.049},
        {"delta": 0.049, "evidence": dataclasses.replace(terms, share=terms.share * 0.98)},
        {"n_rows": 401},
        {"table": 99},
        {"plan": "averaging"},
        {"method": "averaging"},
    ]
    for change in changes:
        with pytest.raises(VerificationError):
            verify(dataclasses.replace(cert, **change), VOTES)
    for other in ((nudged(FEATURES), LABELS), (FEATURES, -LABELS), (FEATURES[1:], LABELS[1:])):
        with pytest.raises(VerificationError, match="not the votes"):
            verify(cert, ab.linear_votes(*other))


def test_verify_accepts_awkward_certificates():
    generator = np.random.default_rng(5)
    for _ in range(60):
        m, d = generator.choice([1, 7, 300]), generator.choice([1, 2, 12])
        features = generator.integers(-2, 3, (m, d)) * 10.0 ** generator.integers(-3, 3, d)
        w = generator.integers(-2, 3, d) * 1.0
        votes = ab.linear_votes(features, np.where(features @ w > 0, 1, -1))
        axes = np.linalg.qr(generator.normal(size=(d, d)))[0]
        covariance = (axes * 10.0 ** generator.uniform(-11, 0, d)) @ axes.T
        mixture = ab.GaussianMixture([w, -w, 1e6 * w], [covariance] * 3, generator.random(3))
        for classifier in (w, ab.Gaussian(w, covariance), mixture):
            verify(certify(votes, classifier, delta=generator.choice([1e-100, 0.05, 0.999])), votes)


def test_labels_of_any_kind_and_a_private_copy():
    features = np.asfortranarray(FEATURES)
    votes = ab.linear_votes(features, np.where(LABELS > 0, "yes", "no"), positive="yes")
    features[0, 0] = 7
    assert votes.fingerprint() == VOTES.fingerprint()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ab.linear_votes([[1.0], [np.nan]], [1, -1]), "row 1, column 0"),
        (lambda: ab.linear_votes([1.0, 2.0], [1, -1]), "shape"),
        (lambda: ab.linear_votes([["a"]], [1]), "real numbers"),
        (lambda: ab.linear_votes(FEATURES, LABELS[1:]), "one entry a row"),
        (lambda: ab.linear_votes(np.eye(3), [0, 1, 2]), "two classes"),
        (lambda: ab.linear_votes(np.eye(2), ["a", "b"]), "positive"),
        (lambda: certify(VOTES, W[1:]), "each of 3 features"),
        (lambda: certify(VOTES, [W, W]), "stabilize"),
        (lambda: certify(VOTES, W * np.nan), "NaN"),
        (lambda: certify(VOTES, None), "weight vector"),
        (lambda: certify(VOTES, BayesPoint(ab.Gaussian(W), True, 1)), r"\.posterior"),
        (lambda: certify(VOTES, ab.Gaussian(W, 0.0)), "positive definite"),
        (lambda: certify(VOTES, ab.Gaussian(W, np.ones((3, 3)))), "positive definite"),
        (lambda: certify(VOTES, ab.Gaussian(W, ROOT)), "symmetric"),
        (lambda: certify(VOTES, ab.Gaussian(W, np.ones(2))), "covariances shaped"),
        (lambda: certify(VOTES, ab.Gaussian(W * 1e200)), "1e50"),
        (lambda: certify(VOTES, ab.GaussianMixture([W, W], [1, 1], [2, -1])), "negative"),
        (lambda: certify(VOTES, W, delta=1), "delta"),
        (lambda: certify(VOTES, W, prior=[1, 1, 1]), "prior"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


def test_labels_with_a_frames_index_in_another_order_are_refused():
    pandas = pytest.importorskip("pandas")
    features, labels = pandas.DataFrame({"x": [1.0, -2.0]}), pandas.Series([1, -1], [1, 0])
    with pytest.raises(ValueError, match="same index in different orders"):
        ab.linear_votes(features, labels)
