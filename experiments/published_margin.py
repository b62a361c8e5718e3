"""What each step of the Dirichlet margin bound costs on one benchmark case, computed in SciPy.

CASE is a file of the benchmark that `cases.py` describes, with voters that never saw its rows.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

import avgbound_jax as ab

DELTA = 0.05
THETAS = (np.arange(1, 65) / 64) ** 2 - 1e-5  # Those that `minimize_bound` pays for.


class Form(NamedTuple):
    """δ is divided by `shares`, and ε is exp(−(K + 1)θ²/`scale`). With no scale T(0) divides."""

    shares: int
    beta_on_sample: bool
    scale: float | None


FORMS = {
    "dirichlet_margin": Form(len(THETAS), False, 8),
    "no share for theta": Form(1, False, 8),
    "and Beta tails on the sample": Form(1, True, 8),
    "and the unproven tail": Form(1, True, 4),
    "exact_dirichlet_margin": Form(len(THETAS), True, None),
}


def bound(form: Form, margins: np.ndarray, weights: np.ndarray, theta: float, k: float) -> float:
    """One form of the bound, against the uniform Dirichlet prior."""
    m, alpha = len(margins), k * weights
    divergence = -stats.dirichlet.entropy(alpha) - special.gammaln(len(alpha))
    nats = divergence + np.log(2 * np.sqrt(m) * form.shares / DELTA)
    stray = 0 if form.scale is None else np.exp(-(k + 1) * theta**2 / form.scale)

    def narrow(margin: np.ndarray | float) -> np.ndarray:
        right = np.clip((1 + margin) / 2, 1e-12, 1 - 1e-12)
        return special.betainc(k * right, k * (1 - right), 0.5 + theta / 4)

    loss = narrow(margins).mean() if form.beta_on_sample else np.mean(margins <= theta) + stray
    upper = float(ab.kl_inverse(min(loss, 1.0), nats / m))
    return float(upper / narrow(0.0) if form.scale is None else upper + stray)


def lowest(form: Form, margins: np.ndarray, weights: np.ndarray) -> float:
    """That form at its best θ and K."""

    def at(log_k: float, theta: float) -> float:
        return bound(form, margins, weights, theta, np.exp(log_k))

    log_ks = np.arange(15.0)
    values = []
    for theta in THETAS:
        near = log_ks[np.argmin([at(log_k, theta) for log_k in log_ks])]
        values.append(optimize.minimize_scalar(at, bounds=(near - 1, near + 1), args=(theta,)).fun)
    return min(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", type=Path, metavar="CASE")
    ab.use_compilation_cache()
    with np.load(parser.parse_args().case) as case:
        if "heldout" in case:
            parser.error("margin bounds do not hold for bagged voters")
        votes = ab.hard_votes(case["predictions"], case["labels"])
    table: dict[str, dict[str, float]] = {name: {} for name in FORMS}
    for learner in ("dirichlet_margin", "exact_dirichlet_margin"):
        found = ab.minimize_bound(votes.outputs(), np.ones(votes.n_rows), learner, delta=DELTA)
        print(f"minimize_bound gives {found.bound:.4f} for {learner}", flush=True)
        weights = np.asarray(found.weights, float)
        for name, form in FORMS.items():
            value = lowest(form, votes.margins(weights), weights / weights.sum())
            table[name][f"weights of {learner}"] = value
    records = [{"form": name, **values} for name, values in table.items()]
    print(ab.results_table(records, digits=4))


if __name__ == "__main__":
    main()
