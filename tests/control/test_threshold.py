import dataclasses

import numpy as np
import pytest
from scipy import optimize, special, stats

import avgbound_jax as ab
from avgbound_jax.certificates import control as procedures
from avgbound_jax.certificates.control import Units
from avgbound_jax.tables import saved

LEADS = np.arange(100) / 100
YES = ab.risks.false_discovery("yes")


def calibrated(n_rows, seed=0, **options):
    """A voter whose output is uniform, and right with probability (1 + |output|)/2."""
    rng = np.random.default_rng(seed)
    outputs = rng.uniform(-1, 1, n_rows)
    labels = np.where(rng.uniform(-1, 1, n_rows) < outputs, "yes", "no")
    return outputs, labels, ab.real_votes(outputs[:, None], labels, positive="yes", **options)


OUTPUTS, LABELS, VOTES = calibrated(3000)
GROUPED = calibrated(3000, groups=np.sqrt(np.arange(3000) * 400).astype(int))[2]
FOUND = ab.find_threshold(VOTES, 0.15)


@pytest.mark.parametrize(
    ("name", "p_values", "expected"),
    [
        ("holm", [0.3, 0.024, 0.012, 0.016], [0, 1, 1, 1]),
        ("holm", [0.03, 0.026, 0.012, 0.016], [0, 0, 1, 1]),
        ("holm", [0.013] * 4, [0, 0, 0, 0]),
        ("fallback", [0.037, 0.024, 0.012, 0.013], [1, 1, 1, 0]),
        ("fallback", [0.013, 0.038, 0.024, 0.012], [0, 0, 1, 1]),
        ("fixed_sequence", [0.001, 0.051, 0.049, 0.049], [0, 0, 1, 1]),
    ],
)
def test_procedures_on_worked_examples(name, p_values, expected):
    assert procedures.PROCEDURES[name](np.array(p_values), 0.05).tolist() == expected


@pytest.mark.parametrize("risk", [None, YES])
def test_the_threshold_and_the_fraction_answered_match_scipy(risk):
    leads = LEADS if risk is None else 2 * LEADS - 1
    selected = (abs(OUTPUTS) if risk is None else OUTPUTS) >= leads[:, None]
    errs = ((OUTPUTS > 0) | (risk is not None)) != (LABELS == "yes")
    p_values = stats.binom.cdf((selected & errs).sum(1), selected.sum(1), 0.15)
    adjusted = [max(p * (p_values >= p).sum() for p in p_values if p <= q) for q in p_values]
    lowest = np.argmax(np.array(adjusted) <= 0.05)
    count = selected[lowest].sum()
    cert = ab.find_threshold(VOTES, 0.15, risk=risk)
    assert (cert.risk.lead, cert.bound) == (pytest.approx(leads[lowest]), 0.15)
    assert cert.answered == pytest.approx(stats.beta.ppf(0.05 / 100, count, 3001 - count))
    assert cert.sample_risk == pytest.approx(errs[selected[lowest]].mean())


def test_the_p_value_of_groups_is_the_level_at_which_the_joint_rates_meet_the_target():
    wrong, right = np.array([0, 3.5, 20, 30, 0, 0]), np.array([40, 150.25, 180, 20, 0, 200])
    p_values = procedures.group_p_values(wrong, right, 200, 0.2)
    assert p_values[[3, 4]].tolist() == [1, 1]

    def reach(rate, p, end):
        def excess(b):
            return 200 * special.rel_entr([rate, 1 - rate], [b, 1 - b]).sum() + np.log(p / 2)

        return optimize.brentq(excess, rate, end)

    for j in (0, 1, 2, 5):
        a, b = reach(wrong[j] / 200, p_values[j], 0.999), reach(right[j] / 200, p_values[j], 1e-9)
        assert a / (a + b) == pytest.approx(0.2)


def test_repeating_rows_within_their_groups_changes_nothing():
    def found(times):
        rows = np.repeat(np.arange(3000), times)
        votes = ab.real_votes(OUTPUTS[rows, None], LABELS[rows], positive="yes", groups=rows)
        cert = ab.find_threshold(votes, 0.15)
        return cert.risk.lead, cert.answered

    assert found(np.arange(3000) % 5 + 1) == pytest.approx(found(1))
    assert found(1)[0] > FOUND.risk.lead


@pytest.mark.parametrize("name", procedures.PROCEDURES)
def test_a_target_just_under_every_true_error_is_seldom_claimed(name):
    rng = np.random.default_rng(0)
    wrong = rng.binomial(20, 0.2, (3000, 100))[:, ::-1].cumsum(1)[:, ::-1]
    p_values = procedures.row_p_values(wrong, 20 * np.arange(100, 0, -1) - wrong, 0.2)
    assert 0 < np.mean([procedures.PROCEDURES[name](p, 0.1).any() for p in p_values]) <= 0.1
    assert (p_values <= 0.1).any(1).mean() > 0.3  # With no share for each threshold.


def test_the_fraction_answered_holds_over_100_thresholds_at_once():
    rng, units = np.random.default_rng(0), Units(calibrated(200)[2])
    counts = (rng.random((1000, 200, 1)) >= LEADS).sum(1)
    paid, unpaid = (
        np.array([units.lower(np.arange(200) < count, share) for count in range(201)])[counts]
        for share in (0.05 / 100, 0.05)
    )
    assert (paid > 1 - LEADS).any(1).mean() <= 0.05
    assert (unpaid > 1 - LEADS).any(1).mean() > 0.3


@pytest.mark.parametrize("size", [None, 4])
def test_coverage(size):
    """At a lead τ the true error is (1 − τ)/4, and the fraction answered is 1 − τ."""
    runs = []
    for seed in range(200):
        outputs, labels, votes = calibrated(500, seed)
        if size:
            rows = np.arange(500 * size) // size
            votes = ab.real_votes(outputs[rows, None], labels[rows], positive="yes", groups=rows)
        runs.append(ab.find_threshold(votes, 0.22, delta=0.1, procedure="fallback"))
    found = [cert for cert in runs if cert.risk.lead is not None]
    assert len(found) > 100
    # About 11 fail. At the full δ there would be 20, and 30 is 2.4 deviations above that.
    assert sum((1 - cert.risk.lead) / 4 > 0.22 for cert in found) <= 30
    assert sum(1 - cert.risk.lead < cert.answered for cert in found) <= 20


def test_ties_are_wrong_and_leads_on_a_threshold_are_selected():
    tied = ab.hard_votes([[0, 1]] * 500, [1] * 500)
    assert ab.find_threshold(tied, 0.5).risk.lead is None
    votes = ab.hard_votes([[1] * 7 + [0] * 3] * 500, [1] * 500)
    assert ab.find_threshold(votes, 0.1, leads=[0.4]).risk.lead == 0.4
    assert ab.find_threshold(votes, 0.1, leads=[0.41]).risk.lead is None


def test_the_sentences():
    assert f"only where it leads by {FOUND.risk.lead} or more, the error is at most 15%" in str(
        FOUND
    )
    assert "As a separate claim" in str(FOUND)
    assert "says 'yes' wherever" in str(ab.find_threshold(VOTES, 0.15, risk=YES))
    nothing = ab.find_threshold(VOTES, 0.001)
    assert (nothing.risk.lead, nothing.bound, nothing.answered) == (None, 1, None)
    assert str(nothing).startswith("No threshold on the list of 100 leads guarantees")


@pytest.mark.slow
def test_weights_that_saw_the_rows_take_their_lead_from_the_curve():
    votes = ab.hard_votes([[1, 1, 1]] * 900 + [[0, 0, 1]] * 100, [1] * 1000)
    cert = ab.find_threshold(votes, 0.05, [1, 1, 1], leads=[0.9, 0.2, 0.6])
    assert cert == ab.certify(votes, [1, 1, 1], risk=ab.risks.selective_error(0.6))
    nothing = ab.find_threshold(votes, 0.001, [1, 1, 2], leads=[0.6])
    assert nothing.risk.lead is None
    ab.verify(nothing, votes)


@pytest.mark.parametrize("procedure", procedures.PROCEDURES)
@pytest.mark.parametrize(("votes", "risk"), [(VOTES, None), (VOTES, YES), (GROUPED, None)])
def test_verify_accepts_the_threshold_and_not_the_next_lower(votes, risk, procedure, tmp_path):
    leads = np.arange(0, 80, 4) / 100
    cert = ab.find_threshold(votes, 0.2, risk=risk, leads=leads, procedure=procedure)
    ab.save_certificate(cert, tmp_path / "saved.json")
    assert saved.load(tmp_path / "saved.json")[0] == (cert,)
    ab.verify(cert, votes)
    lower = dataclasses.replace(cert.risk, lead=leads[leads < cert.risk.lead][-1])
    with pytest.raises(ab.VerificationError, match="does not pass"):
        ab.verify(dataclasses.replace(cert, risk=lower), votes)


@pytest.mark.parametrize("risk", [None, ab.risks.false_discovery(2)])
def test_verify_agrees_for_many_classes(risk):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=600)
    noise = rng.integers(4, size=(600, 7))
    votes = ab.hard_votes(np.where(rng.random((600, 7)) < 0.45, labels[:, None], noise), labels)
    cert = ab.find_threshold(votes, 0.2, risk=risk, prior=np.arange(1, 8))
    assert cert.answered > 0.05
    ab.verify(cert, votes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bound": 0.14}, "not its target"),
        ({"answered": FOUND.answered + 1e-6}, "answers more"),
        ({"delta": 1e-9}, "does not pass"),
        ({"search": None}, "does not hold"),
        ({"search": dataclasses.replace(FOUND.search, procedure="none")}, "unknown"),
        ({"search": dataclasses.replace(FOUND.search, leads=(0.001,))}, "not on its list"),
        ({"risk": ab.risks.class_error("yes")}, "no threshold"),
        ({"n_risks": 2}, "its terms"),
        ({"fingerprint": "0"}, "not the votes"),
        (
            {"risk": ab.risks.Risk("selective_error"), "bound": 1, "answered": None, "parts": None},
            "and one does",
        ),
    ],
)
def test_verify_rejects_an_edit(change, cause):
    with pytest.raises(ab.VerificationError, match=cause):
        ab.verify(dataclasses.replace(FOUND, **change), VOTES)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": 5}, "target must be"),
        ({"leads": []}, "leads must be"),
        ({"leads": [np.nan]}, "leads must be"),
        ({"leads": [-0.5]}, "from 0 to 1"),
        ({"procedure": "best"}, "procedure must be"),
        ({"risk": ab.risks.selective_error(0.5)}, "go in `leads`"),
        ({"risk": ab.risks.false_discovery("Yes")}, "same type and spelling"),
        ({"risk": YES, "weights": [1]}, "never saw the rows"),
        ({"votes": calibrated(9, heldout=np.ones((9, 1), bool))[2]}, "out of bag"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        ab.find_threshold(**{"votes": VOTES, "target": 0.1} | options)


def test_verify_finds_a_models_own_votes_beside_its_members():
    members = ab.hard_votes(np.c_[LABELS, LABELS], LABELS)
    ab.verify(FOUND, dataclasses.replace(members, predicted=VOTES))
