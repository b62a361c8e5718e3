"""One class's error, balanced error and costs."""

import dataclasses
import enum

import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles
import pools
from avgbound_jax import risks

SAID, LABELS = pools.predictions()
NAMES = np.array(["no", "yes"])
VOTES = ab.hard_votes(NAMES[SAID], NAMES[LABELS])
WRONG = (LABELS[:, None] != SAID).sum(1) >= 6


def of_class(code, delta):
    return oracles.clopper_pearson(WRONG[code == LABELS].sum(), (code == LABELS).sum(), delta)


@pytest.mark.parametrize(
    ("risk", "expected"),
    [
        (risks.class_error("yes"), of_class(1, 0.05)),
        (risks.balanced_error(NAMES), (of_class(0, 0.025) + of_class(1, 0.025)) / 2),
        (risks.balanced_error(), (of_class(0, 0.025) + of_class(1, 0.025)) / 2),
        (risks.cost({"yes": 50, "no": 1}), of_class(0, 0.025) + 50 * of_class(1, 0.025)),
        (risks.cost({"yes": 0, "no": 2}), 2 * of_class(0, 0.05)),
    ],
)
def test_a_fixed_vote_has_clopper_pearson_on_each_class(risk, expected):
    cert = ab.certify(VOTES, risk=risk)
    assert cert.bound == pytest.approx(expected)
    assert cert.sample_error == WRONG.mean()
    assert str(cert.risk) in str(cert)
    assert ("read from these rows" in str(cert)) == risk.from_rows
    ab.verify(cert, VOTES)


@pytest.mark.parametrize("out_of_bag", [False, True])
@pytest.mark.parametrize("kind", ["many", "real"])
def test_a_class_is_certified_as_its_rows_alone_would_be(kind, out_of_bag):
    votes = pools.votes(kind, out_of_bag, n_rows=1500)
    rows = votes.labels == 1
    make = ab.real_votes if kind == "real" else ab.hard_votes
    heldout = votes.heldout[rows] if out_of_bag else None
    alone = make(votes.values[rows], np.ones(rows.sum(), int), heldout=heldout)
    for weights in (pools.WEIGHTS, np.eye(12)[11]):
        cert = ab.certify(votes, weights, risk=risks.class_error(1))
        assert cert.bound == pytest.approx(ab.certify(alone, weights).bound)
        assert cert.bound < 1 or out_of_bag
        ab.verify(cert, votes)


def test_the_exact_failure_probability_for_a_rare_class():
    """A class of rate 2% with error 0.3, among 500 rows."""

    def failure(bound):
        chance = 0
        for size in range(1, 32):
            errors = 0
            while bound(errors, size) < 0.3:
                errors += 1
            chance += stats.binom.pmf(size, 500, 0.02) * stats.binom.cdf(errors - 1, size, 0.3)
        return chance

    def ours(errors, size):
        rows = np.arange(500)
        labels, said = rows < size, (rows < size) & (rows >= errors)
        votes = ab.hard_votes(said[:, None], labels, classes=[False, True])
        return ab.certify(votes, risk=risks.class_error(True)).bound

    def with_every_row(errors, size):
        return stats.beta.isf(0.05, 500 * errors / size + 1, max(500 - 500 * errors / size, 1e-9))

    assert failure(ours) == pytest.approx(0.018, abs=1e-3)
    assert failure(with_every_row) > 0.3


def test_a_class_keeps_its_heldout_mask():
    """Voters that are right where they saw the row, and a coin elsewhere."""
    rng = np.random.default_rng(0)
    heldout = rng.random(SAID.shape) < 0.37
    said = np.where(heldout, rng.integers(2, size=SAID.shape), LABELS[:, None])
    votes = ab.hard_votes(said, LABELS, heldout=heldout)
    assert np.array_equal(votes.only(np.arange(5, 9)).heldout, heldout[5:9])
    for weights in (None, np.eye(12)[0]):
        assert ab.certify(votes, weights, risk=risks.class_error(1)).bound > 0.5
    assert ab.certify(ab.hard_votes(said, LABELS), risk=risks.class_error(1)).bound < 0.1


def test_a_class_with_no_row_has_the_bound_1():
    votes = ab.hard_votes(NAMES[SAID], NAMES[LABELS], classes=["no", "yes", "rare"])
    cert = ab.certify(votes, pools.WEIGHTS, risk=risks.class_error("rare"))
    assert cert.bound == 1
    assert "no row counts" in str(cert)
    ab.verify(cert, votes)
    with pytest.warns(UserWarning, match="'rare'.*no row"):
        cert = ab.certify(VOTES, risk=risks.balanced_error(["rare", "yes"]))
    assert cert.bound == pytest.approx((1 + of_class(1, 0.025)) / 2)
    ab.verify(cert, VOTES)


def test_batches_may_lack_a_class():
    order = LABELS.argsort(kind="stable")
    said, labels = SAID[order], LABELS[order]
    parts = [ab.hard_votes(said[i : i + 100], labels[i : i + 100]) for i in (0, 100, 200)]
    risk = risks.cost({0: 1, 1: 3})
    cert = ab.certify(iter(parts), pools.WEIGHTS, risk=risk)
    whole = ab.certify(ab.hard_votes(said, labels), pools.WEIGHTS, risk=risk)
    assert (cert.bound, cert.sample_error) == pytest.approx((whole.bound, whole.sample_error))
    ab.verify(cert, parts)


def test_real_and_soft_votes_know_their_classes_by_name():
    real = ab.real_votes(1 - 2 * SAID, NAMES[LABELS], positive="no")
    soft = ab.soft_votes(np.eye(2)[1 - SAID], NAMES[LABELS], classes=["yes", "no"])
    for votes in (real, soft):
        for code, name in enumerate(NAMES):
            cert = ab.certify(votes, risk=risks.class_error(name))
            assert cert.bound == pytest.approx(of_class(code, 0.05))


def test_several_risks_divide_delta():
    asked = [risks.error(), risks.class_error("yes"), risks.selective_error(0.2)]
    for weights in (None, pools.WEIGHTS):
        for risk, cert in zip(asked, ab.certify(VOTES, weights, risk=asked), strict=True):
            assert cert.bound == ab.certify(VOTES, weights, risk=risk, delta=0.05 / 3).bound
            assert "With 95% confidence" in str(cert)
            assert "3 certificates together" in str(cert)
            ab.verify(cert, VOTES)
            with pytest.raises(ab.VerificationError):
                ab.verify(dataclasses.replace(cert, n_risks=4), VOTES)


def test_the_error_alone_is_a_plain_certificate():
    assert ab.certify(VOTES, risk=risks.error()) == ab.certify(VOTES)
    assert ab.certify(VOTES, risk=[risks.error()]) == (ab.certify(VOTES),)
    assert ab.certify(VOTES).parts is None


Answer = enum.Enum("Answer", ["NO", "YES"])


@pytest.mark.parametrize(
    "names",
    [
        np.array(["1", "inf"]),
        np.array([-1, 2**62 + 1]),
        np.array([0.1, 2], np.float32),
        np.array([False, True]),
        np.array([b"no", b"yes"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        np.array(list(Answer)),
    ],
)
def test_labels_of_any_type_survive_a_file(names, tmp_path):
    votes = ab.hard_votes(names[SAID], names[LABELS])
    cert = ab.certify(votes, risk=risks.cost({names[0]: 1, names[1]: 3}))
    assert cert.bound == pytest.approx(of_class(0, 0.025) + 3 * of_class(1, 0.025))
    ab.save_certificate(cert, tmp_path / "cert.json")
    loaded = ab.load_certificate(tmp_path / "cert.json")
    assert (cert, str(cert), repr(cert.risk)) == (loaded, str(loaded), repr(loaded.risk))
    ab.verify(loaded, votes)


LINEAR = ab.linear_votes(SAID, LABELS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: risks.cost({"yes": -1, "no": 2}), "non-negative"),
        (lambda: risks.cost({"yes": 1, "no": np.nan}), "finite"),
        (lambda: risks.cost({"yes": 0}), "not all 0"),
        (lambda: risks.cost({}), "at least one"),
        (lambda: risks.cost([5, 1]), "map each class"),
        (lambda: risks.cost({"yes": "5"}), "one number"),
        (lambda: risks.balanced_error(["a", "a"]), "each class once"),
        (lambda: risks.balanced_error("yes"), "list of labels"),
        (lambda: risks.class_error(None), "missing"),
        (lambda: risks.class_error(["a", "b"]), "one label"),
        (lambda: risks.selective_error(0), "lead must be"),
        (lambda: risks.selective_error(np.nan), "lead must be"),
        (lambda: ab.certify(VOTES, risk="recall"), "risk must come from"),
        (lambda: ab.certify(VOTES, risk=[]), "empty list"),
        (lambda: ab.certify(VOTES, risk=risks.class_error("Yes")), "same type and spelling"),
        (lambda: ab.certify(pools.votes("two"), risk=risks.class_error("1")), "same type"),
        (lambda: ab.certify(pools.votes("soft"), risk=risks.class_error(6)), "give one of them"),
        (lambda: ab.certify([VOTES], risk=risks.balanced_error()), "needs its list"),
        (lambda: ab.certify(LINEAR, SAID[0], risk=risks.false_discovery(1)), "linear.*false_disc"),
        (
            lambda: ab.certify(VOTES, SAID[0], unlabelled=VOTES, risk=risks.class_error("no")),
            "unlabelled rows, and not class_error",
        ),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
