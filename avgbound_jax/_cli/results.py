"""Saves and shows what `certify`, `learn` and `fit` found."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from avgbound_jax._atomic import write_atomically
from avgbound_jax._cli import report
from avgbound_jax._cli.balance import balance
from avgbound_jax._files import fitted, saved
from avgbound_jax._files.disk import FileError
from avgbound_jax._files.sample import FileVotes
from avgbound_jax._fitting.goal import Certificates
from avgbound_jax._fitting.voters import Average, Stumps
from avgbound_jax._types import Floats


def check_outputs(args: Namespace, *inputs: Path | str | None) -> None:
    """Refuses, before any long work, an output that cannot be written or would replace an input."""
    page = getattr(args, "report", None)
    if page and args.out and page.resolve() == args.out.resolve():
        raise FileError(page, "--out and --report name the same file")
    for flag, out in (("--out", args.out), ("--report", page)):
        if out is not None:
            _check_output(flag, out, inputs)


def finish(args: Namespace, certificates: Certificates, sample: FileVotes) -> None:
    """Saves and prints the result. A full disk or a closed pipe does not lose both."""
    first = certificates[0]
    found, (voters, weights) = balance(certificates, sample.votes), _voters(first.weights, sample)
    test_error = None if sample.test is None else sample.test.error(first.weights)
    figures = report.figures(certificates, found, weights, test_error)
    if args.json:
        remarks = found._asdict() | {"test_error": test_error, "notes": sample.notes}
        remarks |= {"n_voters": len(first.weights), "class_counts": remarks.pop("counts")}
        if args.rules:
            remarks["rules"] = [(voters[j], weights[j]) for j in np.flatnonzero(weights).tolist()]
        text = saved.dumps(certificates, sample.recipe, **remarks)
    else:
        lines = report.heaviest(voters, weights, every=args.rules)
        text = "\n".join([report.summary(certificates, figures, found), *lines, ""])
    try:
        if args.out:
            write(args, args.out, saved.dumps(certificates, sample.recipe))
        if args.report:
            from avgbound_jax._cli.page.page import render

            page = render(
                first,
                sample.votes,
                title=args.file.name,
                figures=figures,
                classes=found.counts,
                others=certificates[1:],
                remarks=[*found.remarks, *sample.notes],
                voters=voters,
                weights=weights,
                command=args.out and ["avgbound", "verify", _word(args.out), _word(args.file)],
            )
            write(args, args.report, page)
    finally:
        print(text, end="")


def write(args: Namespace, path: Path, text: str) -> None:
    """Writes a file that is no more readable than the table, or the vote, that it came from."""
    sources = filter(None, [args.file, getattr(args, "saved", None)])
    write_atomically(path, text, [os.stat(0 if str(file) == "-" else file) for file in sources])


def _word(path: Path) -> str:
    """A path that no command takes for an option."""
    return f"./{path}" if str(path).startswith("-") and str(path) != "-" else str(path)


def _voters(weights: Floats, sample: FileVotes) -> tuple[Sequence[str], Floats]:
    """The voters' names and weights. The mixed vote is certified as one, and shown by its parts."""
    recipe = sample.recipe
    found = fitted.load_voters(recipe) if recipe.is_fitted else None
    if isinstance(found, Average):
        return found.pool.names, found.pool.weights
    if isinstance(found, Stumps):
        return found.rules(recipe.features or ()), weights
    kind = "tree" if recipe.trees else "voter"
    return recipe.columns or [f"{kind} {j}" for j in range(len(weights))], weights


def _check_output(flag: str, out: Path, inputs: Sequence[Path | str | None]) -> None:
    if out.is_dir():
        raise FileError(out, f"{flag} must name a file, and this is a folder")
    if not out.parent.is_dir():
        raise FileError(out.parent, f"there is no such folder for {flag}")
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise FileError(out, "there is no permission to write it")
    sources = [str(source) for source in inputs if source is not None]
    sources += [source.rpartition(":")[0] for source in sources]  # As in FILE.npz:ARRAY.
    if out.is_file() and any(os.path.exists(s) and out.samefile(s) for s in sources):
        raise FileError(out, f"{flag} would overwrite an input: choose another name")
