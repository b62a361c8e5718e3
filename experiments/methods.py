"""Every averaging method of Langford, Seeger and Megiddo (2001), on the toy problem and on tables.

A fifth of a table fixes the voters. Each seed splits the rest: 60% train and certify, 15% choose
the settings with which MREC meets MRED, and 25% only measure the test error.
Writes methods.md, methods.png, and methods.csv with a line for every setting tried. With
--families, the page is methods_FAMILY.md.
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import avgbound_jax as ab
from reports import as_frame, numbered_keys, report, seed_of
from tables import as_text, read_tables

LIMIT = 4.0
"""Discriminants are clipped at this many nats, and MRED's θ and C are scaled to match."""
SOFT = [(theta, price) for theta in (0.1, 0.3, 0.6) for price in (30, 300, 3000)]
"""Soft margins as (θ, C·m)."""
RIVALS = ["MREC on signs", "clipped MRED", "MRED"]
FAMILIES = ["stumps", "models", "linear"]


class Problem(NamedTuple):
    """What each family of voters sees of the rows that were not set aside."""

    labels: np.ndarray
    stumps: np.ndarray
    models: np.ndarray
    linear: np.ndarray


Fit = tuple[str, str, np.ndarray, Callable[[np.ndarray, np.ndarray], Any]]
"""A method, its setting, its inputs on all rows, and its learner."""


def prepare(table: pd.DataFrame, labels: np.ndarray, stumps: np.ndarray | None = None) -> Problem:
    """Class models are Gaussian if the table has measurements, and naive Bayes otherwise."""
    aside, rest = np.split(np.random.default_rng(0).permutation(len(table)), [len(table) // 5])
    pool = ab.stump_pool(table.iloc[aside], n_cuts=3)
    stumps = pool.outputs(table) if stumps is None else stumps
    seen = pd.get_dummies(table.iloc[aside]).astype(float)
    values = pd.get_dummies(table).reindex(columns=seen.columns, fill_value=0).astype(float)
    scaled = ((values - seen.mean()) / seen.std().replace(0, 1)).fillna(0).to_numpy()
    measured = seen.nunique().max() > 2
    inputs = scaled if measured else pool.answers(table)
    fit = ab.gaussian_models if measured else ab.naive_bayes_models
    models = fit(jax.random.key(0), inputs[aside], labels[aside], stumps.shape[1])
    parts = labels, stumps, models.discriminants(inputs), np.c_[scaled, np.ones(len(table))]
    return Problem(*(np.asarray(part, np.float32)[rest] for part in parts))


def toy() -> Problem:
    """Few enough voters for a covariance matrix, and weak enough that their vote errs."""
    outputs, labels = map(np.asarray, ab.toy_problem(jax.random.key(0), 2000, 100, margin=0.2))
    return prepare(pd.DataFrame(outputs), labels, outputs)


def from_table(table: pd.DataFrame) -> Problem:
    """Classes are taken in sorted order, and counted as -1 and 1 by turns."""
    labels = pd.factorize(table["label"], sort=True)[0] % 2 * 2 - 1
    return prepare(table.drop(columns="label"), labels)


def margin_fits(name: str, learner: Any, inputs: np.ndarray, m: int, unit: float) -> Iterator[Fit]:
    yield name, "hard θ=0.05", inputs, functools.partial(learner, theta=0.05 * unit)
    for theta, price in SOFT:
        solve = functools.partial(learner, theta=theta * unit, penalty=price / m / unit)
        yield name, f"θ={theta} C·m={price}", inputs, solve


def stump_fits(outputs: np.ndarray, m: int, key: jax.Array) -> Iterator[Fit]:
    yield "AdaBoost", "100 rounds", outputs, ab.adaboost
    yield "Gibbs", "T=1/√m", outputs, functools.partial(ab.gibbs, temperature=m**-0.5)
    yield "maximum margin", "", outputs, ab.max_margin
    yield "bagging", "100 rounds", outputs, functools.partial(ab.bagging, key)
    for theta in 0.0, 0.1, 0.3:
        yield "Winnow", f"θ={theta}", outputs, functools.partial(ab.winnow, theta=theta, epochs=10)
    for noise in 0.1, 0.3, 0.45:
        yield "Bayes", f"ρ={noise}", outputs, functools.partial(ab.bayes_posterior, noise=noise)
    yield from margin_fits("MREC", ab.mrec, outputs, m, 1)


def model_fits(ratios: np.ndarray, m: int, key: jax.Array) -> Iterator[Fit]:
    clipped = np.asarray(ab.bounded_outputs(ratios, LIMIT, clip=True))
    yield from margin_fits("MREC on signs", ab.mrec, np.sign(ratios), m, 1)
    yield from margin_fits("clipped MRED", ab.med, clipped, m, 1)
    yield from margin_fits("MRED", ab.med, ratios, m, LIMIT)


def linear_fits(features: np.ndarray, m: int, key: jax.Array) -> Iterator[Fit]:
    def stabilized(x: np.ndarray, y: np.ndarray) -> Any:
        return ab.stabilize(x, y, np.linalg.lstsq(x, y, rcond=1e-4)[0])

    yield "stabilized least squares", "", features, stabilized
    for slack in 0.1, 1.0:
        yield "Bayes point", f"σ={slack}", features, functools.partial(ab.bayes_point, slack=slack)
    for price in 0.01, 0.1:
        yield "linear MED", f"C={price}", features, functools.partial(ab.linear_med, penalty=price)
    yield (
        "learned Gaussian",
        "",
        features,
        functools.partial(ab.learn_gaussian, covariance="diagonal"),
    )


def judge(method: str, vote: Any, inputs: np.ndarray, labels: np.ndarray, rows: list) -> dict:
    """A vote's KL, margins and certificate on `rows[0]`, and its errors on the other two."""
    x, y = inputs[rows[0]], labels[rows[0]]
    if hasattr(vote, "posterior"):
        certificate = ab.certify(ab.linear_votes(x, y), vote.posterior)
        terms: Any = certificate.evidence
        posterior = ab.GaussianMixture(terms.means, terms.covariances, terms.mixture)
        margins, kl = ab.gaussian_margins(inputs, labels, posterior), ab.gaussian_kl(posterior)
        bound = certificate.bound
    elif method == "MRED":  # unbounded discriminants have no certificate
        margins, kl, bound = labels * (inputs @ vote.weights), vote.kl, np.nan
    else:
        margins, kl = ab.margins(inputs, labels, vote.weights), ab.kl_divergence(vote.weights)
        votes = ab.hard_votes(x, y) if (abs(x) == 1).all() else ab.real_votes(x, y)
        bound = ab.certify(votes, vote.weights).bound
    train, validation, test = (np.asarray(margins)[part] for part in rows)
    return {
        "kl": float(kl),
        "least margin": train.min(),
        "mean margin": train.mean(),
        "certificate": bound,
        "validation error": (validation <= 0).mean(),
        "test error": (test <= 0).mean(),
    }


def trial(key: jax.Array, problem: Problem, families: Sequence[str], max_rows: int) -> list[dict]:
    """A record for each method and setting. It runs on the host, to time and certify each solve."""
    order = np.random.default_rng(seed_of(key) + 1).permutation(len(problem.labels))
    m = min(len(order) * 60 // 100, max_rows)
    rows = np.split(order, [m, m + (len(order) - m) * 15 // 40])
    makers = {"stumps": stump_fits, "models": model_fits, "linear": linear_fits}
    records = []
    for family in families:
        for method, setting, inputs, learner in makers[family](getattr(problem, family), m, key):
            start = time.process_time()
            vote = jax.block_until_ready(learner(inputs[rows[0]], problem.labels[rows[0]]))
            solve = {
                "rows": m,
                "method": method,
                "setting": setting,
                "converged": bool(getattr(vote, "converged", True)),
                "status": ab.SolverStatus(int(vote.status)).name if hasattr(vote, "status") else "",
                "steps": float(getattr(vote, "n_steps", np.nan)),
                "cpu seconds": time.process_time() - start,
            }
            records.append(solve | judge(method, vote, inputs, problem.labels, rows))
    return records


def chosen(runs: pd.DataFrame, by: str) -> pd.DataFrame:
    """Each method at its best setting on each seed. One event covers all, so choosing is free."""
    best = runs.dropna(subset=by).groupby(["problem", "method", "seed"], sort=False)[by].idxmin()
    return runs.loc[best]


def summary(runs: pd.DataFrame) -> dict[str, Any]:
    """The tables under their headings. Those that set MREC against MRED need the class models."""
    columns = ["kl", "mean margin", "certificate", "test error"]
    best = ab.results_table(chosen(runs, "certificate"), by=["problem", "method"], columns=columns)
    sections = {"At the setting with the lowest certificate": best}
    rivals = runs[runs["method"].isin(RIVALS)]
    if rivals.empty:
        return sections
    errors = chosen(rivals, "validation error").pivot_table(
        "test error", ["problem", "seed"], "method", sort=False
    )
    errors["MREC - MRED"] = errors[RIVALS[0]] - errors["MRED"]
    errors["standard error"] = errors["MREC - MRED"].groupby("problem").transform("sem")
    margin = rivals["setting"].str[:4].where(lambda start: start == "hard", "soft").rename("margin")
    effort = {"converged": "mean", "steps": "median", "cpu seconds": "median"}
    return sections | {
        "Test error, at the setting with the lowest validation error": ab.results_table(
            errors.droplevel("seed")
        ),
        "Fraction of solves that converged, and median effort": ab.results_table(
            rivals.groupby([margin, "method"]).agg(effort)
        ),
    }


def draw(runs: pd.DataFrame, path: Path) -> None:
    problems = chosen(runs, "certificate").groupby("problem", sort=False)
    figure, axes = plt.subplots(
        len(problems), 2, figsize=(10, 3.3 * len(problems)), squeeze=False, layout="constrained"
    )
    for (name, best), (left, right) in zip(problems, axes, strict=True):
        methods = best.groupby("method", sort=False)
        for place, (method, seeds) in enumerate(methods):
            style = {"color": f"C{place % 10}", "marker": "os^Dv"[place % 5 - place // 10]}
            left.scatter(seeds["kl"], seeds["mean margin"], 16, alpha=0.7, **style)
            test, bound = seeds["test error"].mean(), seeds["certificate"].mean()
            right.plot([test, bound], [method] * 2, color="0.8", zorder=0)
            right.scatter(bound, method, **style)
            right.scatter(test, method, color="black", marker="|")
        left.set_xscale("symlog", linthresh=0.1)
        left.set(xlabel="KL (nats)", ylabel="mean margin", xlim=(0, None))
        left.set_title(f"{name}, m = {best['rows'].iloc[0]}", loc="left", parse_math=False)
        right.set(xlabel="test error (tick) and certificate (marker)", xlim=(-0.02, 1.02))
        right.invert_yaxis()
    figure.savefig(path, dpi=80)
    plt.close(figure)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of NAME.csv; else scikit-learn's data")
    parser.add_argument("--tables", nargs="*", help="which tables join the toy problem; else all")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--max-rows", type=int, default=1000, help="the most training rows")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    ab.use_compilation_cache()
    if min(options.seeds, options.max_rows) < 1:
        parser.error("--seeds and --max-rows must be 1 or more")
    tables = read_tables(options.data, options.tables)
    options.out.mkdir(parents=True, exist_ok=True)

    problems = {"toy problem": toy()} | {name: from_table(table) for name, table in tables.items()}
    keys, frames = numbered_keys(options.seeds), {}
    for name, problem in problems.items():
        args = problem, options.families, options.max_rows
        frames[as_text(name)] = as_frame(ab.sweep(trial, keys, args=args, host=True))
    runs = pd.concat(frames, names=["problem"]).reset_index("problem").reset_index(drop=True)
    runs.to_csv(options.out / "methods.csv", index=False)
    page = "_".join(["methods", *([] if options.families == FAMILIES else options.families)])
    report(options.out / f"{page}.md", "Averaging methods", __file__, summary(runs))
    draw(runs, options.out / "methods.png")


if __name__ == "__main__":
    main()
