import re

import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import baselines
import coverage_rate
import oracles
import tightness


def test_the_benchmarks_baselines_are_right():
    rates, budgets = np.array([0.01, 0.4]), np.array([0.3, 1e-4])
    expected = list(map(oracles.kl_inverse, rates, budgets))
    np.testing.assert_allclose(baselines.bisect_kl(rates, budgets), expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(list(map(baselines.brent_kl, rates, budgets)), expected)
    margins = np.linspace(0, 1, 400)
    found = baselines.exact_bound(margins, 0.1, 0.2, 30, np.log(oracles.xi(400)))
    assert found == pytest.approx(oracles.exact_averaging_bound(margins, 0.1, 0.2, 30))


def test_the_table_of_given_votes(shared, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["tightness.py", str(shared), f"--out={tmp_path}"])
    tightness.main()
    assert re.search(r"\| all +\| +0\.6", (tmp_path / "tightness_given.md").read_text("utf-8"))


def test_coverage_against_known_true_errors():
    right = coverage_rate.population()
    true_error = ab.hard_votes(right, np.ones(len(right), bool)).error()
    errs = right.mean(1) <= 0.5

    def fails(n_errors):
        sample = np.vstack([right[errs][:n_errors], right[~errs][: 200 - n_errors]])
        return ab.certify(ab.hard_votes(sample, np.ones(200, bool)), delta=0.3).bound < true_error

    # The bound depends on the number of errors alone, so its chance of failing is an exact sum.
    failing = [count for count in range(201) if fails(count)]
    assert 0.24 < stats.binom.pmf(failing, 200, true_error).sum() <= 0.3
