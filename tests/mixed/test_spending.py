"""The choice of rows to spend, on which the bound's validity rests."""

import numpy as np
import pytest
from scipy import stats

from avgbound_jax.models import CertifiedVoteClassifier
from avgbound_jax.tables.fitting import builders as voters
from avgbound_jax.tables.mixed.weighting import Estimate, rows_to_spend


def spend(total, curve):
    """The rows spent on a learner whose error on n rows is `curve(n)`, and every n asked for."""
    asked = []

    def trial(n):
        asked.append(n)
        return curve and Estimate(curve(n), min(2.5 * curve(n), 1) + 1 / n)

    n_spent = rows_to_spend(trial, total, delta=0.05)
    return n_spent, [*asked, n_spent]


@pytest.mark.parametrize("total", [2, 3, 199, 200, 201, 2000, 10**5, 10**8])
@pytest.mark.parametrize(
    "curve", [None, lambda n: 0, lambda n: 1, lambda n: n**-0.5, lambda n: n / (n + 500)]
)
def test_no_row_past_the_spent_ones_is_asked_for(total, curve):
    n_spent, asked = spend(total, curve)
    assert asked == sorted(set(asked))
    assert 0 < asked[0] <= asked[-1] == n_spent < total


@pytest.mark.parametrize(
    "curve",
    [lambda n: 0.25, lambda n: 0.1 + n**-0.5, lambda n: 5 * n**-0.5, lambda n: 12 / n, lambda n: 0],
)
def test_the_choice_is_near_the_best_for_the_learning_curve(curve):
    def bound(n):
        errors = curve(n) * (2000 - n)
        return stats.beta.ppf(0.95, errors + 1, 2000 - n - errors)

    assert bound(spend(2000, curve)[0]) < 1.04 * min(map(bound, range(700, 1900, 20)))


def test_the_fitter_sees_no_counted_row_and_noise_is_not_certified(monkeypatch):
    given, fit_mixed = [], voters.fit_mixed

    def record(rows, *, seed):
        given.append(rows.features[:, 0])
        return fit_mixed(rows, seed=seed)

    monkeypatch.setattr(voters, "fit_mixed", record)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(240, 3)), rng.integers(2, size=240)
    model = CertifiedVoteClassifier("mixed", random_state=0).fit(X, y)
    counted = model.certified_rows_
    assert len(given) == 3
    assert not np.isin(np.concatenate(given), X[counted, 0]).any()
    assert len(given[-1]) + len(counted) == 240

    errors = np.sum(model.predict(X[counted]) != y[counted])
    expected = stats.beta.ppf(0.95, errors + 1, len(counted) - errors)
    assert model.certificate_.bound == pytest.approx(expected, rel=1e-6)
    assert model.certificate_.bound > 0.5
