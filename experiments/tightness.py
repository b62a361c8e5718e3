"""Certificates on the benchmark's cases, beside what published code reaches.

Writes tightness_PART.md. Every certificate of a vote is verified.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

import avgbound_jax as ab
from cases import Case, read_cases
from reports import numbered_keys, report, seed_of

Certifier = Callable[[jax.Array, Case], ab.Certificate]

FIT_FRACTIONS = 0.7, 0.5, 0.3


def trial(key: jax.Array, case: Case, certifier: Certifier) -> dict[str, Any]:
    cert = certifier(key, case)
    ab.verify(cert, case.votes)
    error = case.test_votes.error(cert.weights)
    return {"method": cert.method, "bound": cert.bound, "test error": error}


def measure(case: Case, certifier: Certifier, n_keys: int = 1) -> dict[str, Any]:
    return ab.sweep(trial, numbered_keys(n_keys), args=(case, certifier), host=True)


def against_peers(cases: Iterable[Case], certifier: Certifier, baseline: str) -> dict[str, Any]:
    """Tables by case and by pool, on the cases for which the peers have this baseline."""
    frames = [
        pd.DataFrame({"case": case.name, "pool": case.pool, **measure(case, certifier)}).assign(
            peer=case.baselines[baseline]
        )
        for case in tqdm(list(cases), leave=False, disable=None)
        if baseline in case.baselines
    ]
    runs = pd.concat(frames, ignore_index=True).eval("ratio = bound / peer")
    pools = [
        {
            "pool": pool,
            "geometric mean ratio": stats.gmean(part.ratio),
            "largest ratio": part.ratio.max(),
            "mean test error": part["test error"].mean(),
        }
        for pool, part in [*runs.groupby("pool"), ("all", runs)]
    ]
    columns = ["test error", "bound", "peer", "ratio"]
    return {
        "By case": ab.results_table(runs, by=["case", "method"], columns=columns, digits=4),
        "By pool": ab.results_table(pools),
    }


def logistic_holdout(key: jax.Array, case: Case, fit_fraction: float) -> float:
    """The Clopper-Pearson bound of plain logistic regression, on the rows that it did not fit."""
    outputs, labels = 2.0 * case.predictions - 1, case.labels
    rows = np.random.default_rng(seed_of(key)).permutation(len(labels))
    fit, held = np.split(rows, [round(fit_fraction * len(rows))])
    model = LogisticRegression(max_iter=5000).fit(outputs[fit], labels[fit])
    return ab.certify(ab.hard_votes(model.predict(outputs[held])[:, None], labels[held])).bound


def against_holdouts(cases: Iterable[Case], prior_fraction: float, n_keys: int) -> dict[str, Any]:
    """`learn`, with and without a learned prior, beside each hold-out on the stump cases."""

    def with_prior(key: jax.Array, case: Case) -> ab.Certificate:
        return ab.learn(key, case.votes, prior_fraction=prior_fraction)

    keys, results = numbered_keys(n_keys), {}
    logistic = {f"logistic {fraction:.0%}": fraction for fraction in FIT_FRACTIONS}
    for case in tqdm([case for case in cases if case.pool == "stumps"], leave=False, disable=None):
        whole = measure(case, lambda key, case: ab.learn(key, case.votes))
        columns = {
            "peers": case.baselines["peer_bound"],
            "learn": whole["bound"].item(),
            "its test error": whole["test error"].item(),
            "prior_fraction": measure(case, with_prior, n_keys)["bound"],
            "L1 70%": case.baselines["holdout"],
        }
        for name, fraction in logistic.items():
            columns[name] = ab.sweep(logistic_holdout, keys, args=(case, fraction), host=True)
        results[case.name] = pd.DataFrame(columns)
    means = pd.DataFrame([frame.mean() for frame in results.values()])
    ratios = {
        ours: {name: stats.gmean(means[ours] / means[name]) for name in ["L1 70%", *logistic]}
        for ours in ("learn", "prior_fraction")
    }
    return {
        "Bounds by case": ab.results_table(results, levels="case", digits=4),
        "Geometric mean ratio to each hold-out": ab.results_table(ratios, levels="ours", digits=2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the benchmark folder, as cases.py describes it")
    parser.add_argument(
        "part", nargs="?", default="given", choices=["given", "learn", "prior", "tandem"]
    )
    parser.add_argument("--keys", type=int, default=5, help="how many splits `prior` averages over")
    parser.add_argument("--prior-fraction", type=float, default=0.3)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    ab.use_compilation_cache()
    if options.keys < 1:
        parser.error("--keys must be 1 or more")
    cases, path = read_cases(options.folder), options.out / f"tightness_{options.part}.md"
    if options.part == "prior":
        sections = against_holdouts(cases, options.prior_fraction, options.keys)
        report(path, "A learned vote against hold-outs", __file__, sections)
        return
    given = dict(np.load(options.folder / "given_weights.npz"))
    parts: dict[str, tuple[str, Certifier]] = {
        "given": ("given_peer", lambda _, case: ab.certify(case.votes, given[case.name])),
        "learn": ("peer_bound", lambda key, case: ab.learn(key, case.votes)),
        "tandem": ("peer_tandem", lambda key, case: ab.learn(key, case.votes, method="tandem")),
    }
    baseline, certifier = parts[options.part]
    sections = against_peers(cases, certifier, baseline)
    report(path, f"Against the peers: {options.part}", __file__, sections)


if __name__ == "__main__":
    main()
