"""Certificates for votes of language models that judge which of two answers is better.

The file is an npz with `votes` (pairs, judges), `labels` and each pair's `subset`. A vote of 0
could not be parsed, and abstains. Each row of the result spends the whole δ. Writes judges.md.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np

import avgbound_jax as ab
from reports import report

UNPARSED = 0


def certificates(votes: ab.Votes, target: float) -> dict[str, dict[str, Any]]:
    key = jax.random.key(0)
    found = {
        "plain vote": ab.certify(votes),
        "best judge": ab.learn(key, votes, method="single_voter"),
        "learned vote": ab.learn(key, votes),
        "plain vote, abstaining": ab.find_threshold(votes, target),
    }
    for cert in found.values():
        ab.verify(cert, votes)
    return {name: figures(cert) for name, cert in found.items()}


def figures(cert: ab.Certificate) -> dict[str, Any]:
    """A search that found no threshold answers nothing, and so has no error."""
    answers = cert.search is None or cert.answered is not None
    return {
        "pairs": cert.n_rows,
        "judges": np.count_nonzero(cert.weights),
        "sample error": cert.sample_risk if answers else None,
        "bound": cert.bound if answers else None,
        "answers at least": 1.0 if cert.search is None else cert.answered or 0.0,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--target", type=float, default=0.2, help="the error where it answers")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    ab.use_compilation_cache()
    with np.load(options.file) as data:
        said, labels, natural = data["votes"], data["labels"], data["subset"] == "Natural"
    parts = {"all": natural | True, "natural": natural, "adversarial": ~natural}
    results = {
        name: certificates(ab.answer_votes(said[rows], labels[rows], UNPARSED), options.target)
        for name, rows in parts.items()
    }
    table = ab.results_table(results, levels=["subset", "vote"])
    report(options.out / "judges.md", "Votes of judges", __file__, {"At δ = 0.05 each": table})


if __name__ == "__main__":
    main()
