"""A short form of the paper's experiment, and a certificate for AdaBoost on real data."""

import json
from argparse import Namespace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from avgbound_jax._bounds.grid import best_bound
from avgbound_jax._bounds.paper import averaging_bound
from avgbound_jax._certificates.certificate import Certificate, percent_up
from avgbound_jax._certificates.certify import certify
from avgbound_jax._certificates.votes import hard_votes
from avgbound_jax._cli import report
from avgbound_jax._extras import require
from avgbound_jax._files.saved import save_certificate
from avgbound_jax._learners.adaboost import adaboost
from avgbound_jax._learners.gibbs import gibbs
from avgbound_jax._learners.stumps import stump_pool
from avgbound_jax._learners.toy import toy_problem
from avgbound_jax._primitives.divergences import entropy
from avgbound_jax._primitives.margins import margins
from avgbound_jax._progress import progress
from avgbound_jax._sweeps.summary import summarize
from avgbound_jax._sweeps.sweep import sweep

SIZES, N_SEEDS, N_VOTERS, ROUNDS = (10, 20, 30, 40, 80, 150), 8, 10_000, 100
N_ASIDE, N_TEST = 50, 119


def demo(args: Namespace) -> None:
    datasets = require("sklearn.datasets", "models")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    say = (lambda *_, **__: None) if args.json else print
    say(
        "1. The experiment of Langford, Seeger and Megiddo (2001), in short\n\n"
        f"{N_VOTERS:,} equally good voters. The less a vote's weights stray from uniform (KL, in "
        f"nats),\nthe lower its bound. Mean and standard deviation over {N_SEEDS} seeds:\n",
        flush=True,
    )
    experiment = _experiment(jax.random.key(args.seed))
    say(_experiment_table(experiment))
    say(
        "\n2. AdaBoost on the Wisconsin breast cancer data (Wolberg, Street and Mangasarian)\n\n"
        f"{N_ASIDE} rows place the stumps, {N_TEST} are kept for a test, and the rest both train "
        f"the vote\nfor {ROUNDS} rounds and certify it.\n",
        flush=True,
    )
    table, labels = datasets.load_breast_cancer(return_X_y=True)
    cert, figures = _boost(table, 2 * labels - 1, args.seed, args.out)
    if args.json:
        print(json.dumps(figures | {"experiment": experiment}))
    say(report.statement(cert) + "\n")
    say("\n".join(report.aligned(_comparison(figures))))


def _trial(key: Array, n_rows: Array) -> dict[str, Array]:
    """Each learner's KL on the first `n_rows` rows. The mask lets one compilation serve all."""
    outputs, labels = toy_problem(key, max(SIZES), N_VOTERS)
    mask = jnp.arange(max(SIZES)) < n_rows
    votes = {
        "adaboost": adaboost(outputs, labels, ROUNDS, mask=mask),
        "gibbs": gibbs(outputs, labels, n_rows**-0.5, mask=mask),
    }
    return {name: np.log(N_VOTERS) - entropy(vote.weights) for name, vote in votes.items()}


def _experiment(key: Array) -> list[dict[str, float]]:
    keys, rows = jax.random.split(key, N_SEEDS), []
    for size in progress(SIZES, "experiment"):
        found = summarize(sweep(_trial, keys, args=(jnp.asarray(float(size)),), chunk_size=1))
        means = {f"{name}_kl": float(value) for name, value in found.mean.items()}
        spreads = {f"{name}_kl_std": float(value) for name, value in found.std.items()}
        rows.append({"n_rows": size} | means | spreads)
    return rows


def _experiment_table(rows: list[dict[str, float]]) -> str:
    line = (
        "{n_rows:>6}  {adaboost_kl:8.2f} ({adaboost_kl_std:.2f})"
        "  {gibbs_kl:8.3f} ({gibbs_kl_std:.3f})"
    )
    return "\n".join([f"{'rows':>6}  {'AdaBoost':>15}  {'Gibbs':>16}", *map(line.format_map, rows)])


def _boost(
    table: np.ndarray, labels: np.ndarray, seed: int, out: Path | None
) -> tuple[Certificate, dict[str, float]]:
    order = np.random.default_rng(seed).permutation(len(labels))
    aside, test, train = np.split(order, [N_ASIDE, N_ASIDE + N_TEST])
    outputs = stump_pool(table[aside]).outputs(table)
    weights = adaboost(outputs[train], labels[train], ROUNDS).weights
    cert = certify(hard_votes(outputs[train], labels[train]), weights)
    kl = np.log(len(weights)) - entropy(weights)
    paper = best_bound(averaging_bound, margins(outputs[train], labels[train], weights), kl)
    if out:
        arrays = {"predictions": outputs[train], "labels": labels[train]}
        np.savez(
            out / "votes.npz", **arrays, test_predictions=outputs[test], test_labels=labels[test]
        )
        save_certificate(cert, out / "certificate.json")
    return cert, {
        "bound": cert.bound,
        "equation_23": float(paper.bound),
        "sample_error": cert.sample_error,
        "test_error": hard_votes(outputs[test], labels[test]).error(weights),
    }


def _comparison(figures: dict[str, float]) -> dict[str, str]:
    empty = ", which says nothing" * (figures["equation_23"] >= 1)
    return {
        "the paper's equation (23)": f"{figures['equation_23']:.1%}{empty}",
        "certificate": percent_up(figures["bound"]),
        "test error": f"{figures['test_error']:.2%}",
    }
