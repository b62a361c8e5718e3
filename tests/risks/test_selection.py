"""Risks whose condition the vote decides: false discoveries and the selective error."""

import math

import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles
import pools
from avgbound_jax import risks
from avgbound_jax.bounds.shares import CURRENT as TABLE

SAID, LABELS = pools.predictions(n_classes=3)
VOTES = ab.hard_votes(SAID, LABELS)
COUNTS = np.eye(3, dtype=int)[SAID].sum(1)  # Of 12 voters, so that leads and ties are exact.
RANKED = np.sort(COUNTS)
RIGHT = (COUNTS.argmax(1) == LABELS) & (RANKED[:, 2] > RANKED[:, 1])


def test_false_discoveries_of_a_fixed_vote_count_ties_as_selected_and_wrong():
    selected = COUNTS[:, 1] == RANKED[:, 2]
    assert (selected & ~RIGHT & (LABELS == 1)).any()
    cert = ab.certify(VOTES, risk=risks.false_discovery(1))
    wrong = (selected & ~RIGHT).sum()
    assert cert.bound == pytest.approx(oracles.clopper_pearson(wrong, selected.sum(), 0.05))
    assert cert.sample_risk == pytest.approx(wrong / selected.sum())
    assert "class by class" in str(cert)
    ab.verify(cert, VOTES)


@pytest.mark.parametrize("voters", [1, 2, 5, 12])
def test_a_fixed_vote_answers_at_exactly_its_lead(voters):
    selected = RANKED[:, 2] - RANKED[:, 1] >= voters
    n, cert = selected.sum(), ab.certify(VOTES, risk=risks.selective_error(voters / 12))
    assert cert.bound == pytest.approx(oracles.clopper_pearson((selected & ~RIGHT).sum(), n, 0.025))
    assert cert.answered == pytest.approx(
        1 - oracles.clopper_pearson(300 - n, 300, 0.025), abs=1e-9
    )
    assert "answers at least" in str(cert)
    ab.verify(cert, VOTES)


def test_a_vote_that_selects_nothing_has_the_bound_1():
    votes = ab.hard_votes([[0, 0, 1]] * 100, [0] * 100)
    for weights in (None, [1, 1, 1]):
        for risk in (risks.false_discovery(1), risks.selective_error(0.5)):
            cert = ab.certify(votes, weights, risk=risk)
            assert (cert.bound, cert.answered or 0) == (1, 0)
            ab.verify(cert, votes)


def test_false_discoveries_of_a_chosen_voter_rest_on_two_joint_rates():
    cert = ab.certify(VOTES, np.eye(12)[11], risk=risks.false_discovery(2))
    level = 0.05 / 2 * TABLE.plans["certify_counts"]["single_voter"] / 12
    wrong, right = (((SAID[:, 11] == 2) & rows).sum() for rows in (LABELS != 2, LABELS == 2))
    most, least = (
        stats.beta.isf(level, wrong + 1, 300 - wrong),
        stats.beta.ppf(level, right, 301 - right),
    )
    assert cert.bound == pytest.approx(most / (most + least))
    ab.verify(cert, VOTES)


def test_batches_of_real_votes_that_lack_the_negative_label_keep_its_false_discoveries():
    outputs, labels = np.array([[-1.0]] * 40), np.array(["spam"] * 30 + ["ham"] * 10)
    parts = [
        ab.real_votes(outputs[r], labels[r], positive="spam") for r in (np.s_[20:], np.s_[:20])
    ]
    cert = ab.certify(parts, risk=risks.false_discovery("ham"))
    assert cert.bound == pytest.approx(oracles.clopper_pearson(30, 40, 0.05))
    ab.verify(cert, parts)


def test_the_luckiest_of_many_voters_pays_for_the_choice():
    """Labels are coin flips, so half of any voter's discoveries are false."""
    rng = np.random.default_rng(0)
    said, labels = rng.random((200, 4000)) < 0.08, rng.random(200) < 0.5
    found, false = said.sum(0), (said & ~labels[:, None]).sum(0)
    best = np.arange(4000) == stats.beta.isf(0.05, false + 1, found - false + 1e-9).argmin()
    votes, risk = ab.hard_votes(said, labels), risks.false_discovery(True)
    assert ab.certify(votes, 1.0 * best, risk=risk).bound > 0.5
    assert ab.certify(votes, prior=1.0 * best, risk=risk).bound < 0.4


@pytest.mark.parametrize("lead", [0.1, 0.4])
def test_the_averaging_bound_on_both_joint_rates_against_its_formula(lead):
    said, labels = pools.predictions(n_rows=4000, n_voters=3)
    q = np.array([0.25, 0.35, 0.4])
    cert = ab.certify(ab.hard_votes(said, labels), q, risk=risks.selective_error(lead))
    wrong, rates = (said != labels[:, None]) @ q, []
    for part, level in zip(cert.parts, [(1 + lead) / 2, (1 - lead) / 2], strict=True):
        terms = part.evidence
        n, k, lambda_ = terms.n_draws, terms.n_wrong, terms.slope
        share = 0.025 / 223 * TABLE.concentrations[terms.strength] * TABLE.lambdas(4000)[lambda_]
        nats = ab.urn_divergence(q, np.full(3, 1 / 3), n, terms.strength or np.inf) - math.log(
            share
        )
        loss = stats.binom.sf(k - 1, n, wrong).mean()
        upper = oracles.kl_inverse(loss, (nats + math.log(oracles.xi(4000))) / 4000)
        if lambda_:
            upper = math.expm1(-lambda_ * loss - nats / 4000) / math.expm1(-lambda_)
        rates.append(upper / stats.binom.sf(k - 1, n, level))
        assert rates[-1] <= part.bound <= rates[-1] * 1.02  # Bins round up.
    assert cert.bound == pytest.approx(rates[0] / (rates[0] + 1 - rates[1]), rel=0.02)
    assert cert.answered == pytest.approx(1 - rates[1], rel=0.02)
    assert "every lead at once" in str(cert)


def test_the_events_for_leads_share_no_more_than_all_of_delta():
    assert len(TABLE.lead_events) == 223
    assert 1 - 1e-9 < math.fsum(TABLE.lead_events.values()) <= 1


@pytest.mark.parametrize("kind", ["two", "soft"])
def test_the_curve_is_certify_at_each_lead_and_above_the_sample(kind):
    votes, leads = pools.votes(kind, n_rows=1000), [0.05, 0.25, 0.5, 1]
    curve = ab.selective_curve(votes, pools.WEIGHTS, leads)
    for lead, bound, answered, error in zip(*curve[:4], strict=True):
        cert = ab.certify(votes, pools.WEIGHTS, risk=risks.selective_error(lead))
        assert (cert.bound, cert.answered) == pytest.approx((bound, answered))
        assert cert.sample_risk == pytest.approx(error, nan_ok=True)
        ab.verify(cert, votes)
    assert not (curve.bounds <= curve.sample_errors).any()
    assert (curve.answered <= curve.sample_answered).all()
    assert curve.bounds[1] < 0.2


def test_a_memoriser_gets_no_selective_bound():
    """Every voter is a coin, and the vote is those that were right on all 10 rows."""
    said = np.random.default_rng(0).integers(2, size=(10, 20_000))
    curve = ab.selective_curve(ab.hard_votes(said, np.ones(10, int)), 1.0 * said.all(0))
    assert (curve.sample_errors == 0).all()
    assert (curve.bounds >= 0.5).all()


def test_the_bound_is_nearly_met_where_the_vote_is_wrong_by_just_its_lead():
    """A threshold any further from one half would put the bounds below these rates."""
    n_wrong = np.repeat([7, 2, 4], [4000, 10_000, 6000])
    votes = ab.hard_votes(np.arange(10) >= n_wrong[:, None], np.ones(len(n_wrong), bool))
    cert = ab.certify(votes, np.ones(10), risk=risks.selective_error(0.4))
    assert 2 / 7 < cert.bound < 2 / 7 + 0.04
    assert 0.45 < cert.answered < 0.5


@pytest.mark.parametrize(
    ("votes", "weights", "risk", "message"),
    [
        (VOTES, np.sqrt(np.arange(12)), risks.false_discovery(1), "false_discovery has no bound"),
        (pools.votes("two", True), None, risks.false_discovery(1), "false_discovery.*out of bag"),
        (pools.votes("two", True), None, risks.selective_error(1), "selective_error.*out of bag"),
    ],
)
def test_what_has_no_argument_is_refused(votes, weights, risk, message):
    with pytest.raises(ValueError, match=message):
        ab.certify(votes, weights, risk=risk)
