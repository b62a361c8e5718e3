"""How often certificates fail, on a source whose true errors are known exactly.

The source is a finite population, and a sample is drawn from it with replacement. A vote's true
error is then its error on the population.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import avgbound_jax as ab
from reports import numbered_keys, report, seed_of


def population(n_points: int = 20_000, n_voters: int = 60) -> np.ndarray:
    """Where each voter is right. They are all equally good, so any choice among them overfits."""
    rng = np.random.default_rng(0)
    ease = rng.beta(3, 2, (n_points, 1))
    return rng.random((n_points, n_voters)) < ease


def certificates(key: jax.Array, votes: ab.Votes, delta: float) -> dict[str, ab.Certificate]:
    boosted = ab.adaboost(votes.outputs(), np.ones(votes.n_rows), 30).weights
    branches = ("single_voter", "occam", "drawn", "averaging")
    return {
        "certify, no weights": ab.certify(votes, delta=delta),
        "certify, AdaBoost": ab.certify(votes, boosted, delta=delta),
        "learn": ab.learn(key, votes, delta=delta),
        "learn, prior_fraction": ab.learn(key, votes, delta=delta, prior_fraction=0.3),
        **{f"learn, {name}": ab.learn(key, votes, delta=delta, method=name) for name in branches},
    }


def outcome(cert: ab.Certificate, everyone: ab.Votes) -> dict[str, float]:
    true = everyone.error(cert.weights)
    return {
        "sample error": cert.sample_error,
        "true error": true,
        "bound": cert.bound,
        "failed": true > cert.bound,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--delta", type=float, default=0.05)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    ab.use_compilation_cache()
    right = population()
    everyone = ab.hard_votes(right, np.ones(len(right), bool))

    def trial(key: jax.Array) -> dict[str, dict[str, float]]:
        rng = np.random.default_rng([1, seed_of(key)])
        votes = ab.hard_votes(rng.choice(right, options.rows), np.ones(options.rows, bool))
        found = certificates(key, votes, options.delta)
        return {name: outcome(cert, everyone) for name, cert in found.items()}

    results = ab.sweep(trial, numbered_keys(options.seeds), host=True)
    columns = ["sample error", "true error", "bound", "failed"]
    heading = f"{options.seeds} samples of {options.rows} rows, at δ = {options.delta}"
    sections = {heading: ab.results_table(results, levels="call", columns=columns)}
    report(options.out / "coverage.md", "How often certificates fail", __file__, sections)


if __name__ == "__main__":
    main()
