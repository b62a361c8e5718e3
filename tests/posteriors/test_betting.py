import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

from avgbound_jax.bounds.means import betting_bound


def exact_limit(values, counts, delta):
    """The root of the wealth's definition, in 30 digits."""

    def wealth(mean):
        return sum(
            mpmath.fprod(
                (1 - bet + bet * (1 - mpmath.mpf(float(x))) / (1 - mean)) ** n
                for x, n in zip(values, counts, strict=True)
            )
            / (2 if bet == 1 else 14)
            for bet in (mpmath.mpf(2) ** -i for i in range(8))
        )

    with mpmath.workdps(30):
        low, high = mpmath.mpf(0), mpmath.mpf(1)
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (low, middle) if wealth(middle) >= 1 / delta else (middle, high)
        return float(low)


@pytest.mark.parametrize(
    "counts",
    [(20_000, 0, 0, 0), (9000, 10_000, 990, 10), (10_000, 0, 0, 10_000), (0, 0, 0, 20_000)],
)
def test_it_is_the_root_of_the_wealth_from_above(counts, dtype):
    values = np.array([0, 0.02, 0.3, 1], dtype)
    found, exact = betting_bound(np.repeat(values, counts), 0.01), exact_limit(values, counts, 0.01)
    assert found.dtype == dtype
    assert exact <= float(found) <= exact * (1 + 300 * np.finfo(dtype).eps)


def test_its_exact_chance_of_failing_on_coin_flips_is_below_delta(strict):
    errors = np.arange(201)
    samples = (np.arange(200)[None] < errors[:, None]).astype(np.float32)
    limits = np.asarray(jax.jit(jax.vmap(betting_bound))(samples), float)
    means = np.minimum(limits[:-1] + 1e-7, 1)  # The worst means lie just above a limit.
    chances = stats.binom.pmf(errors[None], 200, means[:, None])
    assert 0.02 < (chances * (limits[None] < means[:, None])).sum(1).max() <= 0.05


def test_bad_losses_raise_or_give_nan():
    for losses in [0.5, 1.5], [np.nan], [], [[0.5]]:
        with pytest.raises(ValueError, match="losses"):
            betting_bound(np.array(losses))
    with pytest.raises(ValueError, match="delta"):
        betting_bound(np.zeros(2), 1.0)
    traced = jax.jit(betting_bound)
    assert np.isnan(traced(jnp.array([0.0, -0.5]), 0.05))
    assert np.isnan(traced(jnp.zeros(2), 2.0))
