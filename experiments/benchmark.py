"""Speed beside baselines, in one run on the same cores. Each row checks that the answers agree.

It prints the table row by row, and writes it as speed.md.
"""

import argparse
import functools
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier

import avgbound_jax as ab
import baselines
import digits
import image_models
from avgbound_jax import compression, posteriors
from cases import read_cases
from reports import write_page
from timing import Timing, compiled, hosted, swept, timed

KEY = jax.random.key(0)
ASIDE = 0.1  # The fraction of the rows that places the cuts.
N_CUTS = 10
HEADER = "| work | time | compiling | memory | baseline | speed-up | check |\n" + "|---" * 7 + "|"
SCALED = "¹ A part was timed and scaled: one seed, 2% of the pairs, or three passes."


def row(work: str, ours: Timing, baseline: str = "", seconds: float = 0, check: str = "") -> str:
    memory = "" if ours.megabytes is None else f"{ours.megabytes:.0f} MB"
    cells = [work, f"{figure(ours.seconds)} s", f"{ours.compile_seconds:.1f} s", memory, "", ""]
    if baseline:
        cells[4:] = f"{baseline}, {figure(seconds)} s", f"{figure(seconds / ours.seconds)}×"
    return f"| {' | '.join(cells)} | {check} |"


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def agreed(name: str, gap: float, most: float) -> str:
    if not gap <= most:
        raise SystemExit(f"the answers differ: {name} is {gap:.3g}, above {most:g}")
    return f"{name} {gap:.3g}"


def table() -> tuple[np.ndarray, np.ndarray]:
    """2,000 rows of 20 features, and labels of ±1."""
    features, labels = make_classification(2000, 20, n_informative=10, random_state=0)
    return features, 2 * labels - 1


def own_stumps(key: jax.Array, features: jax.Array, labels: jax.Array) -> tuple[Any, Any]:
    (aside, _), (features, labels) = ab.split_rows(key, (features, labels), ASIDE)
    return ab.stump_outputs(features, ab.quantile_cuts(aside, N_CUTS)), labels


def host_stumps(key: jax.Array, features: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
    rows = np.asarray(jax.random.permutation(key, len(labels)))
    aside, rest = np.split(rows, [round(ASIDE * len(rows))])
    return ab.stump_pool(features[aside], n_cuts=N_CUTS).outputs(features[rest]), labels[rest]


def beside_loop(work: str, pure: Callable, checked: Callable, n_seeds: int, repeats: int) -> str:
    """A sweep of a pure trial, beside a Python loop that does the same with the checked layer."""
    keys, data = jax.random.split(KEY, n_seeds), table()
    ours = swept(lambda: ab.sweep(pure, keys, args=data), repeats)
    loop = timed(lambda: [checked(key, *host_stumps(key, *data)) for key in keys], repeats)
    ratio = stats.gmean(np.asarray(ours.result) / loop.result)
    check = agreed("bound ratio", ratio, 1.05)
    agreed("inverse bound ratio", 1 / ratio, 1.25)
    work += f": {n_seeds} seeds, 2,000 × 400"
    return row(work, ours, "a loop on the host", loop.seconds, check)


def stumps() -> Iterator[str]:
    def pure(key: jax.Array, *table: jax.Array) -> jax.Array:
        sample = own_stumps(key, *table)
        return ab.certified_bound(*sample, ab.adaboost(*sample).weights).bound

    def checked(key: jax.Array, outputs: np.ndarray, labels: np.ndarray) -> float:
        weights = ab.adaboost(outputs, labels).weights
        return ab.certify(ab.hard_votes(outputs, labels), weights).bound

    yield beside_loop("split, stumps, AdaBoost and `certified_bound`", pure, checked, 32, 5)


def learning() -> Iterator[str]:
    def pure(key: jax.Array, *table: jax.Array) -> jax.Array:
        return ab.learn_vote(jax.random.fold_in(key, 1), *own_stumps(key, *table)).bound

    def checked(key: jax.Array, *sample: np.ndarray) -> float:
        return ab.learn(key, ab.hard_votes(*sample)).bound

    yield beside_loop("split, stumps and `learn_vote`", pure, checked, 16, 2)


def tandem(folder: Path | None) -> Iterator[str]:
    if folder is None:
        print("Left out tandem, which needs --cases.", file=sys.stderr)
        return
    bagged = [case.votes for case in read_cases(folder) if case.pool == "bagged"]
    ours = swept(lambda: [ab.learn(KEY, votes, method="tandem").bound for votes in bagged], 3)
    yield row(f'`learn(method="tandem")`: the {len(bagged)} bagged cases', ours)


def boosting() -> Iterator[str]:
    """The baselines are given their samples. So is our first sweep, and the second draws them."""

    def draw(key: jax.Array) -> ab.ToyProblem:
        return ab.toy_problem(key, 150)

    def given(key: jax.Array, samples: ab.ToyProblem) -> Any:
        seed = (keys == key).argmax()
        return ab.adaboost(samples.outputs[seed], samples.labels[seed])

    def drawn(key: jax.Array) -> Any:
        return ab.adaboost(*draw(key))

    keys, work = jax.random.split(KEY, 100), "the paper's AdaBoost sweep: 100 seeds, 150 × 10,000"
    samples = ab.sweep(draw, keys)
    outputs, labels = map(np.array, samples)
    ours = swept(lambda: ab.sweep(given, keys, args=(samples,)))
    loop = timed(lambda: np.array(list(map(baselines.adaboost, outputs, labels))))

    def beside_numpy(work: str, timing: Timing) -> str:
        # A near tie, broken the other way by rounding, sends a whole seed down another path.
        check = agreed("seeds apart", (timing.result.voters != loop.result).any(1).sum(), 10)
        return row(work, timing, "NumPy float32 over BLAS", loop.seconds, check)

    yield beside_numpy(work, ours)
    model = timed(lambda: AdaBoostClassifier(n_estimators=100).fit(outputs[0], labels[0]), 1)
    apart = model.result.predict(outputs[0]) != ab.predict(outputs[0], ours.result.weights[0])
    yield row("", ours, "scikit-learn¹", 100 * model.seconds, agreed("rows apart", apart.sum(), 0))
    yield beside_numpy(
        "the same, with the samples drawn inside it", swept(lambda: ab.sweep(drawn, keys))
    )


def inverse() -> Iterator[str]:
    rng = np.random.default_rng(0)
    rates, budgets = rng.uniform(1e-4, 0.6, 10**6), 10 ** rng.uniform(-5, 0, 10**6)
    with jax.enable_x64(True):
        ours = compiled(ab.kl_inverse, rates, budgets)
    part = rates[:20_000].tolist(), budgets[:20_000].tolist()
    for name, scale, other in (
        ("NumPy bisection", 1, timed(lambda: baselines.bisect_kl(rates, budgets))),
        ("`brentq` in a loop¹", 50, timed(lambda: list(map(baselines.brent_kl, *part)))),
    ):
        gap = abs(np.asarray(ours.result)[: len(other.result)] - other.result).max()
        yield row(
            "kl⁻¹: 10⁶ pairs, float64", ours, name, scale * other.seconds, agreed("gap", gap, 1e-12)
        )


def grid() -> Iterator[str]:
    rng, m, kl = np.random.default_rng(0), 10_000, 0.5
    margins = rng.normal(0.35, 0.2, (256, m)).clip(-1, 1).astype(np.float32)
    thetas, sizes = np.arange(1, 65) / 64, np.geomspace(8, 4096, 32).round().astype(int)
    ours = compiled(
        jax.vmap(lambda t: ab.bound_grid(ab.exact_averaging_bound, t, kl, thetas, sizes)), margins
    )
    log_xi = np.log(stats.binom.pmf(np.arange(m + 1), m, np.arange(m + 1) / m).sum())
    cells, first = list(itertools.product(thetas, sizes)), margins[0].astype(float)
    slow = timed(lambda: [baselines.exact_bound(first, kl, *cell, log_xi) for cell in cells], 1)
    excess = np.ravel(ours.result[0]) - slow.result
    agreed("shortfall", -excess.min(), 1e-5)
    work, check = (
        "the exact grid: 64 θ × 32 N, 256 seeds, m = 10⁴",
        agreed("looser by", excess.max(), 1e-3),
    )
    yield row(work, ours, "`betainc` cell by cell¹", 256 * slow.seconds, check)
    table = rng.random((m, len(cells)), np.float32)
    yield row("", ours, "a matrix product of that size", timed(lambda: margins @ table).seconds)


def sampling() -> Iterator[str]:
    """Pérez-Ortiz et al. (2021) score 150,000 draws on every row, and take their kl bound.

    The rows are noise, labelled by the posterior's mean. Its width gives a Gibbs risk like theirs.
    """
    prior, n_passes = image_models.dense_prior(KEY), 150_000
    pixels = jax.random.bits(KEY, (60_000, 28, 28), np.uint8)
    labels = posteriors.predict(image_models.dense, prior.mean, pixels)
    problem = image_models.dense, prior._replace(std=0.003), prior, pixels, labels
    posteriors.gibbs_bound(KEY, *problem, n_draws=1)  # This compiles it.
    ours = timed(lambda: posteriors.gibbs_bound(KEY, *problem, 0.035, sampling_delta=0.01), 1)
    one_pass = compiled(
        lambda w, x: image_models.dense(w, x).argmax(1), prior.mean, pixels, repeats=3
    )
    risk, added = ours.result.error, ours.result.error_limit - ours.result.error
    theirs = ab.kl_inverse(risk, np.log(2 / 0.01) / n_passes) - risk
    check = agreed(f"at a risk of {risk:.2f}, added over theirs", added / theirs, 1)
    work = "`gibbs_bound`: a dense network of 1.2 million parameters, 60,000 rows"
    yield row(work, ours, "150,000 passes¹", n_passes * one_pass.seconds, check)


def picking() -> Iterator[str]:
    """The kernel learner at one setting, on noisy clusters. The last rows are memory-mapped."""
    learner = compression.kernel_learner(10, ridge=0.2, standardise=False)
    for m, width, noise in ((50_000, 500, 7.5), (50_000, 500, 5.0), (10**6, 64, 1.4)):
        rng = np.random.default_rng(0)
        labels, centres = rng.integers(10, size=m), rng.standard_normal((10, width), np.float32)
        with tempfile.TemporaryFile() as file:
            inputs = np.memmap(file, np.float32, "w+", shape=(m, width))
            inputs[:] = centres[labels] + noise * rng.standard_normal((m, width), np.float32)
            ours = hosted(functools.partial(compression.pick, KEY, learner, inputs, labels))
            found = ours.result
            once = swept(functools.partial(compression.predict, learner, found.params, inputs), 3)
        gap = abs(((once.result != labels) & ~found.picked).sum() - found.n_wrong)
        work = f"`pick`, kernel: {found.picked.sum():,} of {m:,} × {width}"
        yield row(work, ours, "one prediction", once.seconds, agreed("errors apart", gap, 2))


def picking_network() -> Iterator[str]:
    """Two runs that differ only in their number of steps show what those steps cost."""
    pixels = np.asarray(jax.random.bits(KEY, (64, 28, 28), np.uint8))
    labels, optimizer, params = np.arange(64) % 10, optax.adamw(1e-3), digits.start(KEY)

    def run(n_steps: int) -> Timing:
        options: dict[str, Any] = {"optimizer": optimizer, "n_steps": n_steps}
        learner = compression.network_learner(digits.network, params, **options)
        return swept(lambda: compression.pick(KEY, learner, pixels, labels, max_picks=4), 3)

    @jax.jit
    def step(params: Any, state: Any, x: jax.Array, y: jax.Array) -> Any:
        def loss(params: Any) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(
                digits.network(params, x), y
            ).sum()

        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    def loop() -> Any:
        start = params, optimizer.init(params)
        return functools.reduce(lambda now, _: step(*now, pixels, labels), range(200), start)

    few, many = run(1), run(51)
    ours = Timing(None, many.seconds - few.seconds, few.compile_seconds)
    yield row(
        "`pick`: 200 steps of a convolutional network", ours, "a plain loop", swept(loop, 3).seconds
    )


def convolving(width: int) -> str:
    """A step of `fit` takes two gradients, on 256 rows."""
    from flax import nnx

    def pooled(maps: jax.Array) -> jax.Array:
        return nnx.avg_pool(nnx.relu(maps), (2, 2), (2, 2))

    def flat(maps: jax.Array) -> jax.Array:
        return maps.reshape(len(maps), -1)

    rngs = nnx.Rngs(0)
    layers: list[Any] = [nnx.Conv(1, width, (3, 3), rngs=rngs), pooled]
    layers += [nnx.Conv(width, 2 * width, (3, 3), rngs=rngs), pooled, flat]
    layers += [nnx.Linear(98 * width, 10, rngs=rngs)]
    graph, params = nnx.split(nnx.Sequential(*layers))
    pixels, labels = jax.random.uniform(KEY, (2048, 28, 28, 1)), np.arange(2048) % 10

    def apply(params: Any, pixels: jax.Array) -> jax.Array:
        return nnx.merge(graph, params)(pixels)

    def loss(params: Any, pixels: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(apply(params, pixels), labels).mean()

    state = posteriors.init(KEY, apply, posteriors.default_prior(params), pixels, labels)
    ours = swept(lambda: posteriors.step(state), 20)
    two = 2 * compiled(jax.grad(loss), params, pixels[:256], labels[:256], repeats=20).seconds
    check = f"{ours.seconds / two:.2f} times their time"
    work = f"a step of `fit`: `nnx.Conv` with {width} and {2 * width} filters"
    return row(work, ours, "two plain gradients", two, check)


def first_calls() -> Iterator[str]:
    """Eager calls on five shapes in turn. This part runs first, while nothing is compiled yet."""
    shapes = (500, 20), (600, 30), (1000, 50), (2000, 80), (3000, 100)
    samples = [(2 * h - 1, 2 * y - 1, q) for h, y, q in (made_up(*shape) for shape in shapes)]
    calls: dict[str, Callable[..., Any]] = {
        "certified_bound": ab.certified_bound,
        "learn_vote": lambda outputs, labels, _: ab.learn_vote(KEY, outputs, labels),
        "compare": lambda outputs, labels, q: ab.compare(ab.hard_votes(outputs, labels), q),
    }
    for name, call in calls.items():
        for work, some in (
            ("500 × 20", samples[:1]),
            ("four more shapes to 3,000 × 100", samples[1:]),
        ):
            run = functools.partial(lambda f, each: [f(*sample) for sample in each], call, some)
            yield row(f"eager `{name}`: {work}", swept(run, 2))


def made_up(n_rows: int, n_voters: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Int8 predictions that are each right 55% of the time, their labels, and weights."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=n_rows, dtype=np.int8)
    said = rng.integers(256, size=(n_rows, n_voters), dtype=np.uint8).view(np.int8)
    np.greater(said, 12, out=said.view(bool))
    said ^= labels[:, None]
    return said, labels, rng.dirichlet(np.ones(n_voters))


def certified(said: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> ab.Certificate:
    return ab.certify(ab.hard_votes(said, labels), weights)


def certifying() -> Iterator[str]:
    data = made_up(10**6, 1000)
    ours, other = hosted(lambda: certified(*data)), timed(lambda: baselines.margins(*data))
    check = agreed("error gap", abs(ours.result.sample_error - np.mean(other.result <= 0)), 0)
    yield row(
        "`hard_votes` and `certify`: 10⁶ × 1,000, int8",
        ours,
        "NumPy's margins alone",
        other.seconds,
        check,
    )


def scaling() -> Iterator[str]:
    for m, n in ((50_000, 300), (500_000, 300), (50_000, 3000)):
        yield row(f"`certify`: {m:,} × {n:,}", hosted(functools.partial(certified, *made_up(m, n))))
    for m, n in ((2000, 100), (1500, 90), (20_000, 100), (2000, 1000)):
        votes = ab.hard_votes(*made_up(m, n)[:2])
        yield row(f"`learn`: {m:,} × {n:,}", hosted(functools.partial(ab.learn, KEY, votes)))


def main() -> None:
    parts: dict[str, Callable[[], Iterator[str]]] = {
        "first": first_calls,
        "stumps": stumps,
        "learning": learning,
        "boosting": boosting,
        "grid": grid,
        "certifying": certifying,
        "tandem": lambda: tandem(options.cases),
        "inverse": inverse,
        "scaling": scaling,
        "sampling": sampling,
        "convolutions": lambda: map(convolving, (8, 32)),
        "picking": picking,
        "picking_network": picking_network,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, help="a benchmark folder, for the row on tandem")
    parser.add_argument("--only", nargs="+", choices=parts, help="the parts to run")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    software = f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, NumPy {np.__version__}"
    print(f"{software}\n\n{HEADER}")
    lines = [HEADER]
    for name in options.only or parts:
        for line in parts[name]():
            print(line, flush=True)
            lines.append(line)
    text = "\n".join([*lines, "", SCALED, ""])
    write_page(options.out / "speed.md", "Speed", __file__, {software: text})


if __name__ == "__main__":
    main()
