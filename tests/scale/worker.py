"""Runs the library on four CPU devices, alone or as one of two processes, and saves the results.

Usage: worker.py FOLDER [PORT RANK]. `test_meshes.py` compares them with one device's.
"""

import functools
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import avgbound_jax as ab
from avgbound_jax import posteriors

RNG = np.random.default_rng(0)
LABELS = RNG.choice(np.float32([-1, 1]), 400)
ROWS = (
    LABELS[:, None] * np.float32(np.sign(RNG.random((400, 8)) - 0.2)),
    LABELS,
    np.arange(400) < 330,
)
WEIGHTS = RNG.random(8, np.float32)
THETAS, N_DRAWS = np.array([0.1, 0.3]), np.array([3, 20])


def papers_bounds(outputs, labels, mask):
    margins = ab.margins(outputs, labels, WEIGHTS)
    return {
        "margins": (margins * np.arange(400)).mean(),
        "margin_loss": ab.margin_loss(margins, 0.5),
        "margin_bound": ab.margin_bound(margins, 8, 0.3, 20, mask=mask),
        "averaging_bound": ab.averaging_bound(margins, 0.1, 0.3, 20),
        "bound_grid": ab.bound_grid(ab.averaging_bound, margins, 0.1, THETAS, N_DRAWS),
    }


def over_rows(outputs, labels, mask):
    def objective(weights):
        margins = ab.margins(outputs, labels, weights)
        return ab.averaging_objective(margins, weights, 0.3, 20.0, 2.0, mask=mask)

    value, gradient = jax.value_and_grad(objective)(WEIGHTS)
    exact, margins = ab.exact_averaging_bound, ab.margins(outputs, labels, WEIGHTS)
    return papers_bounds(outputs, labels, mask) | {
        "exact_averaging_bound": exact(margins, 0.1, 0.3, 20, mask=mask),
        "best_bound": ab.best_bound(exact, margins, 0.1, THETAS, N_DRAWS).bound,
        "objective": value,
        "objective_gradient": gradient,
        "gibbs": ab.gibbs(outputs, labels, 0.1, mask=mask).weights,
        "adaboost": ab.adaboost(outputs, labels, 5).weights,
    }


def trial(key, margin):
    return ab.adaboost(*ab.toy_problem(key, 30, 8, margin=margin), 3).weights


def certified_trial(key):
    """Three classes, with a split and a pool for each seed."""
    features = ROWS[0][:60, :2] + np.linspace(0, 1, 60, dtype=np.float32)[:, None]
    (aside, _), (rest, labels) = ab.split_rows(key, (features, (features > 0.4).sum(1)), 0.2)
    outputs = ab.stump_outputs(rest, ab.quantile_cuts(aside, 1), 3)
    weights = ab.adaboost(outputs, labels, 3, n_classes=3).weights
    margins, error = (f(outputs, labels, weights, 3) for f in (ab.margins, ab.vote_error))
    return jax.numpy.stack(
        [
            ab.certified_bound(outputs, labels, weights, 3).bound,
            ab.clopper_pearson_bound((48 * error).round(), 48),
            ab.urn_bound_grid(margins, weights, THETAS, N_DRAWS).min(),
        ]
    )


def learned_trial(key):
    return ab.learn_vote(key, *ab.toy_problem(key, 48, 8)).bound


def posterior_trial(key):
    inputs, labels = ab.toy_problem(key, 48, 3)
    prior, rows = posteriors.Normal(np.zeros((3, 2), "f"), 1.0), (inputs * 1.0, labels > 0)
    posterior = posteriors.fit(key, linear, prior, *rows, n_steps=1)  # Axes hang on rounding.
    problem = key, linear, prior, prior, *rows  # A fit's rounding would change the draws.
    return [
        posteriors.objective(key, linear, posterior, prior, *rows),
        posteriors.drawn_bound(*problem, n_draws=2).bound,
    ]


def other_trials(key):
    """These are only traced, which is where a sharded seed could be refused."""
    inputs, labels = ab.toy_problem(key, 48, 3)
    prior, rows = posteriors.Normal(np.zeros((3, 2), "f"), 1.0), (inputs * 1.0, labels > 0)
    return [
        posteriors.gibbs_bound(key, linear, prior, prior, *rows).bound,
        posteriors.vote_bound(key, linear, prior, prior, *rows).bound,
        posteriors.anneal(key, linear, prior, *rows).bound,
        posteriors.vote_predict(key, linear, prior, rows[0]).sum(),
        ab.running_bound(labels > 0)[-1],
        ab.betting_bound(labels > 0),
        ab.compare_bounds(inputs, labels, None)["tandem"],
    ]


def linear(weights, inputs):
    return inputs @ weights


def seeds(n_seeds):
    return jax.random.split(jax.random.key(0), 8)[:n_seeds]


def shard(mesh, arrays):
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))


def eagerly(mesh):
    """Without `jit` or a mesh context, where the arguments are checked."""
    outputs, labels, mask = shard(mesh, ROWS)
    loss = ab.margin_loss(ab.margins(outputs, labels, WEIGHTS), 0.5, mask=mask)
    try:
        ab.margins(2 * outputs, labels, WEIGHTS)
    except ValueError as error:
        return {"eager_loss": loss, "eager_error": str(error)}
    return {"eager_loss": loss, "eager_error": ""}


def one_process():
    explicit = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)
    auto = jax.make_mesh((4,), ("rows",), (AxisType.Auto,))
    results = {f"auto {name}": x for name, x in jax.jit(over_rows)(*shard(auto, ROWS)).items()}
    results["draws"], results["devices"] = ab.sweep(
        lambda key: (jax.random.uniform(key), jax.lax.axis_index("rows")),
        seeds(3),
        mesh=auto,
        chunk_size=3,
    )
    results |= eagerly(explicit)
    results["sharded seeds"] = jax.jit(jax.vmap(certified_trial))(shard(explicit, seeds(4)))
    results["sharded learner"] = jax.jit(jax.vmap(learned_trial))(shard(explicit, seeds(4)))
    results["sharded posterior"] = jax.jit(jax.vmap(posterior_trial))(shard(explicit, seeds(4)))
    traced = jax.eval_shape(jax.vmap(other_trials), shard(explicit, seeds(4)))
    results["traced shapes"] = [each.shape for each in traced]
    with jax.set_mesh(explicit):
        rows = jax.jit(over_rows)(*shard(explicit, ROWS))
        results |= {f"explicit {name}": x for name, x in rows.items()}
        results["explicit sweep"] = ab.sweep(trial, seeds(7), args=(0.5,), mesh=explicit)
        pools = shard(explicit, ROWS[0].reshape(4, 100, 8))
        learn = jax.vmap(lambda outputs: ab.adaboost(outputs, np.ones(100), 3).weights)
        results["sharded batch"] = jax.jit(learn)(pools)
    return results


def one_of_two(folder):
    """Each process has a checkpoint folder of its own, and the second loses a chunk."""
    mesh, folder = jax.make_mesh((4,), ("rows",)), folder / f"checkpoint-{jax.process_index()}"

    run = functools.partial(
        ab.sweep, jax.random.uniform, seeds(7), mesh=mesh, chunk_size=4, checkpoint=folder
    )
    results = {"draws": run()}
    if jax.process_index() == 1:
        (folder / "chunk-000001.npz").unlink()
    results["resumed"] = run()
    return results | jax.jit(papers_bounds)(*shard(mesh, ROWS)) | eagerly(mesh)


def join(port, rank):
    from jaxlib import _jax

    # JAX has no option for where collectives listen, and the host's name may not be loopback.
    collectives = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(collectives, hostname="127.0.0.1")
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"127.0.0.1:{port}",
    )


if __name__ == "__main__":
    folder, *cluster = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
    jax.config.update("jax_disable_most_optimizations", True)
    if cluster:
        join(*map(int, cluster))
    found = one_of_two(Path(folder)) if cluster else one_process()
    np.savez(Path(folder) / f"results-{jax.process_index()}.npz", **found)
