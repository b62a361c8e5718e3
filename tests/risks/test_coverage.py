"""How often each risk's bound fails on samples from a population whose risks are known."""

import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
from avgbound_jax import risks

DELTA, N_SAMPLES, SIZE = 0.2, 100, 3

# 4,000 groups of three rows. A group's rows have one label, and its voters mostly err together.
RNG = np.random.default_rng(0)
LABELS = np.repeat(RNG.random(4000) < 0.3, SIZE)
NOISE = np.repeat(RNG.random((4000, 9)), SIZE, 0) + 0.1 * RNG.normal(size=(len(LABELS), 9))
SAID = LABELS[:, None] ^ (NOISE < 0.33)


def true_risks(said):
    """Each risk of the uniform vote of these voters, and the fraction that it answers."""
    lead = 2 * said.mean(1) - 1
    wrong, answers = (lead > 0) != LABELS, abs(lead) >= 0.3
    missed, alarms = wrong[LABELS].mean(), wrong[~LABELS].mean()
    return {
        risks.error(): wrong.mean(),
        risks.class_error(True): missed,
        risks.balanced_error([False, True]): (missed + alarms) / 2,
        risks.cost({True: 5, False: 1}): 5 * missed + alarms,
        risks.false_discovery(True): wrong[lead > 0].mean(),
        risks.selective_error(0.3): wrong[answers].mean(),
    }, answers.mean()


RISKS, ANSWERED = true_risks(SAID)


def samples(grouped, n_samples=N_SAMPLES):
    rng = np.random.default_rng(1)
    for _ in range(n_samples):
        rows = rng.integers(len(LABELS), size=150)
        if grouped:
            rows = (rows[:, None] // SIZE * SIZE + np.arange(SIZE)).ravel()
        yield rows, np.arange(len(rows)) // SIZE if grouped else None


def fails(cert, risk, answered):
    return cert.bound < risk or (cert.answered or 0) > answered


@pytest.mark.parametrize("grouped", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("risk", RISKS, ids=lambda risk: risk.name)
def test_a_fixed_vote(risk, grouped):
    failures = 0
    for rows, groups in samples(grouped):
        votes = ab.hard_votes(SAID[rows], LABELS[rows], groups=groups)
        failures += fails(ab.certify(votes, risk=risk, delta=DELTA), RISKS[risk], ANSWERED)
    assert failures <= stats.binom.isf(1e-5, N_SAMPLES, DELTA)


@pytest.mark.slow
def test_three_risks_together_for_voters_chosen_on_the_rows():
    failures = 0
    for rows, _ in samples(False, 15):
        chosen = (SAID[rows] != LABELS[rows, None]).sum(0).argsort().argsort() < 3
        truth, answered = true_risks(SAID[:, chosen])
        truth = {risk: truth[risk] for risk in list(truth)[3:]}
        votes = ab.hard_votes(SAID[rows], LABELS[rows])
        certs = ab.certify(votes, 1.0 * chosen, risk=list(truth), delta=DELTA)
        failures += any(fails(c, x, answered) for c, x in zip(certs, truth.values(), strict=True))
    assert failures <= 15 * DELTA
