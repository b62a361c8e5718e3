"""The commands that read a user's files. Only a search for weights imports JAX."""

import dataclasses
import json
import sys
from argparse import Namespace
from pathlib import Path

from avgbound_jax import sweeps
from avgbound_jax._cli import report
from avgbound_jax._cli.report import check_outputs, finish, write
from avgbound_jax._doubts import DOUBTS
from avgbound_jax._text import to_csv
from avgbound_jax._types import Floats
from avgbound_jax.certificates.audit.verification import verify as verify_certificate
from avgbound_jax.risks import error
from avgbound_jax.tables import fitted, saved
from avgbound_jax.tables.fitted import TableOptions, fit_file
from avgbound_jax.tables.fitting.goal import Certificates, Goal, require_met
from avgbound_jax.tables.fitting.pipeline import Plan
from avgbound_jax.tables.predictions import Rule, predict_file
from avgbound_jax.tables.reading.table import Dialect, FileError
from avgbound_jax.tables.samples import FileVotes, Recipe, as_labels, require_classes
from avgbound_jax.tables.voter_files import read_votes, read_weights

_DAY_FIRST = {"day-first": True, "month-first": False}


def certify(args: Namespace) -> None:
    check_outputs(args, args.file, args.weights, args.prior)
    goal, sample = _read_voters(args)
    weights, prior = _masses(args.weights, sample), _masses(args.prior, sample)
    report.note(sample.notes)
    certificates = goal.certify(sample.votes, weights, args.anytime, prior=prior, delta=args.delta)
    require_met(certificates)
    finish(args, certificates, sample)


def learn(args: Namespace) -> None:
    check_outputs(args, args.file, args.prior)
    goal, sample = _read_voters(args)
    prior = _masses(args.prior, sample)
    report.note(sample.notes)
    search = {"method": args.method, "prior_fraction": args.prior_fraction, "delta": args.delta}
    sweeps.use_compilation_cache()
    finish(args, goal.learn(args.seed, sample.votes, prior=prior, **search), sample)


def fit(args: Namespace) -> None:
    check_outputs(args, args.file)
    # Cuts and searches belong to trees and stumps, so without --voters they choose trees.
    for_trees = args.cuts or args.method or args.prior_fraction
    if args.voters == "mixed" and for_trees:
        raise ValueError("--cuts, --method and --prior-fraction need --voters trees or stumps")
    plan = Plan(
        pool=args.voters or ("trees" if for_trees else Plan.pool),
        fraction=args.set_aside,
        n_cuts=args.cuts,
        method=args.method,
        prior_fraction=args.prior_fraction,
        goal=_goal(args),
        delta=args.delta,
        seed=args.seed,
    )
    if plan.searches:
        sweeps.use_compilation_cache()
    day_first = _DAY_FIRST.get(args.dates)
    options = TableOptions(day_first, args.ignore, args.keep, args.categorical, args.waive)
    certificates, sample = fit_file(args.file, _recipe(args, Recipe()), plan, options)
    report.note(sample.notes)
    finish(args, certificates, sample)


def predict(args: Namespace) -> None:
    check_outputs(args, args.file, args.saved)
    certificates, recipe = _load(args.saved)
    require_met(certificates)
    recipe = _recipe(args, dataclasses.replace(recipe, dialect=recipe.dialect.for_new_rows()))
    options = {"array": args.array, "copy": args.copy, "day_first": _DAY_FIRST.get(args.dates)}
    cert = certificates[0]
    rule = Rule(cert.weights, Goal.of(certificates), recipe.dialect.match)
    found = predict_file(args.file, recipe, rule, **options)
    if n_unanswered := found.classes.count(None):
        found.notes.append(f"the vote abstains on {n_unanswered:,} of {len(found.classes):,} rows")
    found.notes.extend(
        f"the bound on {risk} is for answering every row, so it does not cover these predictions"
        for risk in rule.goal.risks
        if rule.goal.abstains and not risk.abstains
    )
    report.note(found.notes)
    text = to_csv(found.copied | {"prediction": [name or "" for name in found.classes]})
    if args.out:
        write(args, args.out, text)
    if args.json:
        result = {"bound": cert.bound, "predictions": found.classes, "columns": found.copied}
        print(json.dumps(result | _risks(certificates) | {"notes": found.notes}))
    elif not args.out:
        sys.stdout.buffer.write(text.encode())


def verify(args: Namespace) -> None:
    certificates, recipe = _load(args.saved)
    recipe = _recipe(args, recipe)
    if not recipe.is_fitted:
        # The doubts were for the command that certified. This one checks its arithmetic.
        sample = read_votes(args.file, recipe, ignore=args.ignore, keep=args.keep, waive=DOUBTS)
    else:
        sample = fitted.read_fitted(args.file, recipe)
    votes = _named(sample, Goal.of(certificates)).votes
    for cert in certificates:
        verify_certificate(cert, votes)
    report.note(sample.notes)
    if args.json:
        cert = certificates[0]
        result = {"verified": True, "bound": cert.bound, "delta": cert.delta, "waived": cert.waived}
        print(json.dumps(result | _risks(certificates)))
    else:
        print(f"Verified: the certificate matches the file.\n\n{report.statement(*certificates)}")


def _risks(certificates: Certificates) -> dict[str, object]:
    """For `--json`: what each bound is on, unless that is just the error rate."""
    found = [{"risk": str(cert.risk or error()), "bound": cert.bound} for cert in certificates]
    return {} if Goal.of(certificates).is_plain else {"risks": found}


def _goal(args: Namespace) -> Goal:
    if None in args.risk and (args.target is None or len(args.risk) > 1):
        raise ValueError("--risk selective-error needs a lead, such as :0.3, or --target alone")
    goal = Goal.asked([risk for risk in args.risk if risk] or None, args.target)
    if goal.needs_leads and getattr(args, "abstain", False):
        raise ValueError("--abstain counts a gap as a wrong answer, so it allows no threshold")
    return goal


def _read_voters(args: Namespace) -> tuple[Goal, FileVotes]:
    goal, recipe = _goal(args), _recipe(args, Recipe(abstain=args.abstain))
    sample = read_votes(args.file, recipe, ignore=args.ignore, keep=args.keep, waive=args.waive)
    sample = _named(sample, goal)
    require_classes(args.file, sample.votes.classes, goal)
    return goal, sample


def _named(sample: FileVotes, goal: Goal) -> FileVotes:
    labels = as_labels(sample.votes.classes, goal, sample.recipe.dialect.match)
    return sample._replace(votes=sample.votes.having(classes=labels))


def _masses(source: str | None, sample: FileVotes) -> Floats | None:
    return None if source is None else read_weights(source, sample.recipe.columns)


def _recipe(args: Namespace, recipe: Recipe) -> Recipe:
    """`recipe`, overruled by the options that were given."""
    given = {name: value for name, value in vars(args).items() if value not in (None, [])}
    dialect = {f.name: given[f.name] for f in dataclasses.fields(Dialect) if f.name in given}
    rest = {name: given[name] for name in ("label", "positive", "group") if name in given}
    return dataclasses.replace(
        recipe, dialect=dataclasses.replace(recipe.dialect, **dialect), **rest
    )


def _load(path: Path) -> tuple[Certificates, Recipe]:
    certificates, recipe = saved.load(path)
    if certificates[0].voters == "linear":
        raise FileError(path, "this certificate is for linear voters, which only Python can apply")
    if recipe is not None and recipe.is_fitted:
        try:
            fitted.load_voters(recipe)
        except ValueError as cause:
            raise FileError(path, f"the vote is damaged: {cause}") from None
    return certificates, recipe or Recipe()
