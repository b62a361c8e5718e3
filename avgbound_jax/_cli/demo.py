"""A short form of the paper's experiment, and certificates for AdaBoost and for picked rows."""

import io
import json
from argparse import Namespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.datasets import load_breast_cancer, load_digits

from avgbound_jax._cli import report
from avgbound_jax._support import write_atomically
from avgbound_jax.bounds.grid import best_bound
from avgbound_jax.bounds.paper import averaging_bound
from avgbound_jax.certificates.evidence import percent_up
from avgbound_jax.certificates.given import certify
from avgbound_jax.certificates.learning import learn
from avgbound_jax.certificates.votes.kinds import hard_votes
from avgbound_jax.compression import kernel_learner, pick
from avgbound_jax.learners.averagers import gibbs
from avgbound_jax.learners.boosting import adaboost
from avgbound_jax.learners.pools.stumps import stump_pool
from avgbound_jax.learners.pools.toy import toy_problem
from avgbound_jax.models.networks import certify_picked
from avgbound_jax.primitives.divergences import kl_divergence
from avgbound_jax.primitives.voting import margins
from avgbound_jax.sweeps.cache import use_compilation_cache
from avgbound_jax.sweeps.running import sweep
from avgbound_jax.sweeps.summary import summarize
from avgbound_jax.tables.saved import save_certificate

SIZES, N_SEEDS, N_VOTERS, ROUNDS = (10, 20, 30, 40, 80, 150), 8, 10_000, 100
N_ASIDE, N_TEST = 50, 119

_EXPERIMENT = f"""\
1. The experiment of Langford, Seeger and Megiddo (2001), in short

There are {N_VOTERS:,} equally good voters. The less a vote's weights stray from uniform,
the lower its bound. That distance, KL in nats, as mean (sd) over {N_SEEDS} seeds:
"""
_REAL_DATA = f"""
2. AdaBoost on the Wisconsin breast cancer data (Wolberg, Street and Mangasarian)

{N_ASIDE} rows place the stumps and {N_TEST} are kept for a test. The rest both train the vote,
for {ROUNDS} rounds, and certify it. A bound is on the true error, which so small a test
measures only to within several points.
"""
_PICKED = """
3. A kernel machine that picks its own rows, on small images of digits (Alpaydin and Kaynak)

It learns only from rows that it got wrong, and pays for those and for its other errors.
"""


def demo(args: Namespace) -> None:
    use_compilation_cache()
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)

    def say(text: str) -> None:
        if not args.json:
            print(text, flush=True)

    toy_key, learn_key = jax.random.split(jax.random.key(args.seed))
    say(_EXPERIMENT)
    experiment = _experiment(toy_key)
    say(_experiment_table(experiment))

    say(_REAL_DATA)
    cancer = load_breast_cancer()
    arrays = _stump_votes(cancer.data, cancer.target, args.seed)
    votes = hard_votes(arrays["predictions"], arrays["labels"])
    test = hard_votes(arrays["test_predictions"], arrays["test_labels"])
    weights, paper = _boost(arrays["predictions"], arrays["labels"])
    cert = certify(votes, weights)
    say(f"{report.statement(cert)}\n\n{'':32}{'bound':>8}{'test error':>12}")
    say(_line("AdaBoost, by equation (23)", paper, test.error(weights)))
    say(_line("AdaBoost, by certify", cert.bound, test.error(weights)))
    learned = learn(learn_key, votes)
    say(_line("the vote that learn finds", learned.bound, test.error(learned.weights)))

    say(_PICKED)
    learner, digits = kernel_learner(10, standardise=False), load_digits(return_X_y=True)
    picked = certify_picked(pick(learn_key, learner, *digits), learner, *digits)
    say(report.statement(picked))

    if args.out:
        np.savez(archive := io.BytesIO(), **arrays)
        write_atomically(args.out / "votes.npz", archive.getvalue())
        save_certificate(cert, args.out / "certificate.json")
    if args.json:
        boosted = {"bound": cert.bound, "equation_23": paper, "test_error": test.error(weights)}
        found = {"bound": learned.bound, "test_error": test.error(learned.weights)}
        more = {"learned": found, "picked": {"bound": picked.bound}, "experiment": experiment}
        print(json.dumps(boosted | more))


def _trial(key: Array, n_rows: Array) -> dict[str, Array]:
    """Each learner's KL on the first `n_rows` rows. The mask lets one compilation serve all."""
    outputs, labels = toy_problem(key, max(SIZES), N_VOTERS)
    mask = jnp.arange(max(SIZES)) < n_rows
    return {
        "adaboost": _kl(adaboost(outputs, labels, ROUNDS, mask=mask).weights),
        "gibbs": _kl(gibbs(outputs, labels, n_rows**-0.5, mask=mask).weights),
    }


def _kl(weights: Array) -> Array:
    return kl_divergence(weights, jnp.ones_like(weights))


def _experiment(key: Array) -> list[dict[str, float]]:
    keys, rows = jax.random.split(key, N_SEEDS), []
    for size in SIZES:
        found = summarize(sweep(_trial, keys, args=(jnp.asarray(float(size)),)))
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


def _stump_votes(table: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, Any]:
    """The arrays of an .npz file of votes, for stumps placed on rows that it leaves out."""
    order = np.random.default_rng(seed).permutation(len(labels))
    aside, test, train = np.split(order, [N_ASIDE, N_ASIDE + N_TEST])
    outputs, signs = stump_pool(table[aside]).outputs(table), 2 * labels - 1
    arrays = {"predictions": outputs[train], "labels": signs[train]}
    return arrays | {"test_predictions": outputs[test], "test_labels": signs[test]}


def _boost(outputs: np.ndarray, labels: np.ndarray) -> tuple[Array, float]:
    """AdaBoost's weights, and equation (23) for them at its best (θ, N)."""
    weights = adaboost(outputs, labels, ROUNDS).weights
    best = best_bound(averaging_bound, margins(outputs, labels, weights), _kl(weights))
    return weights, float(best.bound)


def _line(name: str, bound: float, test_error: float) -> str:
    return f"{name:<32}{percent_up(bound):>8}{test_error:>12.2%}"
