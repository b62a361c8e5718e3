"""The pure search, its bounds against the host's, and the certificates that it becomes."""

import functools

import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs

import avgbound_jax as ab
import pools
from avgbound_jax.certificates import replay as draws
from avgbound_jax.certificates.search import proposals as pure_draws

pytestmark = pytest.mark.usefixtures("strict")
KEY, slow = jax.random.key(0), pytest.mark.slow


def learned(votes, **options):
    outputs, labels, n_classes = pools.arrays(votes)
    return ab.learn_vote(KEY, outputs, labels, n_classes, heldout=votes.heldout, **options)


def checked(votes, found):
    cert = ab.certify_learned(votes, found)
    ab.verify(cert, votes)
    assert cert.method == found.method_name
    assert -1e-4 < float(found.bound) - cert.bound < 1e-3
    np.testing.assert_allclose(cert.weights, found.weights, atol=1e-6)
    return cert


@pytest.mark.slow
def test_a_batch_of_problems_that_different_methods_win():
    rng = np.random.default_rng(0)

    def right(chances):
        return np.where(rng.random((1000, 120)) < chances, 1, -1)

    coins = right(0.5)
    outputs = np.stack(
        [
            right(0.56),
            right(np.r_[0.9, np.full(119, 0.5)]),
            coins * np.sign(coins[:, :5].sum(1, keepdims=True)),
            right(np.linspace(0.45, 0.55, 120)),
            coins,
        ]
    )
    keys, labels = jax.random.split(KEY, 5), np.ones(1000, int)
    found = jax.vmap(functools.partial(ab.learn_vote, labels=labels))(keys, outputs)
    assert found.method_name[:3].tolist() == ["prior", "single_voter", "occam"]
    assert found.bound[4] >= 0.5
    for seed in range(5):
        votes = ab.hard_votes(outputs[seed], labels)
        cert = checked(votes, jax.tree.map(lambda leaf, seed=seed: leaf[seed], found))
        assert (cert.delta, cert.plan) == (0.05, "learn")
        assert cert.bound == pytest.approx(ab.learn(keys[seed], votes).bound, rel=0.05)
    with pytest.raises(ValueError, match="batch"):
        ab.certify_learned(votes, found)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("soft", "single_voter"),
        pytest.param("many", "occam", marks=slow),
        pytest.param("soft", "drawn", marks=slow),
        pytest.param("real", "averaging", marks=slow),
    ],
)
def test_each_kind_of_voter_in_float64(kind, method, x64):
    votes = pools.votes(kind)
    found = learned(votes, prior=np.arange(12.0), delta=0.013, method=method)
    cert = checked(votes, found)
    assert float(found.bound) == pytest.approx(cert.bound, abs=1e-7)
    assert (cert.method, cert.delta, cert.weights[0]) == (method, 0.013, 0)
    assert pools.votes(kind, seed=5).error(cert.weights) < cert.bound < 0.6


@slow
@pytest.mark.parametrize("method", [None, "tandem"])
def test_out_of_bag(method):
    votes = pools.votes("many", out_of_bag=True, n_rows=3000)
    cert = checked(votes, learned(votes, method=method))
    assert cert.bound == pytest.approx(ab.learn(KEY, votes, method=method).bound, rel=1e-3)
    assert cert.evidence.out_of_bag


def test_a_learned_prior_sees_neither_counted_nor_masked_rows():
    said, labels = pools.predictions()
    mask = np.arange(300) % 3 > 0
    options = {"mask": mask, "method": "prior", "prior_fraction": 0.4}
    first = ab.learn_vote(KEY, said, labels, 2, **options)
    votes = ab.hard_votes(said[mask], labels[mask])
    spent = np.flatnonzero(mask)[checked(votes, first).evidence.prior_rows]
    assert len(spent) == 80
    flipped = np.where(np.isin(np.arange(300), spent), labels, 1 - labels)
    second = ab.learn_vote(KEY, said, flipped, 2, **options)
    np.testing.assert_array_equal(first.prior, second.prior)
    assert first.bound < 0.2 < 0.9 < second.bound
    for other, cause in ((slice(None), "200 rows"), (np.flatnonzero(mask), "in their order")):
        with pytest.raises(ValueError, match=cause):
            ab.certify_learned(ab.hard_votes(said[other], flipped[other]), first)


def test_the_host_replays_the_same_bits_for_any_kind_of_key():
    keys = [pure_draws.checked_keys(jax.random.key(seed, impl="rbg")) for seed in (0, 1)]
    assert (
        len({int(word) for each in keys for word in (each.search, *each.votes, *each.rows)}) == 10
    )
    _, votes, rows = keys[0]
    key, units = draws.key_text(votes, rows), np.array([9, 0, 6, 1]) * 2**20
    counts = pure_draws._counts(votes, np.arange(3, dtype="u4"), units.cumsum(), np.uint32(77))
    np.testing.assert_array_equal(counts, [draws.draw(key, r, units / 2**24, 77) for r in range(3)])
    spent = pure_draws.some_rows(rows, np.ones(50, bool), np.int32(20))
    np.testing.assert_array_equal(np.flatnonzero(spent), draws.some_rows(key, 50, 20))


def test_hard_voters_need_no_array_of_rows_by_voters_by_classes():
    said, labels = np.zeros((2000, 100), int), np.zeros(2000, int)

    def largest(jaxpr):
        sizes = [getattr(v.aval, "size", 0) for eqn in jaxpr.eqns for v in eqn.outvars]
        return max([0, *sizes, *map(largest, subjaxprs(jaxpr))])

    program = jax.make_jaxpr(lambda said: ab.learn_vote(KEY, said, labels, 26))(said)
    assert largest(program.jaxpr) < said.size * 26 / 2


def test_bad_input_names_its_cause(nans_allowed):
    outputs, labels = np.ones((9, 2)), np.ones(9)
    for key, options, cause in [
        (0, {}, "key"),
        (jax.random.split(KEY), {}, "one JAX key"),
        (KEY, {"method": "near_prior"}, "method must be one of"),
        (KEY, {"prior_fraction": 0.01}, "one side"),
        (KEY, {"method": "occam", "heldout": outputs > 0}, "heldout"),
    ]:
        with pytest.raises((ValueError, TypeError), match=cause):
            ab.learn_vote(key, outputs, labels, **options)
    found = jax.jit(lambda x: ab.learn_vote(KEY, x, labels, method="prior"))(2 * outputs)
    assert np.isnan(found.bound)
    with pytest.raises(ValueError, match="bad input"):
        ab.certify_learned(ab.hard_votes(outputs, labels), found)
