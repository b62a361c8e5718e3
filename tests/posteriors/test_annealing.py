import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
from avgbound_jax import posteriors
from avgbound_jax.posteriors import Normal, annealing

KEY, M = jax.random.key(0), 150
COINS = np.random.default_rng(0).integers(2, size=M)


def threshold(params, inputs):
    return jnp.stack([params - inputs, inputs - params], axis=1)


def lookup(params, rows):
    return jnp.stack([-params[rows], params[rows]], axis=1)


@pytest.mark.slow
def test_weighted_by_their_divergence_the_ends_of_runs_follow_the_prior(strict, monkeypatch):
    """This is the identity on which the bound rests, with the pilot and a scaled prior included.

    It holds for any force. Under a strong one the weights e^(−c) have so long a tail that no sample
    shows their mean, so the kicks are kept small here.
    """
    monkeypatch.setattr(annealing, "_MOST_KICK", 0.25)
    inputs, labels = np.float32([1, 2.5, 3.5, 4]), np.int32([0, 0, 1, 1])

    def trial(key):
        prior = Normal(jnp.float32(2), 0.5)
        found = posteriors.anneal(key, threshold, prior, inputs, labels, n_steps=20)
        return (found.params - 2) / 0.5, found.divergence

    w, c = np.asarray(jax.jit(jax.vmap(trial))(jax.random.split(KEY, 20_000)), float)

    def deviations(c):
        terms = np.exp(-c) * w ** np.arange(3)[:, None]
        return abs(terms.mean(1) - [1, 0, 1]) / np.maximum(stats.sem(terms, axis=1), 1e-9)

    assert deviations(c).max() < 5
    assert stats.sem(np.exp(-c)) < 0.01
    assert deviations(0 * c).max() > 5  # Without the heat.
    assert deviations(c + w**2 / 2 - 0.5).max() > 5  # With the prior's terms counted twice.


def test_a_memoriser_of_coin_flips_gets_no_bound_below_a_half():
    prior = Normal(np.zeros(M, np.float32), 1.0)
    found = posteriors.anneal(KEY, lookup, prior, np.arange(M), COINS, n_steps=2000)
    k = np.arange(M + 1)
    nats = np.log(50 * stats.binom.pmf(k, M, k / M).sum() / 0.05)
    assert (found.n_draws, found.n_rows) == (50, M)
    assert found.error == pytest.approx(np.mean((found.params > 0) != COINS))
    assert found.bound == pytest.approx(ab.kl_inverse(found.error, (found.divergence + nats) / M))
    assert found.bound >= 0.5
    assert ab.kl_inverse(found.error, nats / M) < found.bound - 0.05  # With the divergence dropped.


def short_run(n_steps):
    return posteriors.anneal(KEY, threshold, Normal(0.0, 1.0), COINS - 0.5, COINS, n_steps=n_steps)


def test_it_pays_for_each_model_that_it_scores_and_shares_no_noise_with_its_pilot(monkeypatch):
    keys, scored, move = [], [], annealing._move

    def watched_move(key, *rest):
        jax.debug.callback(
            lambda words: keys.append(tuple(words.tolist())), jax.random.key_data(key)
        )
        return move(key, *rest)

    def watched_look(best, *_):
        jax.debug.callback(lambda: scored.append(1))
        return best

    monkeypatch.setattr(annealing, "_move", watched_move)
    monkeypatch.setattr(annealing, "better", watched_look)
    found = jax.block_until_ready(short_run(3000))
    assert len(scored) == found.n_draws == 50
    assert len(set(keys)) == len(keys) > 3000


@pytest.mark.parametrize(
    ("first", "later"), [(2.0**14, [2.0**-12]), (0, [2.0**20, 0.01, -(2.0**20)])]
)
def test_no_heat_is_lost_to_rounding(first, later, monkeypatch):
    """Float32 loses these heats between steps in one case, and within each step in the other."""

    def step(index, run, *fixed):
        heats = jnp.array(later).at[0].add(jnp.where(index == 0, first, 0))
        monkeypatch.setattr(annealing, "_move", lambda _, point, *__: (point, heats, None))
        return run_step(index, run, *fixed)

    run_step = annealing._run_step
    monkeypatch.setattr(annealing, "_run_step", step)
    assert short_run(2000).divergence >= first + 1900 * sum(later)


@pytest.mark.slow
def test_a_row_with_a_nan_is_one_error_and_padding_is_none():
    inputs, mask = np.where(np.arange(M) % 100 == 7, np.nan, COINS - 0.5), np.arange(M) < 100
    found = posteriors.anneal(
        KEY, threshold, Normal(0.0, 1.0), inputs, COINS, n_steps=4000, mask=mask
    )
    assert (found.error, found.n_rows) == pytest.approx((0.01, 100))
    assert not found.diverged


@pytest.mark.slow
def test_a_regressor_is_annealed_from_the_default_prior():
    inputs = np.random.default_rng(0).normal(size=(1000, 3)).astype("f")
    problem = lambda w, x: x @ w, posteriors.default_prior(np.zeros(3)), inputs, 2 * inputs[:, 0]
    found = posteriors.anneal(KEY, *problem, n_steps=4000, loss=lambda x, y: jnp.tanh(x - y) ** 2)
    assert found.has_loss
    assert found.error < found.bound < 0.08
    with pytest.raises(ValueError, match="loss must lie in"):
        posteriors.anneal(KEY, *problem, loss=lambda x, y: (x - y) ** 2)


def test_a_diverged_run_gives_one_and_says_so():
    def apply(params, inputs):
        return threshold(params, inputs) + jnp.where(params > 9, jnp.sqrt(params - 9), 0)

    found = posteriors.anneal(KEY, apply, Normal(0.0, 1.0), COINS - 0.5, COINS, n_steps=20)
    assert found.bound == 1
    assert found.diverged
    assert "diverged" in str(found)


@pytest.mark.slow
def test_a_model_whose_scores_can_all_be_near_zero_wastes_little_heat():
    inputs, prior = np.linspace(-2, 2, M, dtype=np.float32), Normal(jnp.zeros((2, 3)), 1.0)

    def trial(key):
        problem = lambda p, x: x[:, None] * p[0] + p[1], prior, inputs, inputs > 0.3
        return posteriors.anneal(key, *problem).divergence

    assert np.median(jax.vmap(trial)(jax.random.split(KEY, 5))) < 15


@pytest.mark.slow
def test_scales_and_unused_parameters_need_no_tuning(dtype):
    """Three classes in several blocks of rows, with scales that differ by a factor of 10⁸."""
    inputs = np.random.default_rng(0).normal(size=(4200, 3)).astype(dtype)
    shapes = {"weights": (3, 3), "bias": (3,), "unused": (1000,)}
    mean = {name: np.zeros(shape, dtype) for name, shape in shapes.items()}
    prior = Normal(mean, {"weights": 1e-4, "bias": 1e4, "unused": 1.0})

    def apply(params, inputs):
        return 1e7 * inputs @ params["weights"] + 0.01 * params["bias"]

    found = posteriors.anneal(KEY, apply, prior, inputs, inputs.argmax(1), n_steps=1000)
    assert found.bound.dtype == found.params["bias"].dtype == dtype
    assert found.error < found.bound < 0.06
