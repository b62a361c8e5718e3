"""Certificates on the benchmark's cases, beside what published code reaches."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import stats
from tqdm import tqdm

import avgbound_jax as ab
from cases import Case, read_cases

Certifier = Callable[[Case, jax.Array], ab.Certificate]


def measure(
    cases: Iterable[Case], certifier: Certifier, baseline: str, n_keys: int
) -> pd.DataFrame:
    """A row a case, with the means over keys. Every certificate is verified."""
    rows = []
    for case in tqdm(list(cases), leave=False):
        certs = [certifier(case, jax.random.key(seed)) for seed in range(n_keys)]
        for cert in certs:
            ab.verify(cert, case.votes)
        bound = np.mean([cert.bound for cert in certs])
        rows.append(
            {
                "case": case.name,
                "pool": case.pool,
                "method": "/".join(sorted({cert.method for cert in certs})),
                "test_error": np.mean([case.test_votes.error(cert.weights) for cert in certs]),
                "bound": bound,
                baseline: case.baselines[baseline],
                "ratio": bound / case.baselines[baseline],
            }
        )
    return pd.DataFrame(rows)


def report(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.drop(columns='pool').to_string(index=False, float_format='%.4f')}")
    for pool, part in [*table.groupby("pool"), ("all", table)]:
        print(
            f"{pool}: geometric mean ratio {stats.gmean(part.ratio):.3f}, "
            f"largest {part.ratio.max():.3f}, mean test error {part.test_error.mean():.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the benchmark folder, as cases.py describes it")
    parser.add_argument(
        "part", nargs="?", default="given", choices=["given", "learn", "prior", "tandem"]
    )
    parser.add_argument("--keys", type=int, default=5, help="how many keys `prior` averages over")
    parser.add_argument("--prior-fraction", type=float, default=0.3)
    options = parser.parse_args()
    given = dict(np.load(options.folder / "given_weights.npz"))
    parts: dict[str, tuple[str, str, Certifier]] = {
        "given": ("given_peer", "", lambda case, _: ab.certify(case.votes, given[case.name])),
        "learn": ("peer_bound", "", lambda case, key: ab.learn(key, case.votes)),
        "prior": (
            "holdout",
            "stumps",
            lambda case, key: ab.learn(key, case.votes, prior_fraction=options.prior_fraction),
        ),
        "tandem": ("peer_tandem", "", lambda case, key: ab.learn(key, case.votes, method="tandem")),
    }
    baseline, pool, certifier = parts[options.part]
    cases = (c for c in read_cases(options.folder) if baseline in c.baselines and pool in c.pool)
    n_keys = options.keys if options.part == "prior" else 1
    report(f"{options.part}: bound / {baseline}", measure(cases, certifier, baseline, n_keys))


if __name__ == "__main__":
    main()
