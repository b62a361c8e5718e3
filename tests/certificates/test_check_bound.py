import itertools
import math
import time

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import avgbound_jax as ab
import broken_bounds as bounds
from avgbound_jax.certificates.sources import RowSource, largest_error
from broken_bounds import MUTANTS, VALID

QUICK = {
    "exact",
    "hold-out",
    "Occam",
    "exact: N dropped from N·KL",
    "exact: no T(½)",
    "exact: ties counted right",
    "tutorial: no log term",
    "Occam: δ × 1.1",
    "Occam: errors off by one",
    "Occam: the choice unpaid",
}


def cases(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in names]


def check(bound, **options):
    """With no limit on time, the search is the same on every machine."""
    return ab.check_bound(bound, max_seconds=math.inf, **options)


@pytest.mark.parametrize("name", cases(VALID))
def test_a_valid_bound_passes_and_is_told_that_this_is_no_proof(name):
    report = check(VALID[name])
    assert report.passed is True
    assert report.counterexample is None
    assert "Passing is no proof" in str(report)


@pytest.mark.parametrize("name", cases(MUTANTS))
def test_a_broken_bound_gets_a_counterexample_that_reruns(name):
    report = check(MUTANTS[name])
    case = report.counterexample
    assert not report
    assert MUTANTS[name](*case.arguments) == case.value < case.true_error
    assert case.failure_probability > case.delta == case.arguments[4]
    assert f"{case.failure_probability:.6g}" in str(report)


@pytest.mark.slow
@pytest.mark.parametrize(
    "bound",
    [ab.averaging_bound, ab.exact_averaging_bound, ab.margin_bound, ab.fixed_averaging_bound],
)
def test_our_bounds_pass(bound):
    report = check(bound, n_rows=(200, 1))
    assert report.passed
    assert report.n_unanswered == 0
    assert ("fixed in advance" in str(report)) == (bound is ab.fixed_averaging_bound)


@pytest.mark.slow
def test_a_jax_bound_without_its_confidence_term_is_refuted():
    def bound(margins, kl, theta, n_draws, delta):
        tail = jnp.exp(-n_draws * theta**2 / 8)
        loss = jnp.minimum(ab.margin_loss(margins, theta) + tail, 1)
        return ab.kl_inverse(loss, n_draws * kl / len(margins)) + tail

    case = check(bound).counterexample
    assert float(bound(*case.arguments)) == case.value < case.true_error


def test_the_failure_probability_is_the_binomial_sum():
    case = check(MUTANTS["hold-out: Wilson"], n_rows=50).counterexample
    failed = [k for k in range(51) if bounds.wilson(k, 50, case.delta) < case.true_error]
    exact = stats.binom.pmf(failed, 50, case.true_error).sum()
    assert case.failure_probability == pytest.approx(exact, rel=1e-6)


def test_the_best_cell_is_tried_unless_theta_is_fixed():
    assert check(bounds.one_count, n_rows=200).counterexample.best_cell
    assert check(bounds.one_count, n_rows=200, fixed_theta=True).passed


def test_the_best_of_many_committees_matches_enumeration():
    source, expected = RowSource(3, 0.3, 3, 1.0, -1.0, 0.0, 0.0), np.zeros(4)
    for bad in itertools.product([0, 1], repeat=9):
        expected[np.reshape(bad, (3, 3)).sum(1).min()] += 0.3 ** sum(bad) * 0.7 ** (9 - sum(bad))
    np.testing.assert_allclose(source.chances(), expected)
    assert source.chance_of_at_most(1) == pytest.approx(expected[:2].sum())
    assert largest_error(1, 3, 3, expected[:2].sum()) == pytest.approx(0.3)


def test_a_memoriser_is_a_real_vote_with_that_divergence():
    """Two committees, each of every voter on three points. Points 0 and 1 are bad."""
    source = RowSource(3, 0.5, 2, good=0.5, bad=-0.2, memorised=0.5, raised=0.6)
    voters = np.array(list(itertools.product([-1, 1], repeat=3)) * 2)

    def coins(*margins):
        return ((1 + voters[:8] * np.array(margins)) / 2).prod(1)

    prior = np.append(coins(-0.2, -0.2, 0.5), coins(-0.2, -0.2, -0.2)) / 2
    weights = np.append(coins(0.6, -0.2, 0.5), np.zeros(8))
    np.testing.assert_allclose(source.margins(2), weights @ voters)
    assert source.kl(2) == pytest.approx(special.rel_entr(weights, prior).sum())


def test_a_bound_that_gives_no_number_does_not_pass():
    report = check(lambda *_: math.nan, n_rows=8)
    assert not report.passed
    assert "no number" in str(report)
    with pytest.raises(ZeroDivisionError):
        check(lambda *_: 1 / 0, n_rows=8)


def test_calls_that_raise_are_counted_and_not_judged():
    def bound(margins, kl, theta, n_draws, delta):
        return 1 + 1 / float(kl)

    report = check(bound, n_rows=8)
    assert report.passed
    assert 0 < report.n_unanswered < report.n_calls
    assert "ZeroDivisionError" in str(report)


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    report = ab.check_bound(VALID["one"], n_rows=8, max_seconds=20)
    assert report.n_calls <= 21
    assert "cut short" in str(report)


@pytest.mark.parametrize(
    ("bound", "options", "error", "cause"),
    [
        (lambda margins: 1, {}, TypeError, "must take .margins, kl, theta, n_draws, delta"),
        (lambda margins, kl, *_: 1 if kl else np.typo, {}, AttributeError, "typo"),
        (ab.entropy_bound, {}, TypeError, "not weights"),
        (lambda margins, *_: np.ones(2), {}, TypeError, "one number"),
        (VALID["one"], {"n_rows": 0}, ValueError, "n_rows"),
        (VALID["one"], {"n_rows": []}, ValueError, "n_rows"),
        (VALID["one"], {"max_seconds": 0}, ValueError, "max_seconds"),
    ],
)
def test_bad_input_names_its_cause(bound, options, error, cause):
    with pytest.raises(error, match=cause):
        ab.check_bound(bound, **options)
