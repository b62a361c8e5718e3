"""Most tests use a threshold on one input, whose Gibbs risk and margins are known exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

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
    assert (found.error, found.n_draws, found.n_rows) == pytest.approx((error, 20, M))
    assert np.mean(posteriors.predict(threshold, found.params, INPUTS) != LABELS) == error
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
    assert 0 <= found.divergence - (q.logpdf(w) - stats.norm.logpdf(w)).sum() < 0.5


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
    assert 0.3 < np.mean(np.asarray(found.error) < risk) < 0.7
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
    assert classes.mean(1) == pytest.approx(stats.norm.cdf([-0.4, 0.8]), abs=0.05)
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
    assert abs(np.corrcoef(first, second - pair["posterior"].mean)[0, 1]) < 0.2


def test_a_change_to_what_apply_reads_is_seen_and_no_change_compiles_nothing(caplog):
    state = {"shift": np.zeros(1, "f")}

    def apply(params, inputs):
        return jax.nn.relu(threshold(params, inputs - state["shift"]))

    def error():
        found = posteriors.drawn_bound(KEY, apply, *PROBLEM[1:], n_draws=3)
        assert np.mean(posteriors.predict(apply, found.params, INPUTS) != LABELS) == found.error
        return found.error

    assert error() < 0.1
    with jax.log_compiles():
        error()
    assert "Compiling" not in caplog.text
    state["shift"] = state["shift"] + 9
    assert error() > 0.4


def test_a_class_that_is_ruled_out_hides_no_mixing():
    def apply(params, inputs):
        return jnp.column_stack([threshold(params, inputs - inputs.mean()), 0 * inputs - 1e9])

    with pytest.raises(ValueError, match="each row alone"):
        posteriors.predict(apply, POSTERIOR.mean, INPUTS)
