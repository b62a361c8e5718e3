import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

from avgbound_jax import posteriors
from avgbound_jax.posteriors import Normal, drawn_bound, fit, kl, objective

KEY, M = jax.random.key(0), 400
RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(M, 4)).astype(np.float32)
LABELS = (INPUTS[:, 0] + 0.3 * RNG.normal(size=M) > 0).astype(int)
QUADRANTS = (INPUTS[:, 0] * INPUTS[:, 1] > 0).astype(int)
PRIOR = Normal(np.zeros(4, np.float32), 1.0)
BUDGET = np.log(stats.binom.pmf(np.arange(M + 1), M, np.arange(M + 1) / M).sum() / 0.05)


def linear(weights, inputs):
    return jnp.stack([-inputs @ weights, inputs @ weights], 1)


def exact_bound(mean, std, prior_std=1.0):
    """The Gibbs bound of `linear`, whose risk has a closed form."""
    mean, std = np.asarray(mean, float) / prior_std, np.asarray(std, float) / prior_std
    risk = special.ndtr((1 - 2 * LABELS) * (INPUTS @ mean) / np.sqrt(INPUTS**2 @ std**2)).mean()
    budget = ((mean**2 + std**2 - 1 - 2 * np.log(std)).sum() / 2 + BUDGET) / M
    gap = lambda b: special.rel_entr([risk, 1 - risk], [b, 1 - b]).sum() - budget  # noqa: E731
    return optimize.brentq(gap, risk, 1 - 1e-15)


@pytest.fixture(scope="module")
def lowest():
    start = np.r_[2.0, np.zeros(3), -np.ones(4)]
    return optimize.minimize(lambda p: exact_bound(p[:4], np.exp(p[4:])), start).fun


@pytest.mark.parametrize("prior_std", [1.0, 1e-3, 300.0])
def test_a_fit_comes_near_the_lowest_bound_at_any_scale(prior_std, lowest):
    posterior = fit(KEY, linear, Normal(PRIOR.mean, prior_std), INPUTS, LABELS)
    assert exact_bound(posterior.mean, posterior.std, prior_std) < 1.02 * lowest


def test_an_optax_loop_on_the_objective_comes_near_the_lowest_bound(lowest):
    optimizer = optax.adam(optax.linear_schedule(0.05, 0, 500))

    def loss(params, key):
        posterior = Normal(params[0], jnp.exp(params[1]))
        return objective(key, linear, posterior, PRIOR, INPUTS, LABELS)

    def step(state, key):
        value, gradient = jax.value_and_grad(loss)(state[0], key)
        updates, moments = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), value

    start = jnp.zeros((2, 4))
    keys = jax.random.split(KEY, 500)
    (params, _), values = jax.lax.scan(step, (start, optimizer.init(start)), keys)
    assert exact_bound(params[0], np.exp(params[1])) < 1.03 * lowest
    assert values[-100:].mean() == pytest.approx(lowest, rel=0.1)


def test_the_objective_charges_for_all_the_rows_and_not_the_batch():
    posterior = Normal(np.array([5.0, 0, 0, 0]), 0.01)
    inputs, labels = np.eye(4)[:1], np.array([1])
    found = jax.jit(objective, static_argnums=1)(
        KEY, linear, posterior, PRIOR, inputs, labels, n_rows=M
    )
    assert found == pytest.approx(-np.expm1(-(float(kl(posterior, PRIOR)) + BUDGET) / M), 1e-4)


@pytest.mark.slow
def test_a_network_leaves_a_symmetric_prior_under_jit_and_vmap():
    def apply(params, inputs):
        scores = jax.nn.relu(inputs["x"] @ params["hidden"]) @ params["last"]
        return scores.at[:, 2].set(-jnp.inf)

    mean = {"hidden": np.zeros((4, 8)), "last": np.zeros((8, 3))}
    problem = Normal(mean, {"hidden": 0.5, "last": 0.1}), {"x": INPUTS}, QUADRANTS

    def trial(key):
        return drawn_bound(key, apply, fit(key, apply, *problem), *problem).bound

    bounds = jax.jit(jax.vmap(trial))(jax.random.split(KEY, 3))
    assert len(set(bounds.tolist())) == 3
    assert bounds.max() < 0.35


@pytest.mark.slow
@pytest.mark.parametrize("library", ["equinox", "flax.nnx"])
def test_the_models_of_other_libraries_are_fitted(library):
    nn = pytest.importorskip(library)
    if library == "equinox":
        params, rest = nn.partition(nn.nn.MLP(4, 2, 8, 1, key=KEY), nn.is_array)
        apply = lambda params, inputs: jax.vmap(nn.combine(params, rest))(inputs)  # noqa: E731
    else:
        rngs = nn.Rngs(0)
        layers = nn.Linear(4, 8, rngs=rngs), nn.relu, nn.Linear(8, 2, rngs=rngs)
        rest, params = nn.split(nn.Sequential(*layers))
        apply = lambda params, inputs: nn.merge(rest, params)(inputs)  # noqa: E731
    problem = Normal(params, 0.5), INPUTS, LABELS
    posterior = fit(KEY, apply, *problem, n_steps=1000)
    assert jax.tree.structure(posterior.mean) == jax.tree.structure(params)
    assert drawn_bound(KEY, apply, posterior, *problem).bound < 0.3


@pytest.mark.slow
def test_the_optimizer_takes_the_steps_asked_for_in_the_priors_dtype():
    def push(gradient, params):
        return jnp.full_like(params, 100)

    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        prior, options = Normal(np.ones(1), 0.5), {"optimizer": optax.stateless(push), "n_steps": 7}
        posterior = fit(KEY, linear, prior, INPUTS[:, :1].astype(float), LABELS, **options)
    assert posterior.mean.dtype == posterior.std.dtype == np.float64
    np.testing.assert_allclose(posterior.mean, 1 + 0.5 * 700, atol=2)


@pytest.mark.slow
def test_the_optimizer_sees_the_parameters_structure_and_what_is_frozen_stays():
    mean = {"w": np.zeros((4, 2)), "b": np.ones(2), "fixed": np.eye(4), "order": np.arange(4)}
    prior = Normal(mean, {"w": 1.0, "b": 1.0, "fixed": 0.0, "order": 1.0})
    matrices_only = optax.multi_transform(
        {True: optax.adam(0.05), False: optax.set_to_zero()},
        lambda params: {name: params[name].ndim > 1 for name in mean},
    )

    def apply(params, inputs):
        return inputs[:, params["order"]] @ params["fixed"] @ params["w"] + params["b"]

    posterior = fit(KEY, apply, prior, INPUTS, LABELS, optimizer=matrices_only, n_steps=300)
    assert np.mean(apply(posterior.mean, INPUTS).argmax(1) != LABELS) < 0.15
    for name in ("b", "fixed", "order"):
        np.testing.assert_array_equal(posterior.mean[name], mean[name])


@pytest.mark.slow
def test_turned_axes_suit_correlated_inputs_and_serve_as_a_prior():
    rng = np.random.default_rng(1)
    mixed = np.hstack([INPUTS, rng.normal(size=(M, 196)) / 30]) @ rng.normal(size=(200, 200))
    prior, rows = Normal(np.zeros(200), 1.0), (mixed.astype("f"), LABELS)
    posterior = fit(KEY, linear, prior, *rows, n_steps=1000)
    turned, diagonal = (
        posteriors.gibbs_bound(KEY, linear, each, prior, *rows, n_draws=1000).bound
        for each in (posterior, Normal(posterior.mean, posterior.std))
    )
    assert turned < 0.9 * diagonal
    assert kl(fit(KEY, linear, posterior, *rows, n_steps=500), posterior) < kl(posterior, prior) / 2
    again = posteriors.init(KEY, linear, prior, *rows, start=posterior).posterior
    np.testing.assert_allclose(again.std, posterior.std, rtol=1e-3)
    np.testing.assert_allclose(again.mean, posterior.mean, atol=1e-4)


@pytest.mark.slow
def test_init_and_step_are_the_fit_and_report_its_curve(strict):
    state = posteriors.init(KEY, linear, PRIOR, INPUTS[:, :4], LABELS, n_steps=300)
    state, first = posteriors.step(state)
    state, curve = jax.lax.scan(lambda state, _: posteriors.step(state), state, length=299)
    posterior = fit(KEY, linear, PRIOR, INPUTS, LABELS, n_steps=300)
    np.testing.assert_allclose(state.posterior.mean, posterior.mean, atol=0.02)
    assert curve.kl[-1] == pytest.approx(float(kl(posterior, PRIOR)), rel=0.02)
    assert curve.bound[-1] == pytest.approx(exact_bound(posterior.mean, posterior.std), rel=0.1)
    assert first.bound > 1.2 * curve.bound[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss", [lambda x, y: jnp.minimum(abs(x - y), 1), lambda x, y: abs(x - y) > 0.3]
)
def test_a_regressor_is_fitted_for_a_smooth_loss_or_a_step_past_nans_and_padding(loss):
    inputs, targets = INPUTS.copy(), np.where(np.arange(M) < 300, INPUTS[:, 0], 0)
    inputs[:3, 2] = np.nan
    problem = posteriors.default_prior(np.zeros(4)), inputs, targets
    options = {"loss": loss, "mask": np.arange(M) < 300}
    posterior = fit(KEY, lambda w, x: x @ w, *problem, n_steps=1000, **options)
    assert 0.01 < drawn_bound(KEY, lambda w, x: x @ w, posterior, *problem, **options).bound < 0.25


@pytest.mark.slow
def test_the_default_prior_does_not_mind_the_scale_of_the_inputs():
    def apply(params, inputs):
        return jax.nn.relu(inputs @ params[0] + params[1]) @ params[2]

    prior = posteriors.default_prior([np.zeros(shape) for shape in [(4, 8), (8,), (8, 2)]])
    numbers = np.random.default_rng(1).normal(size=(3000, 5)).astype("f")
    inputs, labels = numbers[:, :4], numbers[:, 0] + 0.5 * numbers[:, 4] > 0.7

    def bound(scale):
        rows = prior, scale * inputs, labels
        return drawn_bound(KEY, apply, fit(KEY, apply, *rows, n_steps=1000), *rows).bound

    bounds = np.array([bound(scale) for scale in (0.1, 1, 10)])
    assert bounds.max() < 1.1 * bounds.min() < 0.25


@pytest.mark.slow
def test_a_short_fit_leaves_a_centre_at_which_mirrored_draws_agree():
    def apply(params, inputs):
        return jnp.tanh(inputs @ params[0]) @ params[1]

    problem = posteriors.default_prior([np.zeros((4, 8)), np.zeros((8, 2))]), INPUTS, LABELS
    assert drawn_bound(KEY, apply, fit(KEY, apply, *problem, n_steps=500), *problem).bound < 0.32


@pytest.mark.slow
def test_a_convolution_is_noticed_and_fitted_a_step_at_a_time():
    def apply(kernel, inputs):
        return jax.lax.conv(inputs[:, None], kernel, (1,), "VALID")[..., 0]

    state = posteriors.init(KEY, apply, Normal(np.zeros((2, 1, 4)), 1.0), INPUTS, LABELS)
    assert state.task.model.convolves
    posterior = fit(KEY, apply, state.task.prior, INPUTS, LABELS, n_steps=200)
    assert np.mean(apply(posterior.mean, INPUTS).argmax(1) != LABELS) < 0.15


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="not finite"):
        fit(KEY, linear, PRIOR, np.nan * INPUTS, LABELS)
    with pytest.raises(ValueError, match="labels must"):
        fit(KEY, linear, PRIOR, INPUTS, 2 * LABELS - 1)
    with pytest.raises(ValueError, match="n_steps must"):
        fit(KEY, linear, PRIOR, INPUTS, LABELS, n_steps=0)
    with pytest.raises(TypeError, match="optimizer must"):
        fit(KEY, linear, PRIOR, INPUTS, LABELS, optimizer=optax.adam)


@pytest.mark.slow
def test_traced_bad_labels_give_nan():
    posterior = jax.jit(lambda y: fit(KEY, linear, PRIOR, INPUTS, y, n_steps=2))(LABELS + 1)
    assert np.isnan([posterior.mean, posterior.std]).all()
