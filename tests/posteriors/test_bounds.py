"""Most tests use a threshold on one input, whose Gibbs risk and margins are known exactly."""

import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import avgbound_jax as ab
from avgbound_jax import posteriors
from avgbound_jax.bounds.means import betting_bound
from avgbound_jax.posteriors import Normal

KEY, M = jax.random.key(0), 150
INPUTS = np.linspace(-2, 2, M, dtype=np.float32)
LABELS = ((INPUTS > 0.3) ^ (np.arange(M) % 25 == 0)).astype(np.int32)
POSTERIOR, PRIOR = Normal(np.float32([0.3]), 0.25), Normal(np.float32([0.0]), 1.0)
WRONG_WEIGHTS = stats.norm.cdf((0.3 - INPUTS) * (2 * LABELS - 1) / 0.25)
QUICK = {
    posteriors.drawn_bound: {"n_draws": 5},
    posteriors.gibbs_bound: {"n_draws": 300, "rows_per_draw": 16},
    posteriors.vote_bound: {"n_tuples": 300, "rows_per_draw": 16},
}
BOUNDS = pytest.mark.parametrize("bound", QUICK, ids=lambda bound: bound.__name__)


def threshold(params, inputs):
    return jnp.stack([params[0] - inputs, inputs - params[0]], axis=1)


PROBLEM = threshold, POSTERIOR, PRIOR, INPUTS, LABELS


def kl_bound(error, nats, m=M):
    k = np.arange(m + 1)
    budget = max(float(nats) + np.log(stats.binom.pmf(k, m, k / m).sum()), 0) / m
    error = float(error)

    def excess(b):
        return special.rel_entr(error, b) + special.rel_entr(1 - error, 1 - b) - budget

    return optimize.brentq(excess, error + 1e-12, 1 - 1e-12)


def test_the_drawn_bound_is_that_of_the_model_returned():
    found = posteriors.drawn_bound(KEY, *PROBLEM, 0.01, n_draws=20)
    w = float(found.params[0])
    ratio = stats.norm.logpdf(w, 0.3, 0.25) - stats.norm.logpdf(w)
    error = np.mean((w < INPUTS) != LABELS)
    assert ratio <= found.divergence <= ratio + 1e-4
    assert found.bound == pytest.approx(kl_bound(error, ratio + np.log(20 / 0.01)), rel=1e-4)
    assert found.centre == PRIOR.mean
    assert (found.error, found.n_draws, found.n_rows) == pytest.approx((error, 20, M))
    assert np.mean(posteriors.predict(threshold, found.params, INPUTS) != LABELS) == pytest.approx(
        error
    )
    assert found.bound <= posteriors.drawn_bound(KEY, *PROBLEM, 0.01 / 20, n_draws=1).bound
    assert f"best of 20 draws, errs on at most {np.ceil(1e4 * found.bound) / 100:.2f}%" in str(
        found
    )


def test_rounding_cannot_lower_the_divergence_of_a_million_narrow_parameters():
    """At 0.4 of the spacing of floats, the ratio at rounded parameters is 0.16 a coordinate low."""
    size, std = 10**6, 0.4 * 2.0**-23
    mean = jnp.full(size, 1.5)
    problem = threshold, Normal(mean, std), Normal(mean, 1e-3), INPUTS, LABELS
    found = posteriors.drawn_bound(KEY, *problem, n_draws=1)
    assert found.divergence == pytest.approx(size * (np.log(1e-3 / std) - 0.5), abs=4 * 707)

    problem = threshold, Normal(0 * mean + 0.001, 0.999), Normal(0 * mean, 1.0), INPUTS, LABELS
    found = posteriors.drawn_bound(KEY, *problem, n_draws=1)
    w = np.asarray(found.params, float)
    q = stats.norm(float(np.float32(0.001)), float(np.float32(0.999)))
    assert 0.05 <= found.divergence - (q.logpdf(w) - stats.norm.logpdf(w)).sum() < 0.5


def test_the_draws_are_not_those_that_the_same_key_gave_the_caller():
    keys = [KEY, *jax.random.split(KEY, 4), *(jax.random.fold_in(KEY, i) for i in range(4))]
    found = posteriors.drawn_bound(KEY, *PROBLEM, n_draws=1).params
    assert all(posteriors.sample(key, POSTERIOR) != found for key in keys)


def test_the_monte_carlo_limit_is_seldom_short_and_the_plain_mean_often_is(strict):
    def trial(key):
        options = {"n_draws": 100, "rows_per_draw": 8, "sampling_delta": 0.1}
        return posteriors.gibbs_bound(key, *PROBLEM, 0.15, **options)

    found, risk = jax.jit(jax.vmap(trial))(jax.random.split(KEY, 60)), WRONG_WEIGHTS.mean()
    assert np.mean(np.asarray(found.error_limit) < risk) <= 0.1
    assert 0.2 < np.mean(np.asarray(found.error) < risk) < 0.8
    kl = np.log(4) + (0.25**2 + 0.3**2 - 1) / 2
    expected = kl_bound(found.error_limit[0], kl - np.log(0.05))
    assert float(found.bound[0]) == pytest.approx(expected, rel=1e-4)
    assert str(found).count("the Gibbs classifier") == 60


def test_the_gibbs_limit_is_the_betting_bound_at_its_part_of_delta():
    fixed = Normal(POSTERIOR.mean, 1e-6)
    found = posteriors.gibbs_bound(KEY, threshold, fixed, *PROBLEM[2:], n_draws=50, rows_per_draw=M)
    limit = betting_bound(np.full(50, 6 / M), 0.01)
    assert limit <= found.error_limit <= limit + 2e-4


def test_the_vote_bound_agrees_with_the_exact_margins():
    found = posteriors.vote_bound(KEY, *PROBLEM, n_tuples=3000, rows_per_draw=16)
    n, k = int(found.n_draws), int(found.n_wrong)
    shares = {(1, 1): 12, (2, 1): 8, (3, 1): 4, (4, 1): 2, (6, 1): 1}
    loss = stats.binom.sf(k - 1, n, WRONG_WEIGHTS).mean()
    nats = n * found.kl - np.log(0.04 * shares.get((n, k), 1) / 30)
    assert n > 1
    assert found.loss == pytest.approx(loss, abs=0.004)
    assert loss < found.loss_limit < loss + 0.012
    expected = kl_bound(found.loss_limit, nats) / stats.binom.sf(k - 1, n, 0.5)
    assert found.bound == pytest.approx(expected, rel=1e-4)
    assert "the Bayes classifier" in str(found)


def test_the_gibbs_and_bayes_classifiers_predict_as_they_are_defined():
    inputs = np.repeat(np.float32([0.2, 0.5]), 1000)
    classes = np.reshape(posteriors.gibbs_predict(KEY, threshold, POSTERIOR, inputs), (2, -1))
    assert classes.mean(1) == pytest.approx(stats.norm.cdf([-0.4, 0.8]), abs=0.07)
    assert posteriors.vote_predict(KEY, threshold, POSTERIOR, inputs[999:1001]).tolist() == [0, 1]


@BOUNDS
def test_a_memoriser_of_coin_flips_gets_no_bound_below_a_half(bound):
    def lookup(params, rows):
        return jnp.stack([-params[rows], params[rows]], axis=1)

    labels = np.random.default_rng(0).integers(2, size=M)
    posterior, prior = Normal(2.0 * labels - 1, 0.35), Normal(np.zeros(M), 1.0)
    found = bound(KEY, lookup, posterior, prior, np.arange(M), labels, **QUICK[bound])
    assert found.bound >= 0.5
    # A prior that has seen the labels is the same as dropping the divergence.
    assert (
        bound(KEY, lookup, posterior, posterior, np.arange(M), labels, **QUICK[bound]).bound < 0.3
    )


def test_ties_and_nan_are_wrong_in_every_block_of_rows():
    scores = np.float32([[0, 1, 0], [1, 1, 0], [np.nan, 1, 0], [0, np.nan, 0], [0, np.inf, 0]])
    inputs, normal = {"scores": np.tile(scores, (300, 1))}, Normal(np.zeros(1), 1.0)
    problem = lambda _, x: x["scores"], normal, normal, inputs, np.ones(1500, int)
    assert posteriors.drawn_bound(KEY, *problem, n_draws=1).error == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": LABELS + 1}, "labels must be whole numbers from 0 to 1"),
        ({"labels": LABELS[1:]}, "labels must hold one class number for each row"),
        ({"inputs": (INPUTS, INPUTS[1:])}, "inputs must be"),
        ({"apply": lambda w, x: w * x}, "apply must return"),
        ({"apply": lambda w, x: threshold(w, x - x.mean())}, "each row alone"),
        ({"apply": lambda w, x: threshold(w, x + 1e-3 * x.sum())}, "each row alone"),
        ({"apply": lambda w, x: threshold(w, x + jnp.arange(len(x)))}, "each row alone"),
        ({"sampling_delta": 0.05}, "sampling_delta is a part of delta"),
        ({"n_draws": 0}, "n_draws"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = dict(zip(["apply", "posterior", "prior", "inputs", "labels"], PROBLEM, strict=True))
    with pytest.raises(ValueError, match=message):
        posteriors.gibbs_bound(KEY, **arguments | change)


@pytest.mark.slow
@pytest.mark.parametrize("bound", [*QUICK, posteriors.anneal], ids=lambda bound: bound.__name__)
def test_traced_bad_arguments_give_nan_and_all_lowers_for_cuda_and_tpu(bound):
    def trial(shift, std, delta, mixing):
        def apply(params, inputs):
            return threshold(params, inputs + mixing * inputs.sum())

        normals = [POSTERIOR] * (bound in QUICK) + [Normal(PRIOR.mean, std)]
        options = QUICK.get(bound, {"n_steps": 20})
        return bound(KEY, apply, *normals, INPUTS, LABELS + shift, delta, **options).bound

    good, bad = np.float32([0, 1, 0.05, 0]), np.float32([1, -1, 2, 1])
    cases = np.where(np.eye(5, 4, -1, bool), bad, good).T
    batched = jax.jit(jax.vmap(trial))
    assert np.isnan(batched(*cases)).tolist() == [False, True, True, True, True]
    lowered = jax.export.export(batched, platforms=["cuda", "tpu"])(*cases)
    assert "f64>" not in lowered.mlir_module()


def test_matrix_products_are_counted_at_the_highest_precision():
    text = jax.jit(lambda w: posteriors.predict(lambda w, x: x @ w, w, np.ones((3, 2))))
    products = [x for x in text.lower(np.eye(2)).as_text().splitlines() if "dot_general" in x]
    assert products
    assert all("HIGHEST" in product for product in products)


def test_an_eager_run_shows_its_progress(monkeypatch, capsys):
    monkeypatch.setenv("AVGBOUND_PROGRESS", "1")
    posteriors.drawn_bound(KEY, *PROBLEM, n_draws=3)
    assert "Drawing" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("library", ["equinox", "flax.nnx"])
def test_a_library_s_model_is_bounded_as_it_predicts(library):
    module = pytest.importorskip(library)
    if library == "equinox":
        params, rest = module.partition(module.nn.MLP(1, 3, 4, 1, key=KEY), module.is_array)

        def apply(params, inputs):
            return jax.vmap(module.combine(params, rest))(inputs)
    else:
        rest, params = module.split(module.Linear(1, 3, rngs=module.Rngs(0)))

        def apply(params, inputs):
            return module.merge(rest, params)(inputs)

    prior, inputs = Normal(params, 1.0), INPUTS[:, None]
    posterior = posteriors.fit(KEY, apply, prior, inputs, LABELS, n_steps=500)
    for found in (
        posteriors.drawn_bound(KEY, apply, posterior, prior, inputs, LABELS),
        posteriors.anneal(KEY, apply, prior, inputs, LABELS, n_steps=5000),
    ):
        error = np.mean(np.argmax(apply(found.params, inputs), 1) != LABELS)
        assert found.error == pytest.approx(error)
        assert error < min(found.bound, 0.1)
        assert found.bound < 1


@pytest.mark.parametrize("moved", ["prior", "posterior"])
def test_a_gaussian_centred_on_an_earlier_draw_meets_other_noise(moved):
    normal = Normal(np.zeros(400, "f"), 1.0)
    first = posteriors.drawn_bound(KEY, threshold, normal, normal, INPUTS, LABELS, n_draws=1).params
    pair = {"prior": normal, "posterior": normal} | {moved: Normal(first, 1.0)}
    rows = {"inputs": INPUTS, "labels": LABELS}
    second = posteriors.drawn_bound(KEY, threshold, **pair, **rows, n_draws=1).params
    assert abs(np.corrcoef(first, second - pair["posterior"].mean)[0, 1]) < 0.25


def test_a_change_to_what_apply_reads_is_seen_and_no_change_compiles_nothing(caplog):
    state = {"shift": np.zeros(1, "f")}

    def apply(params, inputs):
        return jax.nn.relu(threshold(params, inputs - state["shift"]))

    def error():
        found = posteriors.drawn_bound(KEY, apply, *PROBLEM[1:], n_draws=3)
        wrong = posteriors.predict(apply, found.params, INPUTS) != LABELS
        assert wrong.mean() == pytest.approx(float(found.error))
        return found.error

    assert error() < 0.1
    with jax.log_compiles():
        error()
    assert "Finished XLA compilation" not in caplog.text
    state["shift"] = state["shift"] + 9
    assert error() > 0.4


def test_a_class_that_is_ruled_out_hides_no_mixing():
    def apply(params, inputs):
        return jnp.column_stack([threshold(params, inputs - inputs.mean()), 0 * inputs - 1e9])

    with pytest.raises(ValueError, match="each row alone"):
        posteriors.predict(apply, POSTERIOR.mean, INPUTS)
    posteriors.predict(apply, POSTERIOR.mean, INPUTS, waive="row_mixing")
    posteriors.drawn_bound(KEY, apply, *PROBLEM[1:], n_draws=1, waive="row_mixing")


def test_a_jitted_backbone_that_is_replaced_is_not_remembered():
    def apply(params, inputs):
        return threshold(params, backbone(inputs))

    errors = []
    for sign in np.float32([[1], [-1]]):
        backbone = jax.jit(lambda inputs, sign=sign: sign * inputs)
        errors.append(posteriors.drawn_bound(KEY, apply, *PROBLEM[1:], n_draws=5).error)
    assert errors[0] < 0.3 < 0.7 < errors[1]


def test_ties_in_half_precision_are_errors(users_jit):
    def apply(params, inputs):
        return jnp.tanh(
            jnp.stack([9 + 0 * inputs, 3.5 + params[0] / 9 + inputs**2], 1).astype("bfloat16")
        )

    def error(inputs):
        return posteriors.drawn_bound(
            KEY, apply, POSTERIOR, PRIOR, inputs, 0 * LABELS, n_draws=1
        ).error

    assert error(INPUTS) == users_jit(error)(INPUTS) == 1


def test_each_event_of_the_vote_gets_its_own_share_of_the_sampling_delta():
    fixed, options = Normal(POSTERIOR.mean, 1e-6), {"n_tuples": 50, "rows_per_draw": M}
    found = posteriors.vote_bound(KEY, threshold, fixed, *PROBLEM[2:], **options)
    share = {1: 12, 2: 8, 3: 4}[int(found.n_draws)] / 30
    limit = betting_bound(np.full(50, 6 / M), 0.01 * share)
    assert limit <= found.loss_limit <= limit + 2e-4


class Laplace(NamedTuple):
    mean: jax.Array
    scale: jax.Array

    def noise(self, key):
        return jax.random.laplace(key, self.mean.shape)

    def params(self, noise):
        return self.mean + self.scale * noise

    def log_ratio(self, noise, prior):
        by_prior = jax.scipy.stats.norm.logpdf(self.params(noise), *prior)
        return (-abs(noise) - jnp.log(2 * self.scale) - by_prior).sum()

    def kl(self, prior):
        by_prior = jax.scipy.stats.norm.logpdf(self.mean, *prior) - (self.scale / prior.std) ** 2
        return (-1 - jnp.log(2 * self.scale) - by_prior).sum()


def test_a_distribution_of_one_s_own_is_bounded():
    problem, q = (threshold, Laplace(POSTERIOR.mean, 0.25), *PROBLEM[2:]), stats.laplace(0.3, 0.25)
    found = posteriors.drawn_bound(KEY, *problem, n_draws=3)
    ratio = q.logpdf(found.params[0]) - stats.norm.logpdf(found.params[0])
    assert found.bound == pytest.approx(kl_bound(found.error, ratio + np.log(3 / 0.05)), rel=1e-4)
    gibbs = posteriors.gibbs_bound(KEY, *problem, n_draws=2000, rows_per_draw=M)
    assert gibbs.kl == pytest.approx(-q.entropy() - q.expect(stats.norm.logpdf), rel=1e-4)
    assert gibbs.error == pytest.approx(abs(q.cdf(INPUTS) - LABELS).mean(), abs=0.008)


def test_a_full_covariance_is_a_posterior():
    q = stats.multivariate_normal([0.3, 0], [[0.04, 0.1], [0.1, 1.0]])
    pair = ab.Gaussian(q.mean, q.cov), Normal(np.zeros(2), 1.0)
    found = posteriors.drawn_bound(KEY, threshold, *pair, INPUTS, LABELS, n_draws=2)
    ratio = q.logpdf(found.params) - stats.norm.logpdf(found.params).sum()
    assert found.divergence == pytest.approx(ratio, abs=1e-4)


@pytest.mark.parametrize("bound", list(QUICK)[1:], ids=lambda bound: bound.__name__)
def test_monte_carlo_meets_other_noise_when_the_posterior_moves(bound):
    """Otherwise a posterior could be fitted to the very draws that will score it."""
    seen = []

    class Watched(Laplace):
        def params(self, noise):
            jax.debug.callback(lambda z: seen[-1].add(float(z[0])), noise)
            return super().params(noise)

    for mean in np.float32([[0.3], [0.4]]):
        seen.append(set())
        options = dict.fromkeys(QUICK[bound], 9)
        bound(
            KEY, threshold, Watched(mean, 0.25), *PROBLEM[2:], **options
        ).bound.block_until_ready()
    assert len(seen[0]) > 9
    assert len(seen[0] & seen[1]) <= 1  # One draw only tries `apply`.


def line(params, inputs):
    return params[0] * inputs


def capped(output, target):
    return jnp.minimum(abs(output - target), 1)


def test_any_loss_is_bounded_and_a_nan_costs_one():
    inputs, targets = np.where(np.arange(M) == 7, np.nan, INPUTS), INPUTS / 2
    problem = KEY, line, Normal(POSTERIOR.mean, 1e-4), PRIOR, inputs, targets
    mean = np.nan_to_num(abs(0.3 * inputs - targets), nan=1).mean()
    found = posteriors.drawn_bound(*problem, n_draws=1, loss=capped)
    assert found.error == pytest.approx(mean, abs=1e-3)
    assert found.bound == pytest.approx(kl_bound(found.error, found.divergence + np.log(20)), 1e-4)
    gibbs = posteriors.gibbs_bound(*problem, n_draws=20, rows_per_draw=M, loss=capped)
    assert gibbs.error == pytest.approx(mean, abs=1e-3)
    assert all("has a mean loss of at most 0." in str(each) for each in (found, gibbs))
    # A comparison with NaN is false, which would make that row right.
    found = posteriors.drawn_bound(*problem, n_draws=1, loss=lambda x, y: abs(x - y) > 9)
    assert found.error == pytest.approx(1 / M)


@pytest.mark.parametrize("bound", list(QUICK)[:2], ids=lambda bound: bound.__name__)
def test_a_loss_outside_the_unit_interval_gives_no_bound(bound):
    def trial(shift):
        problem = KEY, line, POSTERIOR, PRIOR, INPUTS, INPUTS
        return bound(*problem, loss=lambda x, y: capped(x, y) + shift, **QUICK[bound]).bound

    with pytest.raises(ValueError, match=r"loss must lie in \[0, 1\]"):
        trial(-0.1)
    assert np.isnan(jax.jit(jax.vmap(trial))(jnp.array([0, -0.1, 0.1]))).tolist() == [0, 1, 1]


@pytest.mark.slow
@BOUNDS
def test_one_program_with_a_mask_gives_the_bound_for_each_number_of_rows(bound):
    def trial(mask):
        padded = jnp.where(mask, INPUTS, jnp.nan), jnp.where(mask, LABELS, -1)
        return bound(KEY, *PROBLEM[:3], *padded, mask=mask, **QUICK[bound])

    found = jax.jit(jax.vmap(trial))(np.arange(M) < np.array([[110], [M], [0]]))
    alone = bound(KEY, *PROBLEM[:3], INPUTS[:110], LABELS[:110], **QUICK[bound])
    assert found.n_rows.tolist() == [110, M, 0]
    assert found.bound[0] == pytest.approx(float(alone.bound), rel=1e-4)
    assert np.isnan(found.bound).tolist() == [False, False, True]


@pytest.mark.slow
def test_rows_on_explicit_axes_give_the_bound_of_whole_ones():
    script = """
import jax
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
import numpy as np
from avgbound_jax import posteriors
inputs = np.random.default_rng(0).normal(size=(1200, 2)).astype("f")
key, rows = jax.random.key(0), (inputs, inputs.argmax(1))
apply, prior = lambda w, x: x @ w, posteriors.Normal(np.eye(2, dtype="f"), 0.3)
def drawn(*rows):
    return posteriors.drawn_bound(key, apply, prior, prior, *rows, n_draws=2).bound
whole = float(drawn(*rows))
with jax.set_mesh(jax.make_mesh((2,), ("rows",))):
    rows = jax.device_put(rows, jax.P("rows"))
    assert abs(drawn(*rows) - whole) < 1e-6
    jax.eval_shape(lambda *rows: posteriors.fit(key, apply, prior, *rows), *rows)
    jax.eval_shape(lambda *rows: posteriors.anneal(key, apply, prior, *rows), *rows)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
