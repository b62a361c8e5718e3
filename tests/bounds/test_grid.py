import functools

import jax
import numpy as np
import pytest

import avgbound_jax as ab
import oracles

THETAS, SIZES = np.array([0.01, 0.1, 0.33, 1.0]), np.array([1, 2, 25, 400, 10_000])
SPREAD = np.random.default_rng(0).uniform(-0.2, 1, 300)


@pytest.mark.parametrize(
    "margins", [SPREAD, np.full(300, 0.0461), np.full(300, 0.0588), np.ones(300)]
)
def test_binned_cells_err_upward_and_little(dtype, margins):
    grid = ab.bound_grid(
        ab.exact_averaging_bound, margins.astype(dtype), 1e-4, THETAS.astype(dtype), SIZES
    )
    exact = [[oracles.exact_averaging_bound(margins, 1e-4, t, n) for n in SIZES] for t in THETAS]
    assert grid.dtype == dtype
    assert (grid - np.array(exact)).min() > -200 * np.finfo(dtype).eps
    assert (grid - np.array(exact)).max() < 1e-3


def test_even_a_few_bins_err_upward(x64):
    def grid(bound, **options):
        def one(margin):
            return ab.bound_grid(bound, margin.repeat(999), 0.0, THETAS, SIZES, **options)

        return jax.vmap(one)(np.linspace(-1, 1, 101))

    exact = grid(functools.partial(ab.exact_averaging_bound))  # A wrapped bound is not binned.
    assert (grid(ab.exact_averaging_bound, bins=7) >= exact - 1e-12).all()


@pytest.mark.parametrize("bound", [ab.averaging_bound, ab.exact_averaging_bound])
def test_vmapped_and_masked_grids_match_single_cells(bound):
    masks = np.arange(300) < np.array([[300], [120]])
    grids = jax.vmap(lambda mask: ab.bound_grid(bound, SPREAD, 0.01, THETAS, SIZES, mask=mask))(
        masks
    )
    assert grids.shape == (2, 4, 5)
    assert grids[1, 2, 3] == pytest.approx(float(bound(SPREAD[:120], 0.01, 0.33, 400)), abs=1e-3)


@pytest.mark.parametrize("bound", [ab.averaging_bound, ab.exact_averaging_bound])
def test_memory_and_nan(bound):
    grid = jax.jit(functools.partial(ab.bound_grid, bound))
    arguments = np.r_[np.zeros(49_999), np.nan], 0.1, np.linspace(0.01, 1, 64), np.arange(1, 33)
    compiled = grid.lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 50_000 * 64 * 32 * 4 / 10
    assert np.isnan(compiled(*arguments)).all()


def test_best_bound_beats_the_papers_n():
    margins = np.full(20_000, 0.5)
    best = ab.best_bound(ab.averaging_bound, margins, 0.1)
    assert best.bound == pytest.approx(ab.averaging_bound(margins, 0.1, best.theta, best.n_draws))
    assert best.bound <= ab.averaging_bound(margins, 0.1, 0.49, ab.paper_n_draws(0.1, 0.49, 20_000))
    with pytest.raises(ValueError, match="one"):
        ab.best_bound(ab.fixed_averaging_bound, margins, 0.1)


@pytest.mark.parametrize(("precision", "m"), [(jax.numpy.bfloat16, 2000), (np.float32, 18_000_000)])
def test_a_full_bin_does_not_saturate(precision, m):
    margins = -np.ones(m, precision)
    assert ab.bound_grid(ab.exact_averaging_bound, margins, 0.0, THETAS[:1], SIZES[:1]) >= 1


def test_arrays_closed_over_by_a_trace():
    sizes, mask = jax.numpy.array([1, 2]), jax.numpy.arange(300) < 100
    grid = functools.partial(ab.bound_grid, ab.exact_averaging_bound, mask=mask)
    assert jax.eval_shape(lambda t: grid(t, 0.1, THETAS, sizes), SPREAD).shape == (4, 2)
