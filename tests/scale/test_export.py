"""Every public pure function must lower for a GPU and a TPU, which needs neither at hand."""

import inspect

import jax
import numpy as np
import pytest

import avgbound_jax as ab

PURE_LAYERS = "primitives", "bounds", "learners", "sweeps"
ON_THE_HOST = {"stump_pool", "stump_pool_from_ranges", "results_table", "use_compilation_cache"}
PURE_CERTIFICATES = {"certified_bound", "learn_vote", "compare_bounds"}
PURE = [
    name
    for name in sorted(set(ab.__all__) - ON_THE_HOST)
    if inspect.isfunction(function := inspect.unwrap(getattr(ab, name)))
    and (function.__module__.split(".")[1] in PURE_LAYERS or name in PURE_CERTIFICATES)
]

# Arguments are found by name. These are traced, so only their shapes matter.
SHAPES = {
    (): "concentration budget disagreement error gibbs kl n_draws n_rows n_voters n_wrong noise "
    "lambda_ loss n_errors prior_mass rate share size strength tandem temperature theta",
    (3,): "prior results weights",
    (8,): "labels losses margins",
    (3, 2): "cuts",
    (8, 3): "arrays discriminants features inputs outputs",
    (2, 3): "centers classifiers",
}
TRACED = {
    name: np.ones(shape, np.float32) for shape, names in SHAPES.items() for name in names.split()
}
TRACED |= {
    "key": jax.random.key(0),
    "posterior": ab.Gaussian(np.ones(3, np.float32), np.eye(3, dtype=np.float32)),
}
FIXED = {
    "best_bound": {"bound": ab.exact_averaging_bound},
    "bound_grid": {"bound": ab.averaging_bound, "thetas": np.ones(2), "n_draws": np.ones(2)},
    "bounded_outputs": {"limit": 1.0},
    "check_proof": {"n_draws": 5},
    "cross_fitted_bound": dict.fromkeys(["margins", "weights", "prior"], np.ones((2, 3), "f"))
    | {"mask": np.ones((2, 3), bool), "concentration": np.ones(2, "f")},
    "fourier_features": {"n_features": 4},
    "sample_linear_vote": {"n_draws": 5},
    "sample_vote": {"n_draws": 5},
    "split_rows": {"fraction": 0.5},
    "toy_problem": {"n_rows": 8},
    "urn_bound_grid": {"thetas": np.ones(2), "n_draws": np.ones(2)},
}


def lower(function, *args, **kwargs):
    """`jax.export` itself refuses host callbacks and operations that a platform lacks."""
    text = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*args, **kwargs)
    assert "f64>" not in text.mlir_module(), "a TPU has no float64"


@pytest.mark.parametrize("name", [name for name in PURE if name != "sweep"])
@pytest.mark.slow
def test_lowers_for_cuda_and_tpu(name):
    function, fixed = getattr(ab, name), FIXED.get(name, {})
    parameters = inspect.signature(function).parameters.values()
    needed = {p.name for p in parameters if p.default is p.empty} - set(fixed)
    assert needed <= set(TRACED), f"add {needed - set(TRACED)} to SHAPES or FIXED"
    lower(lambda traced: function(**traced, **fixed), {name: TRACED[name] for name in needed})


@pytest.mark.slow
@pytest.mark.parametrize("soft", [False, True])
def test_many_classes_lower_for_cuda_and_tpu(soft):
    def trial(key, features, labels, probabilities):
        (aside, _), (rest, labels) = ab.split_rows(key, (features, labels), 0.2)
        outputs = probabilities if soft else ab.stump_outputs(rest, ab.quantile_cuts(aside, 1), 3)
        vote = outputs, labels, ab.adaboost(outputs, labels, n_classes=3).weights, 3
        return (
            [measure(*vote) for measure in (ab.margins, ab.rival_margins, ab.vote_error)],
            ab.predict(outputs, *vote[2:]),
            ab.gibbs(outputs, labels, 0.1, n_classes=3),
            ab.certified_bound(*vote, heldout=np.ones((8, 6), bool) if soft else None),
            ab.learn_vote(key, outputs, labels, 3),
        )

    lower(trial, TRACED["key"], np.ones((10, 1), "f"), np.ones(10, "i"), np.ones((8, 6, 3), "f"))


@pytest.mark.parametrize("name", [name for name in PURE if name != "sweep"])
def test_arguments_may_be_closed_over_by_a_trace(name):
    """Concrete arrays are checked on the host, where any JAX operation would give a tracer."""
    function, fixed = getattr(ab, name), FIXED.get(name, {})
    parameters = inspect.signature(function).parameters
    given = {n: TRACED[n] for n, p in parameters.items() if p.default is p.empty and n not in fixed}
    given |= {
        n: np.float32(0.1) for n in ("delta", "disagreement", "gibbs", "noise") if n in parameters
    }
    given |= {
        n: v for n, v in (("prior", np.ones(3)), ("mask", np.ones(8, bool))) if n in parameters
    }
    arrays = jax.device_put(given)
    assert jax.tree.leaves(jax.eval_shape(lambda: function(**arrays | fixed)))


def test_a_sweep_lowers_for_cuda_and_tpu():
    def trial(key):
        return ab.gibbs(*ab.toy_problem(key, 8, 3), 0.1).weights

    lower(lambda keys: ab.sweep(trial, keys, chunk_size=2), jax.random.split(jax.random.key(0), 3))


def test_the_search_finds_the_pure_functions():
    assert {"adaboost", "kl_inverse", "bound_grid", "summarize"} <= set(PURE)
    assert {"certified_bound", "learn_vote", "stump_outputs", "vote_error"} <= set(PURE)
