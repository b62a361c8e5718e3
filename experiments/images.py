"""Certificates for one classifier of images, from a prior that saw no row, beside published ones.

DATA is an npz with `x_train`, `y_train`, `x_test` and `y_test`, or a folder of MNIST's four IDX
files, which may be gzipped. Every training row is counted, and the test rows only measure. Writes
images_NAME_MODEL.md.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from xopen import xopen

import avgbound_jax as ab
import image_models as models
from avgbound_jax import posteriors
from avgbound_jax.posteriors import Normal
from image_models import N_CLASSES
from reports import numbered_keys, report

DELTA = 0.05
# The models were designed with the training rows in view. Their two dozen settings are each one of
# a few round values, so this many bits name any design that might have been reached.
DESIGN_BITS = 64
STEPS = {"linear": 20_000, "convolutions": 8000, "dense": 3000}
PUBLISHED = {
    "mnist": {
        "Lotfi et al. (2022), deterministic": 0.116,
        "Pérez-Ortiz et al. (2021), convolutions, randomised": 0.2165,
        "Pérez-Ortiz et al. (2021), dense, randomised": 0.3155,
    },
    "fashion-mnist": {"Lotfi et al. (2022), deterministic": 0.328},
}

Rows = tuple[Any, np.ndarray]
Features = Callable[[Any, Array], Array]


def read_rows(path: Path) -> tuple[Rows, Rows]:
    """The training rows and the test rows, each as images and labels."""
    if path.is_dir():
        names = "train-images", "train-labels", "t10k-images", "t10k-labels"
        arrays = [read_idx(path, name) for name in names]
    else:
        with np.load(path) as file:
            arrays = [file[name] for name in ("x_train", "y_train", "x_test", "y_test")]
    pairs = [(arrays[i], arrays[i + 1].ravel().astype(np.int32)) for i in (0, 2)]
    for images, labels in pairs:
        if images.dtype != np.uint8 or images.size != len(labels) * models.SIDE**2:
            raise ValueError("it must hold an image of 28 × 28 bytes for each label")
    train, test = ((x.reshape(-1, models.SIDE, models.SIDE), y) for x, y in pairs)
    return train, test


def read_idx(folder: Path, name: str) -> np.ndarray:
    files = [path for path in sorted(folder.glob(f"{name}*")) if path.is_file()]
    if not files:
        raise ValueError(f"it has no file named {name}-idx…")
    with xopen(files[0], "rb") as file:
        data = file.read()
    return np.frombuffer(data, np.uint8, offset=4 + 4 * data[3])


class Axes(NamedTuple):
    """Orthogonal axes for the last layer's features and classes.

    That layer's prior is isotropic, and so is the same on any axes. Choosing them from the rows
    only chooses the posterior, whose covariance is diagonal along them.
    """

    features: Array
    classes: Array

    def scores(self, features: Features, params: Any, inputs: Array) -> Array:
        weights = self.features @ (params["last"] @ self.classes.T)
        return features(params["first"], inputs) @ weights

    def on_turned_rows(self, params: Any, turned: Array) -> Array:
        return turned @ (params["last"] @ self.classes.T)

    def turned(self, features: Features, posterior: Normal, inputs: Array) -> tuple["Axes", Normal]:
        """The axes along which the loss bends most and least, and the posterior moved onto them."""
        (mean, std), sample = posterior, inputs[:30_000]
        values = jax.lax.map(
            lambda row: features(mean["first"], row[None])[0], sample, batch_size=500
        )
        values = values @ self.features
        noise = jnp.sqrt((values**2 @ std["last"] ** 2).mean())
        chances = jax.nn.softmax(values @ mean["last"] @ self.classes.T / noise)
        values *= jnp.sqrt(jax.nn.relu(1 - (chances**2).sum(1, keepdims=True)))
        confusions = jnp.diag(chances.sum(0)) - chances.T @ chances
        left, classes = (np.linalg.eigh(np.float64(x))[1] for x in (values.T @ values, confusions))
        right = self.classes.T @ classes
        moved = left.T @ mean["last"] @ right, jnp.sqrt(left.T**2 @ std["last"] ** 2 @ right**2)
        parts = (old | {"last": new} for old, new in zip(posterior, moved, strict=True))
        return Axes(self.features @ left, jnp.asarray(classes)), Normal(*parts)


def fitted(
    key: Array, features: Features, first: Normal, rows: Rows, steps: list[int]
) -> tuple[Any, Normal, Normal]:
    """An `apply`, its posterior and its prior, from fits with the axes turned between them."""
    width = jax.eval_shape(features, first.mean, rows[0][:1]).shape[1]
    last = jnp.zeros((width, N_CLASSES))
    prior = Normal({"first": first.mean, "last": last}, {"first": first.std, "last": 1.0})
    axes, posterior = Axes(jnp.eye(width), jnp.eye(N_CLASSES)), None
    for n_steps, each in zip(steps, jax.random.split(key, len(steps)), strict=True):
        if posterior is not None:
            axes, posterior = axes.turned(features, posterior, rows[0])
        apply = functools.partial(axes.scores, features)
        problem: tuple[Any, ...] = apply, prior, *rows
        if features is identity:  # Turning the rows once is quicker than the weights at each step.
            problem = axes.on_turned_rows, prior, rows[0] @ axes.features, rows[1]
        posterior = posteriors.fit(each, *problem, n_steps=n_steps, start=posterior)
    assert posterior is not None
    return apply, posterior, prior


def holdout(key: Array, features: Features, prior: Normal, rows: Rows, n_steps: int) -> Array:
    """Clopper-Pearson on a sixth of the rows, for the model trained as usual on the others.

    It pays nothing for the design, which favours it.
    """

    def apply(params: Any, inputs: Array) -> Array:
        return features(params["first"], inputs) @ params["last"]

    split_key, start_key, key = jax.random.split(key, 3)
    (held, held_labels), rest = ab.split_rows(split_key, rows, 1 / 6)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, n_steps))

    @jax.jit
    def train(params: Any, inputs: Array, labels: Array) -> Any:
        def loss(params: Any, batch: Array) -> Array:
            scores = apply(params, inputs[batch])
            return optax.softmax_cross_entropy_with_integer_labels(scores, labels[batch]).mean()

        def step(state: Any, batch: Array) -> tuple[Any, None]:
            updates, moments = optimizer.update(jax.grad(loss)(state[0], batch), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        batches = jax.random.randint(key, (n_steps, 256), 0, len(labels))
        return jax.lax.scan(step, (params, optimizer.init(params)), batches)[0][0]

    params = train(posteriors.sample(start_key, prior), *rest)
    wrong = posteriors.predict(apply, params, held) != held_labels
    return ab.clopper_pearson_bound(wrong.sum(), len(wrong), DELTA)


def identity(_: Any, features: Array) -> Array:
    return features


NOTHING = Normal((), ())


def with_features(rows: Rows, as_strokes: bool) -> Rows:
    blocks = np.split(rows[0], range(500, len(rows[0]), 500))
    return jnp.vstack([models.fixed_features(block, as_strokes) for block in blocks]), rows[1]


def strokes_do_better(key: Array, train: Rows) -> bool:
    """By short fits on some training rows. This choice is one of the design's bits."""

    def objective(as_strokes: bool) -> Array:
        rows = with_features((train[0][:10_000], train[1][:10_000]), as_strokes)
        prior = Normal(jnp.zeros((rows[0].shape[1], N_CLASSES)), 1.0)
        posterior = posteriors.fit(key, linear, prior, *rows, n_steps=400)
        return posteriors.objective(key, linear, posterior, prior, *rows)

    return bool(objective(True) < objective(False))


def linear(weights: Array, features: Array) -> Array:
    return features @ weights


def drawn_trial(key: Array, train: Rows, test: Rows, model: str, n_steps: int) -> dict[str, Any]:
    """One deterministic classifier. Its time is that of all but the hold-out."""
    start, (design_key, fit_key, holdout_key) = time.perf_counter(), jax.random.split(key, 3)
    features: Features = models.convolved
    first = models.filter_prior()
    if model == "linear":
        as_strokes = strokes_do_better(design_key, train)
        train, test = (with_features(rows, as_strokes) for rows in (train, test))
        features, first = identity, NOTHING
    steps = [min(n_steps, 1000), min(n_steps, 1000), n_steps]
    apply, posterior, prior = fitted(fit_key, features, first, train, steps)
    delta = DELTA / 2**DESIGN_BITS
    found = posteriors.drawn_bound(key, apply, posterior, prior, *train, delta, n_draws=10)
    return {
        "bound": found.bound,
        "sample error": found.error,
        "divergence": found.divergence,
        "test error": np.mean(posteriors.predict(apply, found.params, test[0]) != test[1]),
        "seconds": time.perf_counter() - start,
        "hold-out": holdout(holdout_key, features, prior, train, n_steps // 3 + 1),
    }


def dense_trial(key: Array, train: Rows, test: Rows, _: str, n_steps: int) -> dict[str, Any]:
    """The Gibbs classifier under the published protocol, at δ = 0.025 + 0.01."""
    start, (prior_key, fit_key, test_key) = time.perf_counter(), jax.random.split(key, 3)
    prior = models.dense_prior(prior_key)
    posterior = posteriors.fit(fit_key, models.dense, prior, *train, n_steps=n_steps)
    problem, n_draws = (models.dense, posterior, prior), min(5000, 2 * n_steps)
    found = posteriors.gibbs_bound(
        key, *problem, *train, 0.035, n_draws=n_draws, sampling_delta=0.01
    )
    return {
        "bound": found.bound,
        "sample error": found.error,
        "added for Monte Carlo": found.error_limit - found.error,
        "divergence": found.kl,
        "test error": posteriors.gibbs_bound(
            test_key, *problem, *test, n_draws=n_draws // 10 + 1
        ).error,
        "seconds": time.perf_counter() - start,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--model", choices=STEPS, default="linear")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="of the last fit; the default suits the model")
    parser.add_argument("--name", help="labels the result, and finds the published figures")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    name, n_steps = options.name or options.data.stem, options.steps or STEPS[options.model]
    if min(options.seeds, n_steps) < 1:
        parser.error("--seeds and --steps must be 1 or more")
    try:
        train, test = read_rows(options.data)
    except (KeyError, OSError, ValueError) as error:
        parser.error(f"cannot read {options.data}: {error}")
    ab.use_compilation_cache()

    trial = dense_trial if options.model == "dense" else drawn_trial
    args = train, test, options.model, n_steps
    results = ab.sweep(trial, numbered_keys(options.seeds), args=args, host=True)
    order = ["bound", "hold-out", "sample error", "test error", "divergence", "seconds"]
    columns = [x for x in dict.fromkeys([*order, *results]) if x in results]
    by_seed = results | {"seed": np.arange(options.seeds)}
    sections = {"Ours": ab.results_table(by_seed, by="seed", columns=columns, digits=4)}
    if name in PUBLISHED:
        figures = {work: {"bound": bound} for work, bound in PUBLISHED[name].items()}
        sections["Published"] = ab.results_table(figures, levels="work", digits=4)
    path = options.out / f"images_{name}_{options.model}.md"
    report(path, f"{name}: {options.model}", __file__, sections)


if __name__ == "__main__":
    main()
