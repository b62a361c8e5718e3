"""Certificates that hold however the rows came to stop."""

import dataclasses
import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import special, stats

import avgbound_jax as ab
import oracles
import pools
from avgbound_jax import risks
from avgbound_jax._cli.main import main
from avgbound_jax.bounds.shares import CURRENT

SAID, LABELS = pools.predictions(n_classes=3)
VOTES = ab.hard_votes(SAID, LABELS)
WEIGHTS = {
    "prior": None,
    "averaging": np.linspace(0.2, 1, 12) ** 1.5,
    "near_prior": np.linspace(1, 1.01, 12),
    "single_voter": np.r_[np.ones(11), 12.3],
}


def log_zeta(m):
    return math.log(math.pi) / 2 + special.gammaln(m + 1) - special.gammaln(m + 0.5)


def test_a_fixed_vote_gets_the_kl_form_with_zeta():
    right = np.arange(1000) % 10 > 0
    votes = ab.hard_votes(right[:, None], np.ones(1000, bool))
    cert = ab.certify(votes, anytime=True)
    assert cert.bound == pytest.approx(
        oracles.kl_inverse(0.1, (log_zeta(1000) + np.log(20)) / 1000)
    )
    assert (round(cert.bound, 3), round(ab.certify(votes).bound, 3)) == (0.139, 0.117)
    assert ab.running_bound(~right)[-1] == pytest.approx(cert.bound, rel=1e-5)
    assert "for every number of rows at once" in str(cert)
    assert "Clopper-Pearson" not in str(cert)
    assert "number of rows must have been fixed beforehand" in str(ab.certify(votes))


def test_the_path_seldom_falls_below_the_truth_and_clopper_pearson_often_does():
    losses = np.random.default_rng(0).random((600, 2000)) < 0.1
    errors, rows = losses.cumsum(1), np.arange(1, 2001)
    assert np.mean(jax.vmap(ab.running_bound)(losses).min(1) < 0.1) <= 0.05  # About 0.01.
    assert np.mean((errors < stats.binom.ppf(0.05, rows, 0.1)).any(1)) > 0.2  # About 0.31.


def test_no_share_depends_on_the_number_of_rows():
    for table in (CURRENT.anytime, CURRENT.anytime.abstaining, CURRENT.linear.anytime):
        assert table.lambdas(1) == table.lambdas(10**9)
        assert math.fsum(table.lambdas(1).values()) <= 1


@pytest.mark.usefixtures("x64", "strict")
@pytest.mark.parametrize("method", WEIGHTS)
def test_the_host_the_pure_form_and_the_audit_agree(method, tmp_path):
    cert = ab.certify(VOTES, WEIGHTS[method], anytime=True)
    assert cert.method == method
    assert cert.bound > ab.certify(VOTES, WEIGHTS[method]).bound
    found = ab.certified_bound(SAID, LABELS, WEIGHTS[method], 3, anytime=True)
    assert float(found.bound) == pytest.approx(cert.bound, abs=2e-7)
    ab.save_certificate(cert, tmp_path / "cert.json")
    ab.verify(ab.load_certificate(tmp_path / "cert.json"), VOTES)
    relabelled = dataclasses.replace(ab.certify(VOTES, WEIGHTS[method]), anytime=True)
    with pytest.raises(ab.VerificationError, match=r"its (bound|share of delta) is"):
        ab.verify(relabelled, VOTES)


@pytest.mark.parametrize("groups", [None, np.arange(300) // 2])
@pytest.mark.parametrize("weights", [None, np.r_[np.zeros(9), 1, 1, 1]])
def test_risks_and_groups(weights, groups):
    votes = ab.hard_votes(SAID, LABELS, groups=groups)
    asked = [risks.balanced_error([0, 1, 2]), risks.false_discovery(1), risks.selective_error(0.3)]
    usual, anytime = (ab.certify(votes, weights, risk=asked, anytime=x) for x in (False, True))
    for fixed, cert in zip(usual, anytime, strict=True):
        assert fixed.bound < cert.bound < 1
        ab.verify(cert, votes)


def test_linear_voters_and_a_model_on_unseen_rows():
    features = np.random.default_rng(0).normal(size=(400, 2))
    labels = features[:, 0] > 0.1
    votes = ab.linear_votes(features, labels)
    cert = ab.certify(votes, [1, 0], anytime=True)
    assert cert.bound > ab.certify(votes, [1, 0]).bound
    ab.verify(cert, votes)
    model = SimpleNamespace(predict=lambda X: X[:, 0] > 0)
    cert = ab.models.certify_model(model, features, labels, rows="unseen", anytime=True)
    wrong = model.predict(features) != labels
    assert cert.bound == pytest.approx(float(ab.running_bound(wrong)[-1]), rel=1e-5)
    with pytest.raises(ValueError, match='anytime allows no rows="out_of_bag"'):
        ab.models.certify_model(model, features, labels, rows="out_of_bag", anytime=True)


def test_what_changes_as_rows_arrive_is_refused_by_name():
    heldout = np.ones(SAID.shape, bool)
    with pytest.raises(ValueError, match="anytime allows no heldout"):
        ab.certify(ab.hard_votes(SAID, LABELS, heldout=heldout), anytime=True)
    with pytest.raises(ValueError, match="anytime allows no heldout"):
        ab.certified_bound(SAID, LABELS, None, 3, heldout=heldout, anytime=True)
    with pytest.raises(ValueError, match="anytime allows no unlabelled"):
        ab.certify(VOTES, np.ones(12), unlabelled=SAID, anytime=True)
    with pytest.raises(ValueError, match="with anytime, balanced_error needs its list"):
        ab.certify(VOTES, risk=risks.balanced_error(), anytime=True)
    with pytest.raises(TypeError, match="anytime must be True or False"):
        ab.certify(VOTES, anytime="no")
    learned = ab.learn(jax.random.key(0), VOTES, method="single_voter")
    with pytest.raises(ab.VerificationError, match="does not hold at any time"):
        ab.verify(dataclasses.replace(learned, anytime=True), VOTES)


def test_the_command_line(tmp_path, capsys):
    table, saved = str(tmp_path / "votes.csv"), str(tmp_path / "cert.json")
    np.savetxt(table, np.c_[SAID[:, -3:], LABELS], "%d", ",", header="a,b,c,label", comments="")
    assert main(["certify", table, "--anytime", "--out", saved]) == 0
    assert ab.load_certificate(saved).anytime
    capsys.readouterr()
    assert main(["verify", saved, table]) == 0
    assert "anytime bound" in " ".join(capsys.readouterr().out.split())
    assert main(["certify", table, "--anytime", "--target", "0.2"]) != 0
    assert "anytime allows no target" in capsys.readouterr().err
