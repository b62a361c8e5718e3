"""Tests that fail when a bound is broken, which a coverage simulation seldom does."""

import itertools
import math
from fractions import Fraction
from functools import reduce

import jax
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import avgbound_jax as ab
import oracles
import pools
from avgbound_jax.bounds import shares
from avgbound_jax.certificates import numerics as complexity
from avgbound_jax.certificates import numerics as confidence
from avgbound_jax.certificates import replay as draws
from avgbound_jax.certificates.methods import averaging

KEY, TABLE = jax.random.key(0), shares.CURRENT
Q, P = np.array([0.6, 0.3, 0.1, 0]), np.array([0.2, 0.2, 0.5, 0.1])


@pytest.mark.parametrize("table", shares.TABLES.values())
def test_every_division_of_delta_sums_to_at_most_delta(table):
    fields = [value for name, value in vars(table).items() if isinstance(value, dict)]
    divisions = [*table.plans.values(), *(field for field in fields if field is not table.plans)]
    for division in divisions + [table.lambdas(m) for m in (1, 2, 300, 10**9)]:
        assert min(division.values()) > 0
        assert 0.99 < sum(map(Fraction, division.values())) <= 1


@pytest.mark.parametrize("gamma", [0.05, 0.3, 1.0])
def test_a_memoriser_of_coin_flips_gets_no_certificate(gamma):
    """Its vote ties on every unseen row. Without N in N·KL, or without T(½), this fails."""
    m, wrong = 5000, (1 - gamma) / 2
    kl = m * stats.entropy([wrong, 1 - wrong], [0.5, 0.5])
    losses = averaging.summed_tails(TABLE, np.array([[wrong]]), 0)
    assert averaging.lowest_bound(TABLE, losses, m, averaging.product_prior(kl), 0.05)[0] == 1


def test_coin_flip_labels_are_not_certified_below_one_half():
    rng = np.random.default_rng(0)
    votes = ab.hard_votes(rng.integers(2, size=(60, 5000)), rng.integers(2, size=60))
    assert ab.learn(KEY, votes).bound >= 0.5
    boosted = ab.adaboost(votes.outputs(), np.ones(60), 30).weights
    assert votes.error(boosted) == 0
    assert ab.certify(votes, boosted).bound >= 0.5


def test_occam_fails_exactly_as_often_as_it_may():
    """100 independent voters, at the worst true error. δ × 1.1 gives 0.0535, an error less 1.0."""
    m = 60
    for errors in (0, 1, 7, 30, 59):
        said = np.tile(np.arange(m)[:, None] >= errors, 100)
        bound = ab.learn(KEY, ab.hard_votes(said, [True] * m), method="single_voter").bound
        failure = 1 - stats.binom.sf(errors, m, bound) ** 100
        assert 0.0487 < failure < 0.0488


def test_the_best_draw_pays_for_every_draw():
    """With q = p and independent voters, each draw's errors are binomial. Without R this is 0.9."""
    m, cert = 200, ab.learn(KEY, ab.hard_votes(*pools.predictions(n_rows=200)), method="drawn")
    terms = cert.evidence
    nats = math.log(oracles.xi(m) / terms.share)
    assert cert.bound == pytest.approx(
        oracles.kl_inverse(terms.loss, (terms.divergence + nats) / m)
    )
    errors = np.arange(m)
    chance = stats.binom.cdf(errors, m, confidence.kl_upper(errors / m, nats / m)).max()
    assert 1 - (1 - chance) ** terms.n_trials < 0.004
    sequence = tuple(np.repeat(np.arange(12), terms.counts))
    with mpmath.workdps(30):
        prior = [mpmath.mpf(1) / 12] * 12
        urn = sum(
            w * oracles.urn_chance(sequence, prior, b or math.inf)
            for b, w in TABLE.concentrations.items()
        )
        cost = special.xlogy(terms.counts, terms.posterior).sum() - float(mpmath.log(urn))
    assert terms.divergence == pytest.approx(cost + math.log(len(TABLE.drawn_sizes)))


@pytest.mark.parametrize(
    ("key", "first", "rows"),
    [
        ("key", [607, 304, 89, 0], [5, 6, 8, 9]),
        (draws.key_text([1, 2], [3, 4]), [597, 312, 91, 0], [0, 1, 4, 9]),
    ],
)
def test_draws_follow_the_posterior_and_never_change(key, first, rows):
    counts = np.array([draws.draw(key, trial, Q, 3) for trial in range(2000)])
    seen, times = np.unique(counts, axis=0, return_counts=True)
    assert stats.chisquare(times, 2000 * stats.multinomial.pmf(seen, 3, Q)).pvalue > 1e-6
    assert draws.draw(key, 0, Q, 1000).tolist() == first
    assert draws.some_rows(key, 10, 4).tolist() == rows


@pytest.mark.parametrize("weights", [None, np.full(100, 0.01), np.full(100, 0.3, np.float32)])
def test_a_vote_that_always_ties_is_always_wrong(weights):
    said = np.random.default_rng(0).permuted(np.tile([0, 1], (500, 50)), axis=1)
    for votes in (ab.hard_votes(said, [1] * 500), ab.real_votes(0.7 * (2 * said - 1), [1] * 500)):
        cert = ab.certify(votes, weights)
        assert cert.bound == cert.sample_error == 1


def test_abstentions_are_a_rival():
    """Voter j knows point j alone, so no vote can be right on the points that were not drawn."""
    points = np.random.default_rng(0).integers(600, size=300)
    votes = ab.hard_votes(np.where(points[:, None] == np.arange(600), "yes", "?"), ["yes"] * 300)
    assert ab.certify(votes, np.bincount(points, minlength=600)).bound >= 0.607
    assert ab.learn(KEY, votes).bound >= 0.607


@pytest.mark.parametrize("method", [None, "first_order", "tandem", "chebyshev_cantelli"])
def test_voters_that_memorised_their_rows_are_judged_out_of_bag(method):
    rng = np.random.default_rng(0)
    heldout = rng.random((2000, 30)) < 0.37
    votes = ab.hard_votes(~heldout | (rng.random((2000, 30)) < 0.5), [True] * 2000, heldout=heldout)
    assert votes.error() < 0.01
    assert min(ab.learn(KEY, votes, method=method).bound, ab.certify(votes).bound) >= 0.5


def test_pima_out_of_bag(shared):
    votes, _ = pools.case(shared, "pima.bagged")
    for cert in (ab.certify(votes), ab.certify(votes, np.ones(100)), ab.learn(KEY, votes)):
        assert cert.bound >= 0.234


@pytest.mark.parametrize("n", [1, 2, 7])
def test_divergence_against_enumeration(n):
    strengths = np.array([0.1, 1.5, 4096, np.inf])
    for q, p in ((Q, P), (np.array([0.4, 0.4, 0.2]), np.full(3, 1 / 3))):
        excess = complexity.urn_divergences(q, p, n, strengths) - [
            oracles.urn_divergence(q, p, n, b) for b in strengths
        ]
        assert ((excess >= 0) & (excess < 1e-8)).all()


def test_the_prior_on_counts_sums_to_one():
    counts = [np.array(c) for c in itertools.product(range(6), repeat=4) if sum(c) == 5]
    logs = [
        complexity.log_urn_mixture(c, P, TABLE.concentrations) + complexity.log_orderings(c)
        for c in counts
    ]
    assert 1 - 1e-8 < np.exp(logs).sum() <= 1


@pytest.mark.parametrize("seed", range(8))
def test_the_many_class_loss_brackets_the_enumerated_one(seed):
    """Class 0 is true. A tuple's loss is the largest chance, over rivals, of k or more wrong."""
    rng = np.random.default_rng(seed)
    said = np.eye(4)[rng.integers(4, size=3)] if seed % 2 else rng.dirichlet([2, 1, 1, 1], 3)
    vote = Q[:3] @ said
    charged = averaging.summed_tails(TABLE, vote[None, 1:], 1e-13)
    for (n, k), limit in list(zip(TABLE.events, charged, strict=True))[:5]:
        expected = 0
        for voters in map(list, itertools.product(range(3), repeat=n)):
            wrong = (1 - said[voters, :1] + said[voters, 1:]) / 2
            tails = [reduce(np.convolve, np.c_[1 - each, each])[k:].sum() for each in wrong.T]
            expected += Q[voters].prod() * max(tails)
        lowest = stats.binom.sf(k - 1, n, (1 - vote[0] + vote[1:].max()) / 2)
        assert lowest - 1e-12 <= expected <= limit + 1e-12
        assert limit <= stats.binom.sf(k - 1, n, min(1 - vote[0] + 2 / TABLE.bins, 1))


@pytest.mark.parametrize(
    ("errors", "m", "nats"),
    [(0, 1, 3), (0, 10**6, 3), (40, 900, 60), (0, 2000, 900), (300, 9000, 900)],
)
def test_clopper_pearson_errs_upward_by_little(errors, m, nats):
    def log_cdf(rate):
        with mpmath.workdps(40):
            b = mpmath.mpf(rate)
            terms = (mpmath.binomial(m, k) * b**k * (1 - b) ** (m - k) for k in range(errors + 1))
            return mpmath.log(sum(terms))

    limit = confidence.rounded_up(confidence.clopper_pearson(errors, m, -nats))
    assert log_cdf(limit) <= -nats <= log_cdf(limit * (1 - 1e-6))


@pytest.mark.parametrize("rate", [0, 1e-7, 0.3, 1])
@pytest.mark.parametrize("budget", [1e-8, 0.02, 40])
def test_kl_limits_err_outward_by_little(rate, budget):
    upper, lower = (oracles.kl_inverse(rate, budget, toward) for toward in (1, 0))
    assert upper <= confidence.rounded_up(confidence.kl_upper(rate, budget)) <= upper * (1 + 1e-9)
    assert lower * (1 - 1e-9) - 1e-20 <= confidence.kl_lower(rate, budget) <= lower
