"""The checked certificates of a picked classifier, and of a network that it stands in for."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
from avgbound_jax import compression, risks
from avgbound_jax.models import certify_picked, certify_trained, network_votes
from picked_problem import INPUTS, KEY, LABELS, OWN, linear

ROWS = INPUTS, LABELS
TRAINED = (np.linalg.pinv(INPUTS) @ np.eye(3)[LABELS]).astype("f")
PAIRS, FIRSTS = np.arange(700) // 2, np.arange(700) % 2 == 0
UNLABELLED = np.random.default_rng(5).normal(size=(900, 3)).astype("f")


@pytest.fixture(scope="module")
def found():
    return compression.pick(KEY, OWN, *ROWS, 0.01)


def kept(found):
    return np.asarray(found.picked) | ((INPUTS @ found.params).argmax(1) != LABELS)


def edited(cert, **changes):
    return dataclasses.replace(cert, evidence=dataclasses.replace(cert.evidence, **changes))


def reloaded(cert, folder):
    ab.save_certificate(cert, folder / "picked.json")
    assert ab.load_certificate(folder / "picked.json") == cert
    return ab.load_certificate(folder / "picked.json")


def test_it_is_the_pure_bound_and_verify_recounts_it(found, tmp_path):
    cert = reloaded(certify_picked(found, OWN, *ROWS), tmp_path)
    assert (cert.bound, cert.delta) == (pytest.approx(float(found.bound), rel=1e-5), 0.01)
    assert "this classifier errs on at most" in str(cert)
    assert f"only the {found.picked.sum()} rows that it picked" in str(cert)
    votes = network_votes(linear, found.params, *ROWS)
    ab.verify(cert, votes)
    for changes in (
        {"picked": np.zeros(0, int)},
        {"picked": None},
        {"n_trials": 1},
        {"parameters": None},
    ):
        with pytest.raises(ab.VerificationError):
            ab.verify(edited(cert, **changes), votes)
    with pytest.raises(ab.VerificationError, match="other parameters"):
        ab.verify(cert, network_votes(OWN, 2 * found.params, *ROWS))


def test_one_class_counts_its_own_picks_and_errors(found):
    cert = certify_picked(found, OWN, *ROWS, risk=risks.class_error(1))
    own = LABELS == 1
    wanted = ab.compression_bound(kept(found)[own].sum(), own.sum(), 0.01 / found.n_choices)
    assert cert.bound == pytest.approx(float(wanted), rel=1e-5)
    ab.verify(cert, network_votes(OWN, found.params, *ROWS))


@pytest.mark.parametrize("groups", [None, np.arange(700) // 2])
def test_groups_and_other_risks(groups, tmp_path):
    found = compression.pick(KEY, OWN, *ROWS, groups=groups)
    asked = [risks.balanced_error([0, 1, 2]), risks.false_discovery(2), risks.selective_error(0.1)]
    for risk in (None, asked):
        options = {"risk": risk, "groups": groups}
        certificates = reloaded(certify_picked(found, OWN, *ROWS, **options), tmp_path)
        for cert in certificates if risk else [certificates]:
            assert cert.sample_risk < cert.bound < 1
            ab.verify(cert, network_votes(OWN, found.params, *ROWS, **options))
    assert certify_picked(found, OWN, *ROWS, groups=groups).bound == pytest.approx(
        float(found.bound), 1e-5
    )


def test_what_is_no_result_for_these_rows_is_refused(found):
    for bad, options, message in [
        (found._replace(params=-found.params), {}, "pass the apply and the rows behind it"),
        (found._replace(picked=found.picked & ~found.picked), {}, "errs on|other fields"),
        (found._replace(n_choices=1), {}, "its other fields give"),
        (jax.tree.map(lambda x: x[None], found), {}, "found is a batch"),
        (found, {"groups": np.arange(700) // 2}, "give pick the same groups"),
        (
            compression.pick(KEY, OWN, *ROWS, mask=FIRSTS, groups=PAIRS),
            {"groups": PAIRS},
            "no mask",
        ),
        (OWN, {}, "must come from compression.pick"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            certify_picked(bad, OWN, *ROWS, **options)


def test_copies_of_picked_rows_do_not_count():
    twice = np.tile(INPUTS, (2, 1)), np.tile(LABELS, 2)
    found = compression.pick(KEY, OWN, *twice)
    cert = certify_picked(found, OWN, *twice)
    assert len(cert.copies.rows) == 700
    assert cert.bound > found.bound
    ab.verify(cert, network_votes(OWN, found.params, *twice))


def test_a_trained_start_is_doubted():
    learner = compression.network_learner(linear, TRAINED, n_steps=1)
    found = compression.pick(KEY, learner, *ROWS, max_picks=4)
    with pytest.raises(ValueError, match="the learner's start already gets"):
        certify_picked(found, learner, *ROWS)
    assert certify_picked(found, learner, *ROWS, waive="trained_start").waived == ("trained_start",)


def test_a_trained_network_pays_for_its_stand_in_and_their_disagreement(found, tmp_path):
    given = {"unlabelled": UNLABELLED, "stand_in": (OWN, found)}
    cert = reloaded(certify_trained(linear, TRAINED, *ROWS, **given), tmp_path)
    differ = np.sum((UNLABELLED @ TRAINED).argmax(1) != (UNLABELLED @ found.params).argmax(1))
    own = float(ab.compression_bound(kept(found).sum(), 700, 0.025 / found.n_choices))
    assert cert.bound == pytest.approx(own + stats.beta.isf(0.025, differ + 1, 900 - differ), 1e-5)
    assert f"disagree on {differ} of 900 unlabelled rows" in str(cert)
    votes = network_votes(linear, TRAINED, *ROWS, **given)
    ab.verify(cert, votes)
    with pytest.raises(ab.VerificationError, match="disagreements"):
        ab.verify(edited(cert, n_disagreements=int(differ) + 1), votes)
    with pytest.raises(ab.VerificationError):
        ab.verify(edited(cert, stand_in=cert.weights, n_disagreements=0), votes)
    with pytest.raises(ValueError, match="reused_rows"):
        certify_trained(
            linear, TRAINED, *ROWS, INPUTS[:300] + np.float64(1e-12), stand_in=(OWN, found)
        )
    with pytest.raises(ValueError, match="some of the network's own parameters"):
        certify_trained(
            linear, TRAINED, *ROWS, UNLABELLED, stand_in=(OWN, found._replace(start=TRAINED))
        )


def test_copies_are_found_in_a_list_of_arrays():
    inputs = [np.tile(INPUTS, (2, 1)), np.zeros(1400)]
    votes = network_votes(lambda w, x: x[0] @ w, TRAINED, inputs, np.tile(LABELS, 2), rows="unseen")
    assert len(ab.certify(votes).copies.rows) == 700


def test_a_network_that_memorised_coin_flips_gets_no_less_than_half():
    rng = np.random.default_rng(3)
    inputs, labels = rng.normal(size=(400, 300)).astype("f"), rng.integers(2, size=200)
    weights = (np.linalg.pinv(inputs[:200]) @ np.eye(2)[labels]).astype("f")
    cert = certify_trained(linear, weights, inputs[:200], labels, inputs[200:])
    assert cert.sample_error == 0
    assert cert.bound > 0.5
    ab.verify(cert, network_votes(linear, weights, inputs[:200], labels, unlabelled=inputs[200:]))
