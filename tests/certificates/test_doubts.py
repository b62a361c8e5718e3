"""The doubts that votes can raise, and the record of copies that `verify` checks."""

import dataclasses
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import avgbound_jax as ab
from avgbound_jax.certificates.votes import units as copies

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(2, size=150)
OUTPUTS = np.tanh(2 * LABELS[:, None] - 1 + 2 * RANDOM.normal(size=(150, 5)))
ONCE = ab.real_votes(OUTPUTS, LABELS)
THRICE = ab.real_votes(np.tile(OUTPUTS, (3, 1)), np.tile(LABELS, 3))
WEIGHTS = [3, 1, 1, 2, 1]


def saved_again(cert, tmp_path):
    ab.save_certificate(cert, tmp_path / "vote.json")
    loaded = ab.load_certificate(tmp_path / "vote.json")
    assert loaded == cert
    return loaded


@pytest.mark.parametrize(
    "call",
    [
        ab.certify,
        lambda votes: ab.certify(votes, WEIGHTS),
        lambda votes: ab.certify(votes, WEIGHTS, risk=ab.risks.balanced_error([0, 1])),
        lambda votes: ab.certify(votes, risk=ab.risks.selective_error(0.2)),
        lambda votes: ab.certify_path(votes, [WEIGHTS]).certificate,
        lambda votes: ab.find_threshold(votes, 0.15),
        lambda votes: ab.learn(jax.random.key(0), votes, method="single_voter"),
    ],
)
def test_repeated_votes_earn_what_they_earn_once(call, tmp_path):
    cert, once = saved_again(call(THRICE), tmp_path), call(ONCE)
    assert (cert.bound, cert.answered) == pytest.approx((once.bound, once.answered))
    assert once.copies is None
    assert "300 rows found to be exact copies" in str(cert)
    ab.verify(cert, THRICE)
    with pytest.raises(ab.VerificationError):
        ab.verify(dataclasses.replace(cert, copies=None), THRICE)


def test_the_prior_takes_other_rows_of_each_sample_and_their_copies_are_not_counted():
    options = {"prior_fraction": 0.3, "method": "prior"}
    cert = ab.learn(jax.random.key(0), THRICE, **options)
    ab.verify(cert, THRICE)
    spent = cert.evidence.prior_rows
    counted = np.delete(np.arange(450), np.union1d(spent, cert.copies.rows))
    assert sorted(counted % 150) == sorted({*range(150)} - {*(spent % 150)})
    other = ab.real_votes(np.tile(OUTPUTS / 2, (3, 1)), np.tile(LABELS, 3))
    assert {*ab.learn(jax.random.key(0), other, **options).evidence.prior_rows} != {*spent}


def test_calls_without_a_certificate_count_copies_once_too():
    once, thrice = (ab.selective_curve(votes, WEIGHTS, [0.1, 0.3]) for votes in (ONCE, THRICE))
    np.testing.assert_allclose(thrice.bounds, once.bounds)
    once, thrice = (ab.bound_difference(v, v, first_prior=WEIGHTS) for v in (ONCE, THRICE))
    assert thrice.bound == pytest.approx(once.bound)


def test_linear_votes_count_copies_once():
    rows = RANDOM.integers(150, size=500)
    votes = ab.linear_votes(OUTPUTS[rows], LABELS[rows])
    cert = ab.certify(votes, np.ones(5))
    assert len(cert.copies.rows) == 500 - len(set(rows))
    assert cert.bound > ab.certify(votes, np.ones(5), waive="copies").bound + 0.05
    ab.verify(cert, votes)


def test_the_count_without_copies_is_no_bound_by_itself():
    cert = ab.certify(THRICE)
    usual, distinct = cert.copies.counts
    errors = round(150 * ONCE.error())
    assert distinct.bound == pytest.approx(stats.beta.ppf(0.95, errors + 1, 150 - errors), 1e-5)
    for reason, edit in {
        "larger of its two": {"bound": usual.bound},
        "lack their two": {"copies": dataclasses.replace(cert.copies, counts=(distinct,))},
        "recomputes": {"copies": dataclasses.replace(cert.copies, rows=cert.copies.rows[9:])},
    }.items():
        with pytest.raises(ab.VerificationError, match=reason):
            ab.verify(dataclasses.replace(cert, **edit), THRICE)


def test_a_waiver_is_saved_and_printed(tmp_path):
    cert = saved_again(ab.certify(THRICE, waive="copies"), tmp_path)
    assert (cert.waived, cert.copies) == (("copies",), None)
    assert "waived these checks: copies" in str(cert)
    with pytest.raises(ValueError, match="waive must name doubts among"):
        ab.certify(ONCE, waive=["duplicates"])


@pytest.mark.parametrize("call", [ab.certify, lambda v, **k: ab.learn(jax.random.key(0), v, **k)])
def test_an_inverted_mask_is_refused_even_if_the_voters_overfit_mildly(call):
    random = np.random.default_rng(1)
    labels, in_bag = random.integers(2, size=2000), random.random((2000, 12)) < 0.6
    said = labels[:, None] ^ (random.random((2000, 12)) < np.where(in_bag, 0.42, 0.5))
    assert ab.certify(ab.hard_votes(said, labels, heldout=~in_bag)).waived == ()
    inverted = ab.hard_votes(said, labels, heldout=in_bag)
    with pytest.raises(ValueError, match=r"looks inverted.*~heldout") as refusal:
        call(inverted)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
    assert ab.certify(inverted, waive="inverted_mask").waived == ("inverted_mask",)


def test_unlabelled_votes_that_are_mostly_the_labelled_ones_are_refused():
    mostly = RANDOM.permutation(np.r_[OUTPUTS[:120], RANDOM.uniform(-1, 1, (30, 5))])
    with pytest.raises(ValueError, match="120 of the 150 rows of unlabelled"):
        ab.certify(ONCE, WEIGHTS, unlabelled=mostly)


def test_chance_explains_the_copies_of_small_discrete_tables_alone():
    random = np.random.default_rng(2)
    levels, bits = random.integers(5, size=(1500, 3)), random.integers(2, size=(250, 14))
    by_chance = [
        levels,
        np.eye(5)[levels].reshape(1500, -1),
        random.integers(2, size=(1500, 12)),
        random.random((1500, 10)) < 0.1,
        random.normal(size=(1500, 1)).round(2),
    ]
    picks = random.integers(250, size=1500)
    copied = [bits[picks], np.tile(bits[:, :10], (6, 1)), random.normal(size=(250, 1))[picks]]
    found = [copies.table_twins(list(1.0 * table.T), None) for table in by_chance + copied]
    assert [twins is None for twins in found] == [True] * 5 + [False] * 3


def symptoms(random, n_rows):
    """Twenty answers, which differ from one of six profiles in few places."""
    profiles = random.integers(2, size=(6, 20))
    return profiles[random.integers(6, size=n_rows)] ^ (random.random((n_rows, 20)) < 0.03)


def survey(random, n_rows):
    mood = random.normal(size=(n_rows, 1))
    return np.rint(3.5 + 1.2 * mood + 0.4 * random.normal(size=(n_rows, 8))).clip(1, 5)


@pytest.mark.parametrize("make", [symptoms, survey])
def test_neighbours_tell_chance_copies_of_correlated_columns_from_planted_ones(make):
    random = np.random.default_rng(4)
    table = 1.0 * make(random, 2000)
    assert len(np.unique(table, axis=0)) < 1200
    assert copies.table_twins(list(table.T), table[:, 0] > table[:, 0].mean()) is None
    for picks in (np.r_[:2000, :2000], random.integers(150, size=2000)):
        assert copies.table_twins(list(table[picks].T), picks % 2) is not None


def test_votes_that_are_repeated_in_part_are_copies():
    votes = ab.real_votes(np.r_[OUTPUTS, OUTPUTS[:100]], np.r_[LABELS, LABELS[:100]])
    assert ab.certify(votes).bound == pytest.approx(ab.certify(ONCE).bound)


@pytest.mark.parametrize("n_rows", [300, 20_000])
def test_copies_across_batches_stop_the_call(n_rows):
    said, labels = RANDOM.integers(10, size=(n_rows, 15)), RANDOM.integers(10, size=n_rows)
    batch = ab.hard_votes(said, labels)
    assert ab.certify([batch]) == ab.certify(batch)
    with pytest.raises(ValueError, match=r"repeat their rows.*in one piece"):
        ab.certify(iter([batch, batch]))
    assert ab.certify([batch, batch], waive="copies").n_rows == 2 * n_rows
    whole = ab.certify(ab.hard_votes(np.r_[said, said], np.r_[labels, labels]))
    assert len(whole.copies.rows) == n_rows


def test_independent_votes_are_never_taken_for_copies():
    random = np.random.default_rng(3)
    for n_values in (10, 100, 1000, 5000, 20_000):
        assert copies.repetition(np.bincount(random.integers(n_values, size=10_000))) == 1


@pytest.mark.parametrize("make", [ab.real_votes, ab.hard_votes, ab.linear_votes])
def test_an_id_in_the_index_of_the_votes_is_judged_by_its_rows(make):
    people = pd.Index(np.arange(150) // 5, name="patient_id")
    said, weights = pd.DataFrame(1 * (OUTPUTS > 0), people), np.ones(5)
    said = said - 0.5 if make in (ab.real_votes, ab.linear_votes) else said
    assert ab.certify(make(said, LABELS), weights).waived == ()
    with pytest.raises(ValueError, match=r"'patient_id'.*alike in their labels"):
        ab.certify(make(said, LABELS[people]), weights)


@pytest.mark.parametrize("make", [ab.hard_votes, ab.answer_votes])
def test_an_id_may_show_in_the_errors_alone(make):
    people = pd.Index(np.arange(150) // 5, name="user")
    said = pd.DataFrame(LABELS ^ (people % 3 == 0), people)
    with pytest.raises(ValueError, match="alike in their errors"):
        ab.certify(make(said, LABELS))
    assert ab.certify(make(said, LABELS, groups=people)).n_groups == 30
