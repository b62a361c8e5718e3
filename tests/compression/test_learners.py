"""The kernel learner against plain linear algebra, and the learner for networks."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist

from avgbound_jax import compression
from avgbound_jax.compression import Picks, pick

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
INPUTS = RNG.normal(size=(1500, 4)).astype(np.float32)
LABELS = (np.hypot(*INPUTS.T[:2]) > 1.2).astype(np.int32)


def test_the_kernel_learner_is_a_mean_of_ridge_fits():
    learner = compression.kernel_learner(2, ridge=0.3, standardise=True)
    update = jax.jit(learner.update)

    def picks(count, n_old):
        real = np.arange(400) < count
        return Picks(INPUTS[:400] * real[:, None], LABELS[:400] * real, count, n_old)

    state = learner.init(KEY, picks(0, 0), 0)
    for n_old, count in [(0, 100), (100, 260), (260, 300), (300, 390)]:
        state = update(KEY, state, picks(count, n_old))
    rows = (INPUTS - INPUTS[:260].mean(0)) / INPUTS[:260].std(0) / 8**0.5
    kernel, targets = (
        1 / (1 + cdist(rows[:450], rows[:390], "sqeuclidean")),
        np.eye(2)[LABELS] - 0.5,
    )

    def fit(n):
        return kernel[400:, :n] @ np.linalg.solve(kernel[:n, :n] + 0.3 * np.eye(n), targets[:n])

    shares = -np.diff(np.sqrt(np.clip((1 - np.arange(391) / 390) / 0.75, 0, 1)))
    mean = sum(share * fit(n + 1) for n, share in enumerate(shares) if share)
    for params, wanted in ((learner.picker(state), fit(390)), (learner.params(state), mean)):
        np.testing.assert_allclose(learner.apply(params, INPUTS[400:450]), wanted, atol=2e-4)


def test_the_kernel_learner_needs_no_scaling_and_survives_missing_cells():
    learner = compression.kernel_learner(2)
    messy = INPUTS * np.float32([1e-3, 1, 1e4, 0]) + np.float32([0, 100, 0, 7])
    messy[::50, 2] = np.nan
    clean, found = (pick(KEY, learner, rows, LABELS) for rows in (INPUTS, messy))
    assert found.bound < 1.2 * clean.bound < 0.2


def dense(params, inputs):
    return (
        jnp.tanh(inputs[:, params["columns"]] @ params["first"] + params["bias"]) @ params["last"]
    )


def test_a_network_learns_with_its_optimiser_and_augmentation_and_keeps_other_leaves():
    params = {"first": RNG.normal(size=(2, 16)), "bias": RNG.normal(size=16)}
    params |= {"last": np.zeros((16, 2)), "columns": np.array([0, 1]), "key": KEY}
    inputs = np.where(np.arange(1500)[:, None] % 100 == 0, np.nan, INPUTS)

    def bound(**options):
        learner = compression.network_learner(dense, params, **options)
        found = pick(KEY, learner, inputs, LABELS, max_picks=64)
        assert found.params["columns"].tolist() == [0, 1]
        assert found.params["key"] == KEY
        return found.bound

    assert bound() < 0.2
    assert bound(optimizer=optax.set_to_zero()) == 1
    assert bound(augment=lambda key, rows: jax.random.normal(key, rows.shape)) > 0.3


def test_bad_settings():
    with pytest.raises(ValueError, match="ridge must be positive"):
        compression.kernel_learner(2, ridge=0)
    with pytest.raises(ValueError, match="n_classes must"):
        compression.kernel_learner(1)
