"""The compression bound in its pure, host and audit forms."""

import math

import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
from avgbound_jax.certificates import numerics
from avgbound_jax.certificates.audit import definitions

CHECKS = [
    (0, 100, 0.05, 0.043864778),
    (10, 100, 0.05, 0.205132332),
    (1179, 43200, 0.005, 0.030553679),
]


def by_mpmath(size, m, delta):
    low, high = mpmath.mpf(0), mpmath.mpf(1)
    terms = {n: mpmath.binomial(n, size) / mpmath.binomial(m, size) for n in range(size, m)}
    for _ in range(50):
        middle = (low + high) / 2
        above = sum(c * (1 - middle) ** (n - m) for n, c in terms.items()) / m > 1 / delta
        low, high = (low, middle) if above else (middle, high)
    return float(high)


@pytest.mark.parametrize(("size", "m", "delta", "wanted"), CHECKS)
def test_the_published_values(size, m, delta, wanted):
    assert jax.jit(ab.compression_bound)(size, m, delta) == pytest.approx(wanted, rel=1e-5)
    assert numerics.compression(size, m, math.log(delta)) == pytest.approx(wanted, abs=1e-9)
    assert definitions.compression_bound(size, m, -math.log(delta)) == pytest.approx(
        wanted, abs=1e-9
    )


@pytest.mark.parametrize("delta", [0.9, 0.05, 1e-30])
@pytest.mark.parametrize(("size", "m"), [(0, 1), (0, 40), (1, 2), (7, 40), (39, 40), (40, 40)])
def test_each_form_is_the_definition(size, m, delta):
    wanted = by_mpmath(size, m, delta)
    assert ab.compression_bound(size, m, delta) == pytest.approx(wanted, rel=2e-5)
    assert wanted - 1e-14 <= numerics.compression(size, m, math.log(delta)) <= wanted + 1e-9
    assert definitions.compression_bound(size, m, -math.log(delta)) == pytest.approx(wanted)


@pytest.mark.parametrize("m", [10**4, 10**6])
def test_the_forms_agree_on_many_rows(m):
    sizes = [0, 3, m // 100, m // 2, m - 2]
    host = np.array([numerics.compression(size, m, math.log(1e-3)) for size in sizes])
    audit = np.array([definitions.compression_bound(size, m, math.log(1e3)) for size in sizes])
    np.testing.assert_allclose(ab.compression_bound(np.array(sizes), m, 1e-3), host, 2e-5)
    assert (audit <= host * (1 + numerics.SLACK)).all()
    np.testing.assert_allclose(host, audit, 1e-6)


def test_it_covers_every_order_statistic_and_clopper_pearson_does_not():
    # The k-th lowest of m numbers is a threshold that k rows determine, and its own true error.
    lowest = np.sort(np.random.default_rng(0).uniform(size=(4000, 500)), axis=1)
    k = np.arange(1, 501)
    assert (lowest > np.asarray(ab.compression_bound(k, 500))).any(1).mean() < 0.05
    assert (lowest[:, :-1] > stats.beta.isf(0.05, k[:-1] + 1, 500 - k[:-1])).any(1).mean() > 0.3


def test_bad_arguments():
    for size in (-1, 0.5, 11):
        with pytest.raises(ValueError, match="size must"):
            ab.compression_bound(size, 10)
        assert np.isnan(jax.jit(ab.compression_bound)(size, 10))
