import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles
from avgbound_jax.bounds.means import clopper_pearson_at_log

pytestmark = pytest.mark.usefixtures("strict")

CASES = [
    (e, m, delta)
    for m in (1, 7, 5000, 10**6)
    for e in sorted({0, 1, m // 100, m // 2, m - 1, m})
    for delta in (0.9, 0.05, 1e-30)
]


def test_against_scipy(dtype):
    found = ab.clopper_pearson_bound(*np.array(CASES, dtype).T)
    assert found.dtype == dtype
    expected = [oracles.clopper_pearson(*case) for case in CASES]
    np.testing.assert_allclose(found, expected, rtol=1e-5 if dtype == np.float32 else 1e-9)


def test_thousands_of_nats(dtype):
    def log_chance(e, m, rate):
        rate = mpmath.mpf(rate)
        terms = (mpmath.binomial(m, i) * rate**i * (1 - rate) ** (m - i) for i in range(e + 1))
        return mpmath.log(mpmath.fsum(terms))

    cases = [(0, 10**6, -5000), (100, 10**6, -700), (150, 3000, -2000), (3, 100, -200)]
    found = clopper_pearson_at_log(*np.resize(np.array(cases, dtype), (len(CASES), 3)).T)
    slack = 1e-5 if dtype == np.float32 else 1e-9
    for (e, m, level), rate in zip(cases, found.tolist(), strict=False):
        assert log_chance(e, m, rate * (1 + slack)) < level < log_chance(e, m, rate * (1 - slack))


def test_it_fails_with_chance_delta_at_the_worst_true_error():
    """With one error too few counted it would fail surely, and with a looser bound, less often."""
    bounds = np.float64(ab.clopper_pearson_bound(np.arange(200), 200))
    np.testing.assert_allclose(stats.binom.cdf(np.arange(200), 200, bounds), 0.05, rtol=2e-3)


@pytest.mark.usefixtures("nans_allowed")
def test_bad_input_raises_or_gives_nan():
    cases = [(0.1, 9, 0.05), (-1, 9, 0.05), (10, 9, 0.05), (0, 0, 0.05), (9, 9, 1)]
    for case, name in zip(cases, ["n_errors"] * 3 + ["n_rows", "delta"], strict=True):
        with pytest.raises(ValueError, match=name):
            ab.clopper_pearson_bound(*case)
    found = jax.jit(jax.vmap(ab.clopper_pearson_bound))(*np.array([*cases, (0, 9, 0.05)]).T)
    np.testing.assert_allclose(found, [np.nan] * 5 + [1 - 0.05 ** (1 / 9)], rtol=1e-5)
