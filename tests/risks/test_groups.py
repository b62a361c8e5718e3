"""Groups of rows as the units."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles
import pools
from avgbound_jax import risks

SAID, LABELS = pools.predictions()
GROUPS = np.random.default_rng(0).integers(120, size=300)
VOTES = ab.hard_votes(SAID, LABELS, groups=GROUPS)
WRONG = (LABELS[:, None] != SAID).sum(1) >= 6
RISKS = [None, risks.cost({0: 1, 1: 2}), risks.false_discovery(1), risks.selective_error(0.2)]


def by_hoeffding(losses, groups, delta):
    means = [losses[groups == group].mean() for group in set(groups)]
    return oracles.kl_inverse(np.mean(means), -math.log(delta) / len(means))


def test_a_fixed_vote_has_the_kl_bound_on_the_groups_means():
    cert = ab.certify(VOTES)
    assert cert.bound == pytest.approx(by_hoeffding(WRONG, GROUPS, 0.05))
    assert f"300 rows in {len(set(GROUPS))} groups" in str(cert)
    assert "Clopper-Pearson" not in str(cert)


def test_a_class_s_error_rests_on_joint_rates():
    most = by_hoeffding(WRONG & (LABELS == 1), GROUPS, 0.025)
    least = 1 - by_hoeffding(WRONG | (LABELS != 1), GROUPS, 0.025)
    cert = ab.certify(VOTES, risk=risks.class_error(1))
    assert cert.bound == pytest.approx(most / (most + least))
    assert cert.sample_error == pytest.approx(WRONG.mean())
    assert "class by class" in str(cert)
    ab.verify(cert, VOTES)


@pytest.mark.parametrize("kind", ["hard", "real", "out of bag"])
@pytest.mark.parametrize("weights", [None, [1, 0, 0], [1, 1, 1.01], [1.1, 2.3, 2.71]])
def test_a_class_that_crowds_into_a_few_hard_groups_is_not_averaged_away(kind, weights):
    """One group in eight is all of class 1, and is missed. The others have one easy row of it."""
    groups, place = np.divmod(np.arange(4000 * 8), 8)
    hard = groups % 8 == 0
    labels = np.where(hard | (place == 0), 1, -1)
    said = np.where(hard, -1, labels)[:, None].repeat(3, 1)
    heldout = np.ones(said.shape, bool) if kind == "out of bag" else None
    make = ab.real_votes if kind == "real" else ab.hard_votes
    votes = make(said, labels, groups=groups, heldout=heldout)
    cert = ab.certify(votes, weights, risk=risks.class_error(1))
    assert cert.sample_risk == pytest.approx(8 / 15)  # The groups' own errors average 1/8.
    assert 8 / 15 < cert.bound <= (1 if kind == "out of bag" else 0.7)
    ab.verify(cert, votes)


def test_false_discoveries_rest_on_joint_rates_even_for_a_fixed_vote():
    selected = SAID.sum(1) >= 6
    most = by_hoeffding(selected & WRONG, GROUPS, 0.025)
    least = 1 - by_hoeffding(~selected | WRONG, GROUPS, 0.025)
    cert = ab.certify(VOTES, risk=risks.false_discovery(1))
    assert cert.bound == pytest.approx(most / (most + least))


VOTES_BY_METHOD = {
    "prior": None,
    "near_prior": np.linspace(1, 1.01, 12),
    "occam": np.r_[np.zeros(9), 1, 1, 1],
    "single_voter": np.eye(12)[11],
    "averaging": np.linspace(0.2, 1, 12) ** 1.5,
}


@pytest.mark.parametrize("method", VOTES_BY_METHOD)
def test_repeating_the_rows_of_a_group_changes_no_bound(method):
    weights, rows = VOTES_BY_METHOD[method], np.repeat(np.arange(300), 1 + GROUPS % 5)
    repeated = ab.hard_votes(SAID[rows], LABELS[rows], groups=GROUPS[rows])
    assert ab.certify(VOTES, weights).method == method
    for risk in RISKS[:2] + RISKS[3 if method in ("near_prior", "averaging") else 2 :]:
        cert = ab.certify(repeated, weights, risk=risk)
        assert cert.bound == pytest.approx(ab.certify(VOTES, weights, risk=risk).bound)
        ab.verify(cert, repeated)
    as_rows = ab.certify(ab.hard_votes(SAID[rows], LABELS[rows]), weights)
    assert as_rows.bound < ab.certify(repeated, weights).bound


@pytest.mark.parametrize("kind", ["many", "real"])
@pytest.mark.parametrize("out_of_bag", [False, True])
def test_pac_bayes_on_groups_of_copies_is_that_on_one_row_of_each(kind, out_of_bag):
    votes = pools.votes(kind, out_of_bag, n_rows=1500)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(1500), 1 + np.arange(1500) % 3))
    make = ab.real_votes if kind == "real" else ab.hard_votes
    heldout = votes.heldout[rows] if out_of_bag else None
    grouped = make(votes.values[rows], votes.labels[rows], heldout=heldout, groups=rows)
    cert = ab.certify(grouped, pools.WEIGHTS**1.1)
    assert cert.bound == pytest.approx(ab.certify(votes, pools.WEIGHTS**1.1).bound)
    assert cert.bound < 1
    ab.verify(cert, grouped)


def test_the_exact_failure_probability_for_fractional_losses():
    """Each of 50 groups has the loss 1 or 1/51, at the worst chance of the first."""
    groups, place = np.divmod(np.arange(50 * 51), 51)

    def ours(bad):
        said = (groups >= bad) & (place > 0)
        votes = ab.hard_votes(
            said[:, None], np.ones(len(said), bool), classes=[0, 1], groups=groups
        )
        return ab.certify(votes).bound

    def failure(bound):
        bounds = np.array([bound(bad) for bad in range(51)])
        chances = ((bounds + 1e-9 - 1 / 51) / (50 / 51)).clip(0, 1)
        return stats.binom.cdf(np.arange(50), 50, chances[:50]).max()

    assert failure(ours) == pytest.approx(0.018, abs=2e-3)
    assert failure(lambda bad: oracles.clopper_pearson(bad, 50, 0.05)) > 0.13


@pytest.mark.slow
def test_a_learner_that_memorises_groups_is_not_rewarded():
    """Labels are coin flips, and each group is 30 copies of one row."""
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(30), 30)
    said, labels = rng.integers(2, size=(30, 128))[rows], rng.integers(2, size=30)[rows]
    votes, key = ab.hard_votes(said, labels, groups=rows), jax.random.key(0)
    cert = ab.learn(key, votes, prior_fraction=0.5)
    assert cert.bound >= 0.5
    ungrouped = ab.hard_votes(said, labels)
    assert ab.learn(key, ungrouped, prior_fraction=0.5).bound >= 0.5
    assert ab.learn(key, ungrouped, prior_fraction=0.5, waive="copies").bound < 0.1
    spent = cert.evidence.prior_rows
    assert sorted(np.bincount(rows[spent], minlength=30)) == [0] * 15 + [30] * 15
    ab.verify(cert, votes)
    split = dataclasses.replace(cert.evidence, prior_rows=spent[1:])
    with pytest.raises(ab.VerificationError, match="other rows aside"):
        ab.verify(dataclasses.replace(cert, evidence=split), votes)


def test_the_fingerprint_covers_the_groups_and_not_their_names():
    named = ab.hard_votes(SAID, LABELS, groups=[f"patient {-group}" for group in GROUPS])
    assert named.fingerprint() == VOTES.fingerprint()
    cert = ab.certify(VOTES)
    for groups in (None, np.roll(GROUPS, 1)):
        other = ab.hard_votes(SAID, LABELS, groups=groups)
        assert other.fingerprint() != VOTES.fingerprint()
        with pytest.raises(ab.VerificationError):
            ab.verify(cert, other)
    with pytest.raises(ab.VerificationError, match="no groups"):
        ab.verify(ab.certify(ab.hard_votes(SAID, LABELS)), VOTES)


def test_a_path_and_a_curve_count_groups():
    path = ab.certify_path(VOTES, [pools.WEIGHTS])
    assert path.certificate == ab.certify(VOTES, pools.WEIGHTS)
    assert path.certificate.n_groups == len(set(GROUPS))
    cert = ab.certify(VOTES, pools.WEIGHTS, risk=risks.selective_error(0.2))
    curve = ab.selective_curve(VOTES, pools.WEIGHTS, [0.2])
    assert (*curve.bounds, *curve.sample_errors) == pytest.approx((cert.bound, cert.sample_risk))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ab.hard_votes(SAID, LABELS, groups=GROUPS[1:]), "one entry a row"),
        (lambda: ab.hard_votes(SAID, LABELS, groups=GROUPS * np.nan), "groups must not hold"),
        (lambda: ab.hard_votes(SAID, LABELS, groups=GROUPS, heldout=SAID > 0), "splits groups"),
        (lambda: ab.certify([VOTES, VOTES]), "groups must be in one piece"),
        (lambda: ab.certify([pools.votes("two"), VOTES]), "groups must be in one piece"),
        (lambda: ab.certify(VOTES, risk=risks.balanced_error()), "needs its classes stated"),
        (lambda: ab.certify(VOTES, pools.WEIGHTS, unlabelled=SAID), "unlabelled.*no groups"),
        (lambda: ab.certify(pools.votes("two"), SAID[0], unlabelled=VOTES), "no groups"),
        (lambda: ab.compare(VOTES), "compare.*no groups"),
        (lambda: ab.certify_learned(VOTES, None), "learn_vote.*no groups"),
    ],
)
def test_what_cannot_honour_groups_refuses_them(call, message):
    with pytest.raises(ValueError, match=message):
        call()
