import re

import numpy as np
import pytest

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
    everyone = ab.hard_votes(right, np.ones(len(right), bool))
    rng = np.random.default_rng(0)
    samples = (ab.hard_votes(rng.choice(right, 200), np.ones(200, bool)) for _ in range(400))
    true_error = everyone.error()
    failures = np.mean([ab.certify(votes, delta=0.3).bound < true_error for votes in samples])
    assert 0.2 < failures < 0.35
