import dataclasses
import functools

import jax
import numpy as np
import pytest

import avgbound_jax as ab
import pools

METHODS = ["prior", "near_prior", "single_voter", "occam", "drawn", "averaging", "tandem"]
METHODS += ["first_order", "chebyshev_cantelli"]
SAID, LABELS = pools.predictions(n_rows=900, n_voters=13, n_classes=3)
VOTES = ab.hard_votes(SAID, LABELS)


@functools.cache
def certificate(method):
    if method == "near_prior":
        return ab.certify(VOTES, np.linspace(1, 1.02, 13))
    return ab.learn(jax.random.key(0), VOTES, method=method)


def rejects(cert, votes=VOTES, terms=None, **changes):
    evidence = dataclasses.replace(cert.evidence, **(terms or {}))
    with pytest.raises(ab.VerificationError):
        ab.verify(dataclasses.replace(cert, evidence=evidence, **changes), votes)


@pytest.mark.parametrize("method", METHODS)
def test_any_change_is_rejected(method):
    cert = certificate(method)
    assert cert.method == method
    ab.verify(cert, VOTES)
    for bound in (cert.bound * (1 - 1e-6), cert.bound * 1.001, np.nan):
        rejects(cert, bound=bound)
    for delta in (0.049, 0.051, 1.5):
        rejects(cert, delta=delta)
    rejects(cert, weights=0.98 * cert.weights + 0.02 * np.eye(13)[0])
    rejects(cert, weights=cert.weights[1:])
    rejects(cert, prior=np.arange(1, 14) / 91)
    rejects(cert, sample_error=cert.sample_error + 0.01)
    rejects(cert, n_rows=1800)
    rejects(cert, table=99)
    rejects(cert, plan="learn")
    rejects(cert, terms={"divergence": cert.evidence.divergence - 0.1})
    one_changed = SAID.copy()
    one_changed[5, 0] = (SAID[5, 0] + 1) % 3
    rejects(cert, ab.hard_votes(one_changed, LABELS))
    rejects(cert, ab.hard_votes(SAID[1:], LABELS[1:]))
    rejects(cert, ab.hard_votes(SAID, LABELS, heldout=SAID > 0))


def test_a_draw_must_replay():
    cert = certificate("drawn")
    rejects(cert, terms={"trial": (cert.evidence.trial + 1) % 1024})
    rejects(cert, terms={"trial": 1024})
    rejects(cert, terms={"key": "0" * 32})
    rejects(cert, terms={"n_trials": 1})
    rejects(cert, terms={"posterior": cert.weights})


def test_an_event_must_be_in_the_table():
    for terms in ({"n_draws": 100}, {"n_wrong": 0}, {"strength": 3.0}, {"slope": 1.0}):
        rejects(certificate("averaging"), terms=terms)
    rejects(certificate("near_prior"), terms={"radius": 0.0})


def test_out_of_bag_votes_allow_no_in_sample_method():
    votes = ab.hard_votes(SAID, LABELS, heldout=SAID > 0)
    rejects(certificate("prior"), votes, {"out_of_bag": True}, fingerprint=votes.fingerprint())


def test_given_weights_may_not_change_even_where_the_bound_would_hold():
    votes = ab.hard_votes([[1, 1, 0]] * 100, [1] * 100)
    rejects(ab.certify(votes, [8.5, 1.1, 1]), votes, weights=np.array([0.6, 0.4, 0]))


def test_extreme_deltas_and_priors():
    votes = ab.hard_votes([[1, 0]] * 3 + [[0, 1]] * 2, [1] * 5)
    ab.verify(ab.certify(votes, delta=1e-100), votes)
    ab.verify(ab.certify(votes, [0.3, 0.71], prior=[1e-300, 1]), votes)
    assert "100%" not in str(ab.certify(votes, delta=1e-30)).partition(",")[0]
    with pytest.raises(ValueError, match="at least"):
        ab.certify(votes, delta=1e-320)


@pytest.mark.parametrize("seed", range(12))
def test_cantelli_where_every_row_has_the_same_wrong_share(seed):
    said = np.random.default_rng(seed).integers(2, size=(200, 7))
    negated = ab.hard_votes(np.c_[said, 1 - said], [1] * 200, heldout=np.ones((200, 14), bool))
    assert ab.certify(negated).bound == 1
    level = ab.real_votes(np.full((500, 3), seed / 12), [1] * 500, heldout=np.ones((500, 3), bool))
    for votes in (negated, level):
        ab.verify(ab.certify(votes), votes)


def test_batches_that_lack_a_class():
    parts = [([[0], [1]], [0, 1]), ([[1], [2]], [1, 2]), ([[0]], [1])]
    cert = ab.certify(ab.hard_votes(*part, classes=[0, 1, 2]) for part in parts)
    ab.verify(cert, ab.hard_votes([[0], [1], [1], [2], [0]], [0, 1, 1, 2, 1]))
    with pytest.raises(ValueError, match="not among classes"):
        ab.hard_votes(*parts[1], classes=[0, 1])
