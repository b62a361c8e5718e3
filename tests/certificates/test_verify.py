import dataclasses
import functools

import jax
import numpy as np
import pytest

import avgbound_jax as ab
import pools

METHODS = ["prior", "near_prior", "single_voter", "occam", "drawn", "averaging", "tandem"]
METHODS += ["first_order", "chebyshev_cantelli"]
IN_LEARN = ["prior", "single_voter", "occam", "drawn", "averaging"]
# Why a method rejects other weights or another prior, where the reason is not the divergence.
MOVED_PRIOR = {"prior": "its weights are not its prior", "near_prior": "too far from its prior"}
MOVED_WEIGHTS = {
    "prior": "its weights are not its prior",
    "near_prior": "its weights were changed",
    **dict.fromkeys(["single_voter", "occam", "drawn"], "its weights are not its counts"),
}
SAID, LABELS = pools.predictions(n_rows=900, n_voters=13, n_classes=3)
VOTES = ab.hard_votes(SAID, LABELS)


@functools.cache
def certificate(method):
    if method == "near_prior":
        return ab.certify(VOTES, np.linspace(1, 1.02, 13))
    return ab.learn(jax.random.key(0), VOTES, method=method)


def rejects(reason, cert, votes=VOTES, terms=None, **changes):
    evidence = dataclasses.replace(cert.evidence, **(terms or {}))
    with pytest.raises(ab.VerificationError, match=reason):
        ab.verify(dataclasses.replace(cert, evidence=evidence, **changes), votes)


@pytest.mark.parametrize("method", METHODS)
def test_any_change_is_rejected(method):
    cert = certificate(method)
    assert cert.method == method
    ab.verify(cert, VOTES)
    for bound in (cert.bound * (1 - 1e-6), cert.bound * 1.001, np.nan):
        rejects("its bound is .* but recomputes", cert, bound=bound)
    for delta in (0.049, 0.051):
        rejects("its share of delta is", cert, delta=delta)
    rejects("its delta is outside", cert, delta=1.5)
    moved = 0.98 * cert.weights + 0.02 * np.eye(13)[0]
    reason = MOVED_WEIGHTS.get(method, "its divergence is")
    rejects(reason, cert, weights=moved, sample_error=VOTES.error(moved))
    rejects("weights must sum to 1", cert, weights=0.9 * cert.weights)
    rejects("weights and prior differ in length", cert, weights=np.append(cert.weights, 0))
    rejects(MOVED_PRIOR.get(method, "its divergence is"), cert, prior=np.arange(1, 14) / 91)
    rejects("its sample error is", cert, sample_error=cert.sample_error + 0.01)
    rejects("it is for 1800 rows, and the votes have 900", cert, n_rows=1800)
    rejects("table 99 of shares needs a newer release", cert, table=99)
    reason = "its share of delta is" if method in IN_LEARN else "gives its method no share"
    rejects(reason, cert, plan="learn")
    rejects("its divergence is", cert, terms={"divergence": cert.evidence.divergence - 0.1})
    one_changed = SAID.copy()
    one_changed[5, 0] = (SAID[5, 0] + 1) % 3
    rejects("not the votes it was made for", cert, ab.hard_votes(one_changed, LABELS))
    rejects("the votes have 899", cert, ab.hard_votes(SAID[1:], LABELS[1:]))
    rejects("disagree on a held-out mask", cert, ab.hard_votes(SAID, LABELS, heldout=SAID > 0))


def test_a_draw_must_replay():
    cert = certificate("drawn")
    rejects("its key draws another vote", cert, terms={"trial": (cert.evidence.trial + 1) % 1024})
    rejects("its draw is not among those paid for", cert, terms={"trial": 1024})
    rejects("its key draws another vote", cert, terms={"key": "0" * 32})
    rejects("its number of draws is not the table's", cert, terms={"n_trials": 1})
    rejects("its posterior is not in multiples", cert, terms={"posterior": np.full(13, 1 / 13)})
    rejects("its key draws another vote", cert, terms={"posterior": np.eye(13)[0]})


def test_an_event_must_be_in_the_table():
    cert = certificate("averaging")
    rejects(r"no share for its \(N, k\), \(100, ", cert, terms={"n_draws": 100})
    rejects(r"no share for its \(N, k\), \(\d+, 0\)", cert, terms={"n_wrong": 0})
    rejects("no share for its concentration", cert, terms={"strength": 3.0})
    rejects("no share for its lambda", cert, terms={"slope": 1.0})
    rejects("too far from its prior", certificate("near_prior"), terms={"radius": 0.0})


def test_out_of_bag_votes_allow_no_in_sample_method():
    votes = ab.hard_votes(SAID, LABELS, heldout=SAID > 0)
    reason, terms = "counts rows that the voters saw", {"out_of_bag": True}
    rejects(reason, certificate("prior"), votes, terms, fingerprint=votes.fingerprint())


def test_given_weights_may_not_change_even_where_the_bound_would_hold():
    votes = ab.hard_votes([[1, 1, 0]] * 100, [1] * 100)
    cert = ab.certify(votes, [8.5, 1.1, 1])
    rejects("its weights were changed", cert, votes, weights=np.array([0.6, 0.4, 0]))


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
