"""The pure certificate against `certify`, and against the tests that catch a broken bound."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles
import pools
from avgbound_jax.certificates.methods import METHODS

pytestmark = pytest.mark.usefixtures("strict")

VOTES = {
    "averaging": np.linspace(0.2, 1, 12) ** 1.5,
    "near_prior": np.linspace(1, 1.01, 12),
    "occam": np.r_[np.zeros(9), 2, 2, 2],
    "leader": np.r_[np.ones(11), 12.3],
    "one voter": np.eye(12)[10],
}


def pure(votes, weights, **options):
    outputs, labels, n_classes = pools.arrays(votes)
    return ab.certified_bound(outputs, labels, weights, n_classes, heldout=votes.heldout, **options)


def assert_same(found, cert):
    terms = cert.evidence
    assert float(found.bound) == pytest.approx(cert.bound, abs=2e-7)
    if cert.bound == 1:  # Every method ties.
        return
    assert found.method_name == cert.method
    assert (found.n_draws, found.n_wrong) == (terms.n_draws or 0, terms.n_wrong or 0)
    if cert.method == "averaging":
        assert float(found.concentration) == (terms.strength or np.inf)


def test_a_method_with_a_share_and_no_pure_form_is_an_error(monkeypatch):
    monkeypatch.setitem(METHODS, "prior", dataclasses.replace(METHODS["prior"], pure=None))
    with pytest.raises(NotImplementedError, match="'prior' has a share, but no pure form"):
        jax.eval_shape(ab.certified_bound, np.ones((7, 5)), np.ones(7), None)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", ["real", "many", pytest.param("soft", marks=pytest.mark.slow)])
def test_it_is_certify_in_float64(kind):
    votes, methods = pools.votes(kind), set()
    for weights in VOTES.values():
        for prior, delta in ((None, 0.05), (np.arange(1.0, 13), 1e-4)):
            cert = ab.certify(votes, weights, prior=prior, delta=delta)
            found = pure(votes, weights, prior=prior, delta=delta)
            assert_same(found, cert)
            methods.add(cert.method)
    assert len(methods) >= 3


@pytest.mark.usefixtures("x64")
def test_signs_are_hard_voters_and_a_mask_drops_rows():
    said, labels = pools.predictions()
    for n_rows in (300, 140, 60, 9):
        votes, mask = ab.hard_votes(said[:n_rows], labels[:n_rows]), np.arange(300) < n_rows
        for weights in VOTES.values():
            found = ab.certified_bound(2.0 * said - 1, 2 * labels - 1, weights, mask=mask)
            cert = ab.certify(votes, weights)
            assert float(found.bound) == pytest.approx(cert.bound, abs=2e-7)
            assert found.method_name == cert.method


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("kind", ["many", pytest.param("soft", marks=pytest.mark.slow)])
def test_it_is_certify_out_of_bag(kind):
    votes, prior = pools.votes(kind, out_of_bag=True, n_rows=3000), np.r_[0, np.ones(11)]
    for weights in (pools.WEIGHTS, VOTES["one voter"], prior):
        assert_same(pure(votes, weights, prior=prior), ab.certify(votes, weights, prior=prior))


def test_no_weights_is_clopper_pearson():
    votes = pools.votes("real")
    for delta in (0.05, 1e-50):
        exact = oracles.clopper_pearson(round(300 * votes.error()), 300, delta)
        assert float(pure(votes, None, delta=delta).bound) == pytest.approx(exact, rel=1e-4)


@pytest.mark.slow
def test_float32_under_vmap_is_close_and_seldom_below():
    said, labels = pools.predictions()
    weights = np.vstack([*VOTES.values(), np.random.default_rng(0).dirichlet(np.ones(12), 20)])
    bound = functools.partial(ab.certified_bound, 2 * said - 1, 2 * labels - 1)
    exact = [ab.certify(ab.hard_votes(said, labels), q).bound for q in weights]
    excess = np.asarray(jax.jit(jax.vmap(bound))(weights).bound) - exact
    assert excess.min() > -1e-5
    assert excess.max() < 2e-3


@pytest.mark.parametrize("gamma", [0.2, 0.6])
def test_a_memoriser_of_coin_flips_gets_no_certificate(gamma):
    """The pool is every labelling of 12 rows, so any vote errs on half of the unseen rows."""
    right = (np.arange(4096) >> np.arange(12)[:, None]) % 2
    weights = np.where(right, 1 + gamma, 1 - gamma).prod(0)
    assert ab.certified_bound(2 * right - 1, np.ones(12), weights).bound >= 0.5


def test_the_averaging_bound_from_its_terms():
    """Without N draws in D, or without T(½), it is below this."""
    said, labels = pools.predictions()
    q = VOTES["averaging"] / VOTES["averaging"].sum()
    found = ab.certified_bound(2 * said - 1, 2 * labels - 1, q)
    n, k = int(found.n_draws), int(found.n_wrong)
    divergence = float(ab.urn_divergence(q, None, n, found.concentration))
    loss = stats.binom.sf(k - 1, n, (said != labels[:, None]) @ q).mean()
    least = oracles.kl_inverse(loss, (divergence + np.log(16 / 7 * 40 * 6.5 / 0.05)) / 300)
    assert 1 < float(found.bound) * stats.binom.sf(k - 1, n, 0.5) / least < 1.3


def test_one_voter_fails_exactly_as_often_as_its_share_allows():
    for errors in (0, 7, 150):
        outputs = np.tile(np.where(np.arange(300) >= errors, 1, -1)[:, None], 12)
        found = ab.certified_bound(outputs, np.ones(300), VOTES["one voter"])
        level = stats.binom.cdf(errors, 300, float(found.bound))
        assert level == pytest.approx(0.05 / 16 / 12, rel=1e-3)


@pytest.mark.parametrize("weight", [0.01, 0.3, 1 / 3])
def test_a_vote_that_always_ties_is_always_wrong(weight):
    signs = np.random.default_rng(0).permuted(np.tile([-1, 1], (300, 6)), axis=1)
    for outputs in (signs, 0.7 * signs):
        assert ab.certified_bound(outputs, np.ones(300), np.full(12, weight)).bound == 1
        assert ab.certified_bound(outputs, np.ones(300), None).bound == 1


def test_abstentions_are_a_rival():
    points = np.random.default_rng(0).integers(600, size=300)
    said = np.where(points[:, None] == np.arange(600), 0, 2)
    weights = np.bincount(points, minlength=600)
    assert ab.certified_bound(said, np.zeros(300), weights, 3).bound >= 0.607


@pytest.mark.usefixtures("x64")
def test_voters_that_memorised_their_rows_are_judged_out_of_bag():
    rng = np.random.default_rng(0)
    heldout = rng.random((3000, 12)) < 0.2
    said = heldout * rng.integers(2, size=(3000, 12))
    assert ab.certified_bound(said, np.zeros(3000), np.ones(12), 6, heldout=heldout).bound >= 0.5


def test_bad_input_raises_or_gives_nan(nans_allowed):
    outputs, labels, ones = np.ones((300, 12)), np.ones(300), np.ones(12)
    bad = [
        ({"weights": -ones}, "weights"),
        ({"prior": pools.WEIGHTS}, "prior is 0"),
        ({"outputs": 2 * outputs}, "outputs"),
        ({"labels": 0 * labels}, "labels"),
        ({"delta": 1.5}, "delta"),
        ({"mask": labels < 0}, "mask"),
    ]
    good = {"outputs": outputs, "labels": labels, "weights": ones, "prior": ones, "delta": 0.05}
    traced = jax.jit(lambda arguments: ab.certified_bound(**arguments).bound)
    for change, cause in bad:
        with pytest.raises(ValueError, match=cause):
            ab.certified_bound(**good | change)
        assert jnp.isnan(traced(good | {"mask": labels > 0} | change))
    with pytest.raises(TypeError, match="heldout"):
        ab.certified_bound(**good, heldout=outputs)


@pytest.mark.slow
def test_the_benchmark_in_both_precisions(shared):
    with np.load(shared / "given_weights.npz") as given:
        for name in ("wdbc.stumps", "satimage.forest"):
            votes, weights = pools.case(shared, name)[0], given[name]
            cert = ab.certify(votes, weights)
            assert -1e-4 < float(pure(votes, weights).bound) - cert.bound < 2e-3
            with jax.enable_x64(True):
                assert_same(pure(votes, weights), cert)
    assert pure(pools.case(shared, "pima.bagged")[0], np.ones(100)).bound >= 0.234
