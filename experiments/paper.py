"""The experiment of Langford, Seeger and Megiddo (2001), section 4.1, and the bounds it leads to.

Writes paper.md, paper_kl.csv, paper_bounds.csv and four figures.
"""

import argparse
import csv
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax import Array
from matplotlib.figure import Figure

import avgbound_jax as ab
from avgbound_jax import plots
from reports import report

Curves = dict[str, Array]
"""From a quantity's name to its values, (seeds, sizes)."""

LEARNERS = ("AdaBoost", "Gibbs")
PAPER_SIZES = range(10, 151, 10)
GROWING_SIZES = (10, 20, 30, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)
EXAMPLE_ROWS = 1000
TEST_ROWS = 2000
# Each θ is just short of a round number, because L(θ) counts a margin equal to θ.
THETAS = np.arange(1, 51) / 50 - 1e-5
N_DRAWS = np.unique(np.rint(2 ** np.arange(0, 12.1, 1 / 3)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder to write to")
    parser.add_argument("--seeds", type=int, default=100, help="for the paper's figure")
    parser.add_argument("--bound-seeds", type=int, default=10, help="for the bounds as m grows")
    parser.add_argument("--voters", type=int, default=10_000)
    parser.add_argument("--max-rows", type=int, default=10_000, help="where the bounds stop")
    options = parser.parse_args(arguments)
    ab.use_compilation_cache()
    if min(options.seeds, options.bound_seeds, options.voters) < 1 or options.max_rows < 10:
        parser.error("seeds and voters must be 1 or more, and --max-rows 10 or more")
    options.out.mkdir(parents=True, exist_ok=True)
    kl_key, bounds_key, example_key = jax.random.split(jax.random.key(0), 3)

    curves = complexities(kl_key, options.seeds, options.voters)
    kl_table = tabulate(options.out / "paper_kl.csv", PAPER_SIZES, curves)
    save(options.out / "paper_kl.png", draw_complexities(curves))

    sizes = [m for m in GROWING_SIZES if m <= options.max_rows]
    curves = bounds(bounds_key, options.bound_seeds, options.voters, sizes)
    bounds_table = tabulate(options.out / "paper_bounds.csv", sizes, curves)
    sections = {
        f"KL from the uniform prior, over {options.seeds} seeds": kl_table,
        f"The bounds as m grows, over {options.bound_seeds} seeds": bounds_table,
    }
    report(options.out / "paper.md", "The paper's experiment", __file__, sections)
    save(options.out / "paper_bounds.png", draw_bounds(sizes, curves))

    sample = ab.toy_problem(example_key, EXAMPLE_ROWS, options.voters)
    weights = learn(sample, EXAMPLE_ROWS)
    save(options.out / "paper_grid.png", draw_grids(sample, weights["Gibbs"]))
    save(options.out / "paper_votes.png", draw_votes(sample, weights))


def learn(sample: ab.ToyProblem, n_rows: Array | int) -> dict[str, Array]:
    """Each learner's weights from the first `n_rows` rows."""
    mask = jnp.arange(len(sample.labels)) < n_rows
    return {
        "AdaBoost": ab.adaboost(*sample, mask=mask).weights,
        "Gibbs": ab.gibbs(*sample, n_rows**-0.5, mask=mask).weights,
    }


def complexities(key: Array, n_seeds: int, n_voters: int) -> Curves:
    """KL from the uniform prior at the paper's sample sizes, each on fresh samples."""

    def trial(key: Array, n_rows: Array) -> dict[str, Array]:
        sample = ab.toy_problem(jax.random.fold_in(key, n_rows), max(PAPER_SIZES), n_voters)
        weights, mask = learn(sample, n_rows), jnp.arange(max(PAPER_SIZES)) < n_rows
        return {
            "AdaBoost": ab.kl_divergence(weights["AdaBoost"]),
            "Gibbs at T = 1/√m": ab.kl_divergence(weights["Gibbs"]),
            "Gibbs at T = 1/√M": ab.kl_divergence(
                ab.gibbs(*sample, n_voters**-0.5, mask=mask).weights
            ),
        }

    keys = jax.random.split(key, n_seeds)
    return side_by_side([ab.sweep(trial, keys, args=(m,)) for m in PAPER_SIZES])


def bounds(key: Array, n_seeds: int, n_voters: int, sizes: Sequence[int]) -> Curves:
    """Each learner's error on fresh rows and its three bounds, each at its best (θ, N)."""

    def trial(key: Array, n_rows: Array) -> dict[str, tuple[Array, Array, Array]]:
        train_key, test_key = jax.random.split(jax.random.fold_in(key, n_rows))
        sample = ab.toy_problem(train_key, max(sizes), n_voters)
        test = ab.toy_problem(test_key, TEST_ROWS, n_voters)
        return {
            name: (
                ab.margins(*sample, q),
                ab.kl_divergence(q),
                ab.margin_loss(ab.margins(*test, q), 0),
            )
            for name, q in learn(sample, n_rows).items()
        }

    # Seeds and sizes are mapped together, so that they share one table of binomial tails.
    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, 0, None))
    @jax.vmap
    def best(margins: Array, kl: Array, mask: Array) -> dict[str, Array]:
        def lowest(bound: Callable[..., Array], complexity: Array | int) -> Array:
            return ab.best_bound(bound, margins, complexity, THETAS, N_DRAWS, mask=mask).bound

        return {
            "Theorem 1": lowest(ab.margin_bound, n_voters),
            "equation (23)": lowest(ab.averaging_bound, kl),
            "exact bound": lowest(ab.exact_averaging_bound, kl),
        }

    keys, masks = jax.random.split(key, n_seeds), np.arange(max(sizes)) < np.c_[sizes]
    votes = side_by_side([ab.sweep(trial, keys, args=(m,)) for m in sizes])
    curves: Curves = {}
    for learner, (margins, kl, error) in votes.items():
        found = {**best(margins, kl, masks), "true error": error}
        curves |= {f"{learner}: {name}": values for name, values in found.items()}
    return curves


def side_by_side(sweeps: list[dict]) -> dict:
    """Sweeps at several sizes as one, with the sizes on the second axis."""
    return jax.tree.map(lambda *values: jnp.stack(values, axis=1), *sweeps)


def draw_complexities(curves: Curves) -> Figure:
    figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    plots.sweep(PAPER_SIZES, curves, ax=ax).set(xlabel="rows m", ylabel="KL(q‖p) in nats")
    return figure


def draw_bounds(sizes: Sequence[int], curves: Curves) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for learner, ax in zip(LEARNERS, axes, strict=True):
        prefix = f"{learner}: "
        own = {name.removeprefix(prefix): v for name, v in curves.items() if prefix in name}
        plots.sweep(sizes, own, ax=ax).set(title=learner, xlabel="rows m", xscale="log")
        ax.axhline(1, color="0.7", linewidth=0.8, zorder=0)
    axes[0].set(ylabel="error rate")
    return figure


def draw_grids(sample: ab.ToyProblem, weights: Array) -> Figure:
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    margins, kl = ab.margins(*sample, weights), ab.kl_divergence(weights)
    paper_n_draws = ab.paper_n_draws(kl, THETAS, len(margins))
    forms = {"equation (23)": ab.averaging_bound, "exact bound": ab.exact_averaging_bound}
    for (title, bound), ax in zip(forms.items(), axes, strict=True):
        grid = ab.bound_grid(bound, margins, kl, THETAS, N_DRAWS)
        plots.bound_grid(grid, THETAS, N_DRAWS, paper_n_draws=paper_n_draws, ax=ax).set(title=title)
    return figure


def draw_votes(sample: ab.ToyProblem, weights: dict[str, Array]) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    votes = ab.real_votes(*map(np.asarray, sample), positive=1)
    for name in LEARNERS:
        plots.margins(ab.margins(*sample, weights[name]), label=name, ax=left)
    plots.certificate({name: ab.certify(votes, weights[name]) for name in LEARNERS}, ax=right)
    return figure


def tabulate(path: Path, sizes: Sequence[int], curves: Curves) -> Any:
    """Writes each quantity's statistics at each size, and returns their `results_table`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["quantity", "n_rows", "mean", "std", "sem"])
        for name, values in curves.items():
            rows = list(zip(sizes, *map(np.asarray, ab.summarize(values)), strict=True))
            writer.writerows([name, m, *(f"{x:.6g}" for x in stats)] for m, *stats in rows)
    by_size = {m: {name: x[:, i] for name, x in curves.items()} for i, m in enumerate(sizes)}
    return ab.results_table(by_size, levels="m")


def save(path: Path, figure: Figure) -> None:
    figure.savefig(path, dpi=90)
    plt.close(figure)
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
