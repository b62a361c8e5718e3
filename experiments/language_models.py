"""Certificates for votes of language models on the questions of MATH500.

The folder is `boinf/jsonl` of github.com/jkomiyama/BoInf-code-publish, with a file for each model
and a line for each question. An empty answer could not be parsed, and abstains. Each row of the
result spends the whole δ. Writes language_models.md.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

import avgbound_jax as ab
from reports import report


def read(folder: Path) -> tuple[list[list[list[str]]], list[str]]:
    """Each question's samples from each model, and its gold answer."""
    paths = sorted(folder.glob("analysis_math500_*.jsonl"))
    logs = [[json.loads(line) for line in path.read_bytes().splitlines()] for path in paths]
    if (
        len({tuple((line["problem_num"], line["gold_answer"]) for line in log) for log in logs})
        != 1
    ):
        raise ValueError(f"{folder} must hold analysis_math500_*.jsonl, all of the same questions")
    answers = [
        [[answer for answer, _ in line["all_answers"]] for line in question]
        for question in zip(*logs, strict=True)
    ]
    return answers, [line["gold_answer"] for line in logs[0]]


def certificates(votes: ab.Votes, target: float) -> dict[str, dict[str, Any]]:
    key = jax.random.key(0)
    found = {
        "plain vote": ab.certify(votes),
        "best model": ab.learn(key, votes, method="single_voter"),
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
        "models": np.count_nonzero(cert.weights),
        "sample error": cert.sample_risk if answers else None,
        "bound": cert.bound if answers else None,
        "answers at least": 1.0 if cert.search is None else cert.answered or 0.0,
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, nargs="+", default=[1, 8, 80], help="of each model")
    parser.add_argument("--target", type=float, default=0.04, help="the error where it answers")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    ab.use_compilation_cache()
    (answers, gold), results = read(options.folder), {}
    for n in options.samples:
        first = [[samples[:n] for samples in question] for question in answers]
        results[n] = certificates(ab.answer_votes(first, gold, "", exact=True), options.target)
    table = ab.results_table(results, levels=["samples", "vote"])
    sections = {f"On {len(gold)} questions, at δ = 0.05 each": table}
    report(options.out / "language_models.md", "Votes of language models", __file__, sections)


if __name__ == "__main__":
    main()
