"""Splitting rows, quantile cuts and stump outputs, as a trial uses them."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab

pytestmark = pytest.mark.usefixtures("strict")

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
TABLE = np.column_stack(
    [
        RNG.normal(size=101),
        np.arange(101) > 2,
        np.where(np.arange(101) % 3, RNG.integers(4, size=101), np.nan),
        np.full(101, 7.0),
        np.full(101, np.nan),
    ]
)


def plain_cuts(column, n_cuts):
    column = column[np.isfinite(column)]
    values = np.unique(column)
    if len(values) < 2:
        return np.full(n_cuts, values.sum())
    quantiles = np.sort(column)[np.arange(1, n_cuts + 1) * (len(column) - 1) // (n_cuts + 1)]
    below = np.minimum(values.searchsorted(quantiles), len(values) - 2)
    return (values[below] + values[below + 1]) / 2


@pytest.mark.parametrize("n_rows", [1, 60, 101])
def test_cuts_lie_between_the_values_at_the_quantiles(n_rows, dtype):
    cuts = ab.quantile_cuts(TABLE.astype(dtype), 4, mask=np.arange(101) < n_rows)
    assert cuts.dtype == dtype
    np.testing.assert_allclose(cuts, [plain_cuts(x, 4) for x in TABLE[:n_rows].T], atol=1e-6)


def test_a_cut_divides_neighbouring_floats():
    column = np.float32([[1 + 2**-23], [1 + 2**-22]])
    assert ab.stump_outputs(column, ab.quantile_cuts(column, 1)).tolist() == [[-1, 1], [1, -1]]


def test_stumps_ask_each_question_for_each_pair_of_classes(variant):
    cuts = RNG.normal(size=(5, 2))
    above = [TABLE[:, column] > cut for column in range(5) for cut in cuts[column]]
    outputs = variant(ab.stump_outputs)(TABLE, cuts)
    np.testing.assert_array_equal(outputs.T, [np.where(a, s, -s) for a in above for s in (1, -1)])
    said = variant(ab.stump_outputs, static_argnums=2)(TABLE, cuts, 3)
    pairs = list(itertools.permutations(range(3), 2))
    np.testing.assert_array_equal(said.T, [np.where(a, y, n) for a in above for n, y in pairs])


@pytest.mark.usefixtures("nans_allowed")  # The table's missing values are returned.
def test_a_split_keeps_rows_whole_and_draws_every_part_equally_often():
    def split(key):
        return ab.split_rows(key, {"x": TABLE[:5], "row": np.arange(5)}, 0.4)

    first, rest = jax.device_get(jax.jit(jax.vmap(split))(jax.random.split(KEY, 2000)))
    assert (np.sort(np.hstack([first["row"], rest["row"]])) == np.arange(5)).all()
    np.testing.assert_array_equal(rest["x"], np.float32(TABLE)[rest["row"]])
    _, times = np.unique(first["row"], axis=0, return_counts=True)
    assert len(times) == 20
    assert stats.chisquare(times).pvalue > 1e-6


def test_each_seed_learns_three_classes_from_its_own_pool():
    features = RNG.normal(size=(400, 2))
    labels = np.digitize(features[:, 0], [-0.5, 0.5])

    def trial(key):
        (aside, _), (x, y) = ab.split_rows(key, (features, labels), 0.25)
        outputs = ab.stump_outputs(x, cuts := ab.quantile_cuts(aside, 20), 3)
        return cuts, ab.vote_error(outputs, y, ab.adaboost(outputs, y, 30, n_classes=3).weights, 3)

    cuts, errors = jax.device_get(jax.jit(jax.vmap(trial))(jax.random.split(KEY)))
    assert (cuts[0] != cuts[1]).any()
    assert (errors < 0.08).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ab.quantile_cuts(TABLE, 0), "n_cuts"),
        (lambda: ab.quantile_cuts(TABLE[0]), "features"),
        (lambda: ab.quantile_cuts(TABLE * 1e300), "float32 cannot"),
        (lambda: ab.stump_outputs(TABLE, np.ones((4, 2))), "for each column"),
        (lambda: ab.stump_outputs(TABLE, np.full((5, 2), np.nan)), "cuts must not be NaN"),
        (lambda: ab.split_rows(KEY, (TABLE, np.ones(3)), 0.5), "same rows"),
        (lambda: ab.split_rows(KEY, TABLE, 0.001), "one part with none"),
        (lambda: ab.split_rows(KEY, TABLE, 30), "fraction"),
        (lambda: ab.split_rows(KEY, np.array([1, 2**32 + 5]), 0.5), "too large for int32"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
