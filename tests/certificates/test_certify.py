import csv
import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import avgbound_jax as ab
import oracles
import pools


@pytest.mark.parametrize("kind", pools.KINDS)
def test_no_weights_is_clopper_pearson(kind):
    votes = pools.votes(kind)
    cert = ab.certify(votes, prior=pools.WEIGHTS, delta=0.01)
    limit = oracles.clopper_pearson(round(300 * votes.error(pools.WEIGHTS)), 300, 0.01)
    assert limit <= cert.bound <= limit * (1 + 1e-9)
    np.testing.assert_allclose(cert.weights, pools.WEIGHTS / pools.WEIGHTS.sum())


def test_the_averaging_bound_from_its_terms():
    votes = ab.hard_votes(*pools.predictions(n_rows=3000))
    cert = ab.certify(votes, pools.WEIGHTS)
    terms, n, k = cert.evidence, cert.evidence.n_draws, cert.evidence.n_wrong
    assert cert.method == "averaging"
    with jax.enable_x64(True):
        divergence = ab.urn_divergence(cert.weights, None, n, terms.strength or np.inf)
    assert terms.divergence == pytest.approx(float(divergence), rel=1e-6)
    loss = stats.binom.sf(k - 1, n, (1 - votes.margins(cert.weights)) / 2).mean()
    least = oracles.kl_inverse(loss, (terms.divergence - np.log(terms.share)) / 3000)
    assert 1 <= cert.bound * stats.binom.sf(k - 1, n, 0.5) / least < 1.1
    assert terms.share < 0.05 / 2 / 40


def test_near_the_prior_and_near_one_voter():
    said, labels = pools.predictions(n_voters=51)
    near = ab.certify(ab.hard_votes(said, labels), np.linspace(1, 1.1, 51))
    leads = 2 * (said == labels[:, None]).mean(1) - 1
    assert near.method == "near_prior"
    assert near.evidence.radius >= abs(near.weights - 1 / 51).sum()
    errors = (leads <= near.evidence.radius).sum()
    assert near.bound == pytest.approx(oracles.clopper_pearson(errors, 300, near.evidence.share))
    led = ab.certify(ab.hard_votes(said, labels), np.r_[np.ones(50), 51])
    assert led.method == "single_voter"
    errors = (said[:, -1] != labels).sum()
    assert led.bound == pytest.approx(oracles.clopper_pearson(errors, 300, 0.05 / 16 / 51))


def test_whole_counts_earn_occams_bound():
    votes, counts = pools.votes("two"), np.r_[np.zeros(9), 2, 2, 2]
    cert = ab.certify(votes, counts)
    assert cert.method == "occam"
    assert cert.evidence.n_draws == 3
    assert cert.evidence.divergence > np.log(12**3 / 6)
    level = 0.05 / 8 * np.exp(-cert.evidence.divergence)
    errors = round(300 * votes.error(counts))
    assert cert.bound == pytest.approx(oracles.clopper_pearson(errors, 300, level))
    assert ab.certify(votes, counts + 1e-9).bound > cert.bound
    ab.verify(cert, votes)


@pytest.mark.parametrize(
    ("said", "labels", "weights"),
    [
        ([[1]], [1], [3]),
        ([[1, 0]], [1], [0, 1]),
        ([[1, 1]] * 9, [1] * 9, [1e308, 1e308]),
        ([[1, 0, 1]] * 50, [1] * 50, [1, 5e-324, 0]),
    ],
)
def test_edge_cases(said, labels, weights):
    votes = ab.hard_votes(said, labels)
    cert = ab.certify(votes, weights)
    assert oracles.clopper_pearson(round(cert.sample_error), len(labels), 0.05) <= cert.bound <= 1
    ab.verify(cert, votes)


def test_a_million_memory_mapped_rows_are_not_copied(tmp_path):
    said = np.lib.format.open_memmap(tmp_path / "votes.npy", "w+", np.int8, (10**6, 200))
    said[::100] = 1
    tracemalloc.start()
    cert = ab.certify(ab.hard_votes(said, np.zeros(10**6, np.int8)), np.arange(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.01 < cert.bound < 0.012
    assert peak < said.nbytes / 4


@pytest.mark.parametrize("out_of_bag", [False, True])
def test_batches_give_the_whole_certificate(out_of_bag):
    said, labels = pools.predictions(n_classes=3)
    mask = np.random.default_rng(0).random(said.shape) < 0.7

    def votes(rows):
        return ab.hard_votes(said[rows], labels[rows], heldout=mask[rows] if out_of_bag else None)

    parts = slice(70), slice(70, None)
    cert = ab.certify(map(votes, parts), pools.WEIGHTS)
    assert cert.bound == pytest.approx(ab.certify(votes(slice(None)), pools.WEIGHTS).bound)
    ab.verify(cert, votes(slice(None)))
    ab.verify(cert, map(votes, parts))


@given(st.integers(0, 1000), st.integers(2, 15), st.floats(1e-12, 0.5), st.floats(0.01, 1))
def test_order_and_names_change_nothing_and_less_delta_never_helps(seed, n_classes, delta, part):
    rng = np.random.default_rng(seed)
    said, labels = pools.predictions(seed, n_classes=n_classes)
    weights, order = rng.dirichlet(np.full(12, 10 ** rng.uniform(-1, 2))), rng.permutation(300)
    names = rng.permutation(n_classes).astype(str)
    cert = ab.certify(ab.hard_votes(said, labels), weights, delta=delta)
    renamed = ab.hard_votes(names[said[order]], names[labels[order]])
    assert ab.certify(renamed, weights, delta=delta).bound == pytest.approx(cert.bound, rel=1e-12)
    smaller = ab.certify(ab.hard_votes(said, labels), weights, delta=delta * part)
    assert cert.sample_error < cert.bound <= smaller.bound
    ab.verify(cert, ab.hard_votes(said, labels))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"weights": np.r_[np.nan, np.ones(11)]}, "NaN"),
        ({"weights": np.r_[np.ones(11), -1]}, "negative: voter 11"),
        ({"weights": np.zeros(12)}, "all zero"),
        ({"weights": np.ones(300)}, "one entry a voter"),
        ({"weights": np.ones(12), "prior": pools.WEIGHTS}, "voter 0 has weight where the prior"),
        ({"prior": np.full(12, np.inf)}, "prior must not be NaN or infinite"),
        *[({"delta": delta}, "delta") for delta in (0, 1, np.nan, [0.05], "0.05")],
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ab.certify(pools.votes("two"), **arguments)


def test_raw_arrays_and_mixed_batches_are_refused():
    with pytest.raises(TypeError, match="hard_votes"):
        ab.certify(np.ones((3, 3)))
    with pytest.raises(ValueError, match="batches must agree"):
        ab.certify([pools.votes("two"), pools.votes("two", out_of_bag=True)])


def test_the_sentence_rounds_up_and_states_its_assumption():
    cert = ab.certify(ab.hard_votes([[1]] * 100, [1] * 100))
    assert cert.bound == pytest.approx(0.029513, abs=1e-6)
    assert str(cert).startswith("With 95% confidence, this vote errs on at most 2.952% ")
    assert "the voters and the prior never saw them" in str(cert)


def test_the_given_votes_beat_the_published_bounds(shared):
    with (shared / "baselines.csv").open() as file, np.load(shared / "given_weights.npz") as given:
        ratios = [
            ab.certify(pools.case(shared, row["case"])[0], given[row["case"]]).bound
            / float(row["given_peer"])
            for row in csv.DictReader(file)
            if row["given_peer"]
        ]
    assert stats.gmean(ratios) <= 0.68
    assert max(ratios) <= 1.02
