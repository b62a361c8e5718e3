import csv
import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer

import avgbound_jax as ab
import oracles
import pools

pytestmark = pytest.mark.usefixtures("strict")
KEY = jax.random.key(0)
MOMENTS = ["first_order", "tandem", "chebyshev_cantelli"]


def majority_of_five(n_rows=600, seed=0):
    """The label is the majority of the first five of 40 fair coins; the pool has both signs."""
    coins = np.random.default_rng(seed).choice([-1, 1], (n_rows, 40))
    return ab.hard_votes(np.hstack([coins, -coins]), np.sign(coins[:, :5].sum(1)))


@pytest.mark.parametrize("kind", pools.KINDS)
@pytest.mark.parametrize("method", [None, "prior", "single_voter", "occam", "drawn", "averaging"])
def test_every_branch_verifies_and_covers_fresh_rows(kind, method):
    votes = pools.votes(kind)
    cert = ab.learn(KEY, votes, prior=np.r_[0, np.ones(11)], method=method)
    ab.verify(cert, votes)
    assert cert.method == method or method is None
    assert cert.weights[0] == 0
    assert pools.votes(kind, seed=5).error(cert.weights) < cert.bound
    assert cert.bound < 0.6


@pytest.mark.parametrize("kind", pools.KINDS)
def test_the_tandem_bound_in_sample_verifies_and_covers_fresh_rows(kind):
    votes = pools.votes(kind, n_rows=5000)
    cert = ab.learn(KEY, votes, prior=np.r_[0, np.ones(11)], method="tandem")
    ab.verify(cert, votes)
    assert (cert.method, cert.weights[0]) == ("tandem", 0)
    assert pools.votes(kind, seed=5).error(cert.weights) < cert.bound < 0.95


@pytest.mark.parametrize("kind", pools.KINDS)
@pytest.mark.parametrize("method", [None, "single_voter", *MOMENTS])
def test_out_of_bag_branches_verify_and_improve_on_the_prior(kind, method):
    votes = pools.votes(kind, out_of_bag=True)
    cert = ab.learn(KEY, votes, method=method)
    ab.verify(cert, votes)
    assert "held out" in str(cert)
    assert cert.bound <= ab.certify(votes).bound or method in ("first_order", "tandem")


def test_the_tandem_bound_from_its_definition():
    (said, labels), heldout = pools.predictions(), np.random.default_rng(1).random((300, 12)) < 0.7
    cert = ab.learn(KEY, ab.hard_votes(said, labels, heldout=heldout), method="tandem")
    both = heldout[:, :, None] & heldout[:, None]
    wrong = said != labels[:, None]
    rates, n = (wrong[:, :, None] & wrong[:, None] & both).sum(0) / both.sum(0), both.sum(0).min()

    def bound(q):
        nats = 2 * stats.entropy(q, np.ones(12)) + np.log(oracles.xi(n) / 0.05)
        return 4 * oracles.kl_inverse(q @ rates @ q, nats / n)

    assert cert.bound == pytest.approx(bound(cert.weights))
    assert all(cert.bound < bound(0.97 * cert.weights + 0.03 * corner) for corner in np.eye(12))


@pytest.mark.parametrize("hardest", [0.6, 0.9])
def test_chebyshev_cantelli_is_the_least_over_mu(hardest):
    """Rows that differ want μ < 0, and rows that are all alike want μ > 0."""
    rng = np.random.default_rng(0)
    ease = np.where(rng.random((20_000, 1)) < 0.1, hardest, 0.95 if hardest < 0.9 else 0.8)
    wrong = rng.random((20_000, 12)) > ease
    votes = ab.hard_votes(wrong, np.zeros(20_000, bool), heldout=np.ones_like(wrong))
    gibbs, tandem = wrong.mean(), (wrong.mean(1) ** 2).mean()
    budget = np.log(oracles.xi(20_000) / 0.025) / 20_000
    low, high = (oracles.kl_inverse(gibbs, budget, toward) for toward in (0, 1))
    mu = np.linspace(-30, 0.49, 10**6)
    above = oracles.kl_inverse(tandem, budget) - 2 * mu * np.where(mu < 0, high, low) + mu**2
    assert ab.certify(votes).bound == pytest.approx((above / (0.5 - mu) ** 2).min(), rel=1e-5)


def test_a_voter_with_no_held_out_rows():
    said, labels = pools.predictions()
    votes = ab.hard_votes(said, labels, heldout=np.tile(np.arange(12) < 11, (300, 1)))
    assert ab.certify(votes).bound == 1
    assert ab.certify(votes, prior=np.arange(12) < 11).bound < 1
    assert ab.learn(KEY, votes).weights[11] == 0


def test_it_finds_a_hidden_vote_from_a_saddle():
    cert = ab.learn(KEY, majority_of_five())
    np.testing.assert_array_equal(np.flatnonzero(cert.weights), np.arange(5))
    assert cert.bound < 0.05


def test_it_keeps_a_spread_vote_where_that_is_best():
    """Half of the voters are slightly useful, and the rest slightly harmful."""
    right = np.random.default_rng(0).random((1000, 120)) < np.repeat([0.62, 0.38], 60)
    votes = ab.hard_votes(right, np.ones(1000, bool))
    averaged = ab.learn(KEY, votes, method="averaging")
    assert averaged.bound < ab.certify(votes, (np.arange(120) < 60) + 1e-9).bound < 0.5
    assert ab.learn(KEY, votes, method="drawn").bound < averaged.bound


def test_the_same_key_gives_the_same_result_in_any_precision():
    votes = pools.votes("two")
    first = ab.learn(KEY, votes, method="drawn")
    with jax.enable_x64(True):
        assert ab.learn(jax.random.PRNGKey(0), votes, method="drawn") == first
    assert ab.learn(jax.random.key(1), votes, method="drawn").evidence.key != first.evidence.key


@pytest.mark.parametrize(
    "said", [[[1]], [[1, 0]], [[1]] * 30, pytest.param([[1, 2, 3]] * 30, marks=pytest.mark.slow)]
)
def test_tiny_problems(said):
    votes = ab.hard_votes(said, [1] * len(said))
    cert = ab.learn(KEY, votes)
    ab.verify(cert, votes)
    assert cert.sample_error == 0
    single = oracles.clopper_pearson(0, len(said), 0.05 * 0.2 / len(said[0]))
    assert oracles.clopper_pearson(0, len(said), 0.05) <= cert.bound <= single * (1 + 1e-9)


@pytest.mark.parametrize("method", [None, "prior", "single_voter", "occam", "drawn", "averaging"])
def test_a_learned_prior_verifies(method):
    votes = majority_of_five()
    cert = ab.learn(KEY, votes, method=method, prior_fraction=0.5)
    ab.verify(cert, votes)
    assert len(cert.evidence.prior_rows) == 300
    assert cert.bound >= oracles.clopper_pearson(0, 300, 0.05)
    assert cert.bound < 0.012 or method not in (None, "prior")


def test_a_learned_prior_never_sees_the_counted_rows():
    said, labels = pools.predictions()
    first = ab.learn(KEY, ab.hard_votes(said, labels), method="prior", prior_fraction=0.4)
    spent = np.isin(np.arange(300), first.evidence.prior_rows)
    # The split depends on each column's values, so the counted labels change only their order.
    labels[~spent] = np.random.default_rng(0).permutation(labels[~spent])
    votes = ab.hard_votes(said, labels)
    second = ab.learn(KEY, votes, method="prior", prior_fraction=0.4)
    np.testing.assert_array_equal(first.prior, second.prior)
    assert second.bound > 0.4 > 3 * first.bound
    moved = dataclasses.replace(second.evidence, prior_rows=np.arange(120))
    with pytest.raises(ab.VerificationError, match="other rows"):
        ab.verify(dataclasses.replace(second, evidence=moved), votes)


def test_bad_input_names_its_cause():
    votes, bagged = pools.votes("two"), pools.votes("two", out_of_bag=True)
    for call, cause in [
        (lambda: ab.learn(0, votes), "key"),
        (lambda: jax.vmap(lambda key: ab.learn(key, votes))(jax.random.split(KEY)), "learn_vote"),
        (lambda: jax.jit(ab.hard_votes)(np.ones((3, 3)), np.ones(3)), "certified_bound"),
        (lambda: jax.jit(lambda q: ab.certify(votes, q))(np.ones(12)), "certified_bound"),
        (lambda: jax.jit(lambda d: ab.certify(votes, delta=d))(0.1), "certified_bound"),
        (lambda: ab.learn(KEY, np.ones((3, 3))), "hard_votes"),
        (lambda: ab.learn(KEY, votes, method="best"), "method must be one of"),
        (lambda: ab.learn(KEY, votes, prior_fraction=1e-4), "one side"),
        (lambda: ab.learn(KEY, bagged, method="occam"), "heldout"),
        (lambda: ab.learn(KEY, bagged, prior_fraction=0.5), "heldout"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            call()


def test_tightness_on_a_table_that_scikit_learn_ships():
    """Stumps on the breast cancer table, with cuts from rows set aside."""
    features, labels = load_breast_cancer(return_X_y=True)
    aside, features, labels = (
        features[::5, 20:],
        np.delete(features, np.s_[::5], 0)[:, 20:],
        np.delete(labels, np.s_[::5]),
    )
    above = features[:, :, None] > np.quantile(aside, np.arange(1, 7) / 7, axis=0).T
    votes = ab.hard_votes(np.hstack([above, ~above]).reshape(len(labels), -1), labels)
    assert ab.learn(KEY, votes).bound < 0.111
    assert ab.certify(votes, np.exp(votes.outputs().sum(0) / 40)).bound < 0.29


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tic-tac-toe.stumps", "wdbc.forest", "wdbc.bagged"])
def test_it_beats_the_published_bounds(shared, name):
    with (shared / "baselines.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["case"] == name)
    votes, _ = pools.case(shared, name)
    assert ab.learn(KEY, votes).bound < 0.45 * float(row["peer_bound"])
    if row["peer_tandem"]:
        assert ab.learn(KEY, votes, method="tandem").bound <= float(row["peer_tandem"])
