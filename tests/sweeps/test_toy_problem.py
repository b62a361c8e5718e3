import jax
import numpy as np
import pytest
import scipy.stats

import avgbound_jax as ab

KEY = jax.random.key(0)


@pytest.mark.parametrize("margin", [0.5, 0.0, 0.123, -0.7])
def test_voters_are_right_independently_at_the_stated_rate(margin):
    outputs, labels = map(np.asarray, ab.toy_problem(KEY, 500, 1001, margin=margin))
    assert set(np.unique(outputs)) == set(labels) == {-1, 1}
    assert scipy.stats.binomtest((labels > 0).sum(), 500).pvalue > 1e-6
    right, rate = outputs == labels[:, None], (1 + margin) / 2
    assert scipy.stats.binomtest(right.sum(), right.size, rate).pvalue > 1e-6
    for axis in 0, 1:  # Dependence along either axis would widen the spread of its sums.
        variance = right.shape[axis] * rate * (1 - rate)
        sums = right.sum(axis)
        assert sums.var() == pytest.approx(variance, rel=5.5 * (2 / len(sums)) ** 0.5)


@pytest.mark.parametrize("margin", [1.0, -1.0])
def test_extreme_margins_are_exact(margin):
    outputs, labels = ab.toy_problem(KEY, 500, 1001, margin=margin)
    assert (outputs == margin * labels[:, None]).all()


def test_a_key_gives_one_sample_in_either_precision():
    single = ab.toy_problem(KEY, 500, 1001)
    with jax.enable_x64(True):
        double = ab.toy_problem(KEY, 500, 1001)
    assert double.outputs.dtype == np.float64
    np.testing.assert_array_equal(single.outputs, double.outputs)


def test_bad_input_raises_or_gives_nan():
    with pytest.raises(ValueError, match="margin"):
        ab.toy_problem(KEY, 5, 5, margin=1.5)
    with pytest.raises(ValueError, match="n_rows"):
        ab.toy_problem(KEY, 0)
    assert np.isnan(jax.jit(lambda x: ab.toy_problem(KEY, 5, 5, margin=x).outputs)(1.5)).all()
