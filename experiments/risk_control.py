"""How many rows `find_threshold` answers, beside MAPIE's risk control on the same rows and list.

    python experiments/risk_control.py --data DIR

It needs MAPIE, which the `dev` extra installs. A forest is grown on a third of each two-class
table, thresholds are chosen on another third, and the rest only measures. Writes risk_control.md.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import jax
import mapie
import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController, BinaryRisk
from sklearn.ensemble import RandomForestClassifier

import avgbound_jax as ab
from reports import as_frame, numbered_keys, report, seed_of
from tables import read_tables

DELTA = 0.05
TARGETS = (0.02, 0.05, 0.1, 0.2)
PROCEDURES = {"holm": "bonferroni_holm", "fixed_sequence": "fixed_sequence"}
"""Our procedures that MAPIE has too, with its names for them."""

# For precision this is MAPIE's default list of probabilities, 0 to 0.99, as leads.
LEADS = {"selective error": np.arange(100) / 100, "false discoveries": np.arange(-50, 50) / 50}


def decisions(chances: np.ndarray, risk: str, lead: float) -> np.ndarray:
    """The class named on each row, given its chance of class 1, or -1 for no answer."""
    if risk == "false discoveries":
        return np.where(2 * chances - 1 >= lead - 1e-9, 1, -1)
    return np.where(abs(2 * chances - 1) >= lead - 1e-9, chances > 0.5, -1)


def ours(chances: np.ndarray, labels: np.ndarray, risk: str, target: float, procedure: str) -> Any:
    cert = ab.find_threshold(
        ab.real_votes(2 * chances[:, None] - 1, labels),
        target,
        risk=ab.risks.false_discovery(1) if risk == "false discoveries" else None,
        leads=LEADS[risk],
        delta=DELTA,
        procedure=procedure,
    )
    return cert.risk.lead if cert.risk else None


def theirs(chances: np.ndarray, labels: np.ndarray, risk: str, target: float, method: str) -> Any:
    """The lowest lead among all that MAPIE finds valid, which is the one that answers most."""
    # Its controller takes a rule with outputs of 0 and 1, so here 1 says "answered".
    named = decisions(chances, risk, -1)
    wrong = (named != labels) | ((chances == 0.5) & (risk == "selective error"))
    error = BinaryRisk(lambda y, _: y == 1, lambda _, answered: answered == 1, False)
    controller = BinaryClassificationController(
        lambda x: np.stack([1 - x, x], 1),
        error,
        target,
        confidence_level=1 - DELTA,
        best_predict_param_choice=error,
        list_predict_params=LEADS[risk] - 1e-9,
        fwer_method=method,
    )
    scores = 2 * chances - 1 if risk == "false discoveries" else abs(2 * chances - 1)
    with warnings.catch_warnings(action="ignore"):  # It warns when it finds no threshold.
        valid = controller.calibrate(scores, wrong.astype(int)).valid_predict_params
    return min(valid) + 1e-9 if len(valid) else None


def trial(key: jax.Array, frame: pd.DataFrame) -> list[dict[str, Any]]:
    """For each risk, target and method: the fraction of new rows that is selected."""
    seed = seed_of(key)
    features = pd.get_dummies(frame.drop(columns="label"), dtype=float).to_numpy(float)
    labels = (frame["label"] == frame["label"].value_counts().idxmin()).to_numpy(int)
    spent, counted, new = np.array_split(np.random.default_rng(seed).permutation(len(frame)), 3)
    forest = RandomForestClassifier(random_state=seed).fit(features[spent], labels[spent])
    chances, results = forest.predict_proba(features)[:, 1], []
    for risk in LEADS:
        for target in TARGETS:
            problem = chances[counted], labels[counted], risk, target
            leads = {name: ours(*problem, name) for name in (*PROCEDURES, "fallback")}
            leads |= {f"MAPIE {name}": theirs(*problem, its) for name, its in PROCEDURES.items()}
            answered = {
                name: 0 if lead is None else np.mean(decisions(chances[new], risk, lead) >= 0)
                for name, lead in leads.items()
            }
            results.append({"risk": risk, "target": target, **answered})
    return results


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder of CSV tables with a `label` column")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    ab.use_compilation_cache()
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    tables = [t for t in read_tables(options.data).values() if t["label"].nunique() == 2]
    if not tables:
        raise SystemExit("no table has two classes")
    keys = numbered_keys(options.seeds)
    runs = pd.concat(as_frame(ab.sweep(trial, keys, args=(t,), host=True)) for t in tables)
    columns = ["holm", "fallback", "MAPIE holm", "fixed_sequence", "MAPIE fixed_sequence"]
    answered = ab.results_table(runs.reset_index(), by=["risk", "target"], columns=columns)
    contests = []
    for name, rival in [*zip(PROCEDURES, PROCEDURES, strict=True), ("fallback", "holm")]:
        gain = runs[name] - runs[f"MAPIE {rival}"]
        counts = {"more": sum(gain > 0), "as many": sum(gain == 0), "fewer": sum(gain < 0)}
        contests.append({"ours": name, "MAPIE's": rival, **counts})
    pooled = f"{len(tables)} tables and {options.seeds} seeds"
    sections = {
        f"The fraction of new rows selected, over {pooled}": answered,
        "Cases in which ours selects more rows, or fewer": ab.results_table(contests, digits=0),
    }
    title = f"Thresholds, against MAPIE {mapie.__version__}"
    report(options.out / "risk_control.md", title, __file__, sections)


if __name__ == "__main__":
    main()
