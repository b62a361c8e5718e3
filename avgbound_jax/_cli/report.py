"""What the commands print and save."""

import os
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax._support import write_atomically
from avgbound_jax._text import printable
from avgbound_jax._types import Floats
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.evidence import percent_up, rounded
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.tables import fitted, saved
from avgbound_jax.tables.columns import Rows
from avgbound_jax.tables.fitting.builders import Average, Stumps
from avgbound_jax.tables.fitting.goal import ABSTAINS, Certificates, Goal, class_totals
from avgbound_jax.tables.reading.table import FileError, listed
from avgbound_jax.tables.samples import FileVotes


class Balance(NamedTuple):
    """The `counts` of each class that has rows, the majority's error, and `remarks` on them."""

    counts: list[dict[str, Any]]
    majority_class: str
    majority_error: float
    beats_majority: bool
    never_predicted: list[str]
    remarks: list[str]


def balance(certificates: Certificates, votes: Votes) -> Balance:
    """The counts of the certified rule on the votes' rows. A tie is an error."""
    goal, weights, labels = Goal.of(certificates), certificates[0].weights, votes.labels

    def decided(rows: Rows) -> np.ndarray:
        totals = _totals(votes, rows, weights)
        places = goal.decide(totals, votes.classes)
        tied = (totals >= totals.max(1, keepdims=True) - votes.tolerance).sum(1) > 1
        return np.c_[places, (places != labels[rows]) | (tied & (not goal.needs_leads))]

    places, errs = votes.by_blocks(decided).T
    answered = places != ABSTAINS
    columns = {"rows": labels, "errors": labels[answered & (errs == 1)]}
    columns |= {"predicted": places[answered]}
    if goal.abstains:
        columns["unanswered"] = labels[~answered]
    tally = {name: np.bincount(x, minlength=votes.n_classes) for name, x in columns.items()}
    counts: list[dict[str, Any]] = [
        {"class": str(votes.classes[c])} | {name: int(n[c]) for name, n in tally.items()}
        for c in np.flatnonzero(tally["rows"])
    ]
    commonest = max(counts, key=lambda row: row["rows"])
    n_others, first = votes.n_rows - commonest["rows"], certificates[0]
    baseline, beats = n_others / votes.n_rows, round(first.sample_error * votes.n_rows) < n_others
    always = f"always saying {commonest['class']!r}, which errs on {baseline:.2%} of these rows"
    remarks = [f"the vote does no better overall than {always}"] * (not beats)
    if beats and goal.is_plain and first.bound >= baseline:
        remarks.append(f"a bound of {percent_up(first.bound)} is no better than {always}")
    if never := [row["class"] for row in counts if not row["predicted"]]:
        remarks.append(f"the vote never predicts {listed(never)} on these rows")
    if remarks and goal.is_plain and len(counts) > 1:
        remarks.append("--risk balanced-error counts a rare class as much as a common one")
    return Balance(counts, commonest["class"], baseline, beats, never, remarks)


def _totals(votes: Votes, rows: Rows, weights: Floats) -> Floats:
    """(rows, C): each class's weight in the vote."""
    if votes.kind == "hard" and votes.n_classes != 2:
        return class_totals(votes.read(rows), weights, votes.n_classes)
    rivals, truth = votes.rivals(rows, weights), votes.labels[rows, None]
    return np.where(truth == np.arange(votes.n_classes), 1 - rivals.sum(1, keepdims=True), rivals)


_HEAVIEST, _MOST_CLASSES = 5, 20


def note(notes: Iterable[str]) -> None:
    """Remarks go to stderr, so that stdout holds only the result."""
    for text in dict.fromkeys(notes):
        print(f"note: {printable(text)}", file=sys.stderr)


def statement(*certificates: Certificate) -> str:
    return "\n\n".join(_paragraph(str(cert)) for cert in certificates)


def figures_of(
    certificates: Certificates, balance: Balance, weights: Floats, test_error: float | None
) -> dict[str, str]:
    """The name and the text of each figure beside the sentence."""
    first, found = certificates[0], {}
    for number, cert in enumerate(certificates, 1):
        name = "bound" if len(certificates) == 1 else f"bound {number}"
        found[name] = _bound(cert)
    found["sample error"] = f"{first.sample_error:.2%}"
    if first.evidence.out_of_bag:
        found["sample error"] += " (too low, since it counts rows that the voters saw)"
    always = f"always saying {balance.majority_class!r}"
    found["majority error"] = f"{balance.majority_error:.2%} ({always})"
    if test_error is not None:
        found["test error"] = f"{test_error:.2%} (measured on the test arrays, not certified)"
    found["voters"] = f"{np.count_nonzero(weights):,} of {len(weights):,} have weight"
    return found


def summary(certificates: Certificates, shown: Mapping[str, str], balance: Balance) -> str:
    """The certificates' sentences, the figures, and how the vote did on each class."""
    width = max(map(len, shown))
    lines = "\n".join(f"{name:<{width}}  {printable(text)}" for name, text in shown.items())
    remarks = "; ".join(balance.remarks)
    warning = [_paragraph(f"Warning: {remarks}.")] * bool(remarks)
    return "\n\n".join([statement(*certificates), *warning, _table(balance.counts), lines])


def heaviest(voters: Sequence[str], weights: Floats, *, every: bool) -> list[str]:
    """A line for each of the heaviest voters, or for `every` one that has weight."""
    if np.ptp(weights) < 1e-12 and not every:
        return []
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    shown, rest = np.split(order, [len(order) if every else _HEAVIEST])
    others = f"  {weights[rest].sum():.4f}  the other {len(rest):,} (--rules lists them)"
    lines = [f"  {weights[j]:.4f}  {printable(voters[j])}" for j in shown]
    return lines + [others] * bool(len(rest))


def _bound(cert: Certificate) -> str:
    if cert.risk is None:
        return percent_up(cert.bound)
    if cert.risk.costs:  # A cost is no fraction of rows.
        return f"{rounded(cert.bound)} (cost; {cert.sample_risk:.4g} in the sample)"
    name = cert.risk.name.replace("_", " ")
    return f"{percent_up(cert.bound)} ({name}; {cert.sample_risk:.2%} in the sample)"


def _paragraph(text: str) -> str:
    return textwrap.fill(printable(text), 88, break_on_hyphens=False)


def _table(counts: Sequence[Mapping[str, Any]]) -> str:
    """A line a class. Of many classes, those on which the vote does worst."""
    hidden = len(counts) - _MOST_CLASSES
    if hidden > 0:
        counts = sorted(counts, key=lambda row: -row["errors"] / row["rows"])[:_MOST_CLASSES]
    cells = [list(counts[0])]
    cells += [[printable(row["class"]), *(f"{n:,}" for n in [*row.values()][1:])] for row in counts]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells]
    return "\n".join(lines + [f"and {hidden:,} with lower error rates"] * (hidden > 0))


def check_outputs(args: Namespace, *inputs: Path | str | None) -> None:
    """Refuses, before any long work, an output that cannot be written or would replace an input."""
    page = getattr(args, "report", None)
    if page and args.out and page.resolve() == args.out.resolve():
        raise FileError(page, "--out and --report name the same file")
    sources = [str(source) for source in inputs if source is not None]
    sources += [source.rpartition(":")[0] for source in sources]  # As in FILE.npz:ARRAY.
    for flag, out in (("--out", args.out), ("--report", page)):
        if out is None:
            continue
        if out.is_dir():
            raise FileError(out, f"{flag} must name a file, and this is a folder")
        if not out.parent.is_dir():
            raise FileError(out.parent, f"there is no such folder for {flag}")
        if not os.access(out if out.exists() else out.parent, os.W_OK):
            raise FileError(out, "there is no permission to write it")
        if out.is_file() and any(os.path.exists(s) and out.samefile(s) for s in sources):
            raise FileError(out, f"{flag} would overwrite an input: choose another name")


def finish(args: Namespace, certificates: Certificates, sample: FileVotes) -> None:
    """Saves and prints the result. A full disk or a closed pipe does not lose both."""
    first = certificates[0]
    found, (voters, weights) = balance(certificates, sample.votes), _voters(first.weights, sample)
    test_error = None if sample.test is None else sample.test.error(first.weights)
    figures = figures_of(certificates, found, weights, test_error)
    if args.json:
        remarks = found._asdict() | {"test_error": test_error, "notes": sample.notes}
        remarks |= {"n_voters": len(first.weights), "class_counts": remarks.pop("counts")}
        if args.rules:
            remarks["rules"] = [(voters[j], weights[j]) for j in np.flatnonzero(weights).tolist()]
        text = saved.dumps(certificates, sample.recipe, **remarks)
    else:
        lines = heaviest(voters, weights, every=args.rules)
        text = "\n".join([summary(certificates, figures, found), *lines, ""])
    try:
        if args.out:
            write(args, args.out, saved.dumps(certificates, sample.recipe))
        if args.report:
            from avgbound_jax._cli.page import render

            page = render(
                certificates,
                sample.votes,
                title=args.file.name,
                figures=figures,
                classes=found.counts,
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
