"""From a claim to a certificate: count the rows, apply the methods, and keep the lowest bound."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from avgbound_jax._types import Integers
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.evidence import Copies, Count, Evidence, Part
from avgbound_jax.certificates.methods import METHODS
from avgbound_jax.certificates.methods.method import Block, Claim, Method
from avgbound_jax.certificates.numerics import rounded_up
from avgbound_jax.certificates.votes.ballots import AnyVotes, Rows, Sums, Votes, tally
from avgbound_jax.certificates.votes.units import copied_rows, units
from avgbound_jax.risks import ERROR, Risk, combined, rates_of


def as_asked(results: Sequence[Any], risk: Any) -> Any:
    """A tuple of results for a list of risks, and the one result otherwise."""
    return tuple(results) if isinstance(risk, list | tuple) else results[0]


SUM_ROUNDING = 1 + 1e-12
"""Takes a bound that combines several others past the rounding error of doing so."""


class Candidate(NamedTuple):
    """One method's bound on one rate of a vote, with that rate on the `n_units` counted."""

    bound: float
    method: str
    claim: Claim
    evidence: Evidence
    error: float
    n_units: int


class Assessment(NamedTuple):
    """A vote's best candidate for each rate of a risk, one of `n_risks` that share `delta`."""

    risk: Risk
    parts: Sequence[Candidate]
    delta: float
    n_risks: int = 1

    @property
    def bounds(self) -> tuple[float, float | None]:
        """The bound on the risk, and the lower bound on the fraction answered or None."""
        rates, bounds = [part.claim.rate for part in self.parts], [p.bound for p in self.parts]
        bound, answered = combined(self.risk, rates, bounds)
        if len(rates) > 1 or self.risk.costs:
            bound = min(bound * SUM_ROUNDING, math.fsum(self.risk.costs) or 1.0)
        return bound, answered


def part_claims(claim: Claim, risk: Risk, n_risks: int = 1) -> list[Claim]:
    """A claim for each rate of a risk. Risks divide δ equally, and so do the rates of each."""
    rates = rates_of(risk, by_selection=claim.plan == "prior", grouped=claim.grouped)
    delta = claim.delta / (n_risks * len(rates))
    return [dataclasses.replace(claim, delta=delta, rate=rate) for rate in rates]


def count_rows(
    claim: Claim, methods: Sequence[Method], votes: Any, counted: Integers | None = None
) -> Sums:
    """The methods' sums over the `counted` rows, or all of them. They add up across batches."""
    votes, counted = units(votes, claim.rate.counted_class, counted)

    def count(rows: Rows) -> Sums:
        block = Block(claim, votes, rows)
        return _merged(method.count(block) for method in methods)

    return tally(votes, count, counted)


def count_pool(
    claim: Claim, methods: Sequence[Method], votes: Any, counted: Integers | None = None
) -> Sums:
    """The sums that do not depend on the vote, each counted once."""
    counters = {method.count_pool for method in methods if method.count_pool}
    if counters:
        votes, rows = units(votes, claim.rate.counted_class, counted)
        if rows is not None and not len(rows):
            return {}
        is_whole = claim.rate.counted_class is None and counted is None
        votes = votes if is_whole or rows is None else votes.only(rows)
    return _merged(count(votes, claim.prior, claim.rate) for count in counters)


def candidates(claim: Claim, methods: Sequence[Method], sums: Sums) -> Iterator[Candidate]:
    if not (n_units := round(sums.get("rows", 0))):
        nothing = Evidence(loss=1.0, divergence=0.0, share=0.0)
        yield Candidate(1.0, "no_rows", claim, nothing, 1.0, 0)
        return
    error, sums = min(float(sums["errors"] / n_units), 1.0), sums | {"rows": n_units}
    for method in methods:
        if found := method.bound(claim, sums):
            yield Candidate(rounded_up(found[0]), method.name, claim, found[1], error, n_units)


def best(found: Iterable[Candidate]) -> Candidate:
    """The lowest bound, or the first of equals. Their shares of δ must come from one plan."""
    return min(found, key=lambda candidate: candidate.bound)


def certificate(
    found: Assessment,
    n_rows: int,
    fingerprint: str,
    error: float | None = None,
    n_groups: int | None = None,
    **details: Any,
) -> Certificate:
    """The one place that makes a `Certificate`.

    `error` is the sample error, where the counted rate is something else. `details` are further
    fields of the evidence.
    """
    first, (bound, answered) = found.parts[0], found.bounds
    claim, plain = first.claim, found.risk == ERROR and found.n_risks == 1 and n_groups is None
    return Certificate(
        bound=bound,
        weights=claim.weights.copy(),
        sample_error=first.error if error is None else error,
        method=first.method,
        delta=found.delta,
        prior=claim.prior if claim.prior.size else None,
        n_rows=n_rows,
        fingerprint=fingerprint,
        table=claim.table.version,
        plan=claim.plan,
        evidence=dataclasses.replace(first.evidence, **details),
        risk=None if found.risk == ERROR else found.risk,
        parts=None if plain else tuple(map(_part, found.parts)),
        answered=answered,
        n_groups=n_groups,
        anytime=claim.table.is_anytime,
        n_risks=found.n_risks if found.n_risks > 1 else None,
    )


def other_rows(votes: AnyVotes, spent: Integers | None) -> Integers | None:
    return None if spent is None else np.delete(np.arange(votes.n_rows), spent)


def learned_certificate(
    found: Assessment, votes: Votes, spent: Integers | None, key: str
) -> Certificate:
    """The certificate of a search, whose `key` may have set `spent` rows aside for the prior."""
    details: dict[str, Any] = {"out_of_bag": votes.heldout is not None}
    if spent is not None:
        details["prior_rows"] = spent
    if spent is not None or any(part.evidence.key for part in found.parts):
        details["key"] = key
    error = votes.error(found.parts[0].claim.weights)
    sample = votes.n_rows, votes.fingerprint(), error, votes.n_groups
    usual, copies = certificate(found, *sample, **details), copied_rows(votes, spent)
    if spent is not None:
        copies = np.setdiff1d(copies, spent)
    if len(copies):
        counted = other_rows(votes, copies if spent is None else np.union1d(copies, spent))
        own = [(x.claim, [METHODS[x.method]] if x.n_units else []) for x in found.parts]
        parts = [assess(claim, methods, votes, counted) for claim, methods in own]
        distinct = certificate(found._replace(parts=parts), *sample, **details)
        usual = larger(usual, distinct, Copies(rows=copies))
    return dataclasses.replace(usual, waived=votes.screened.waived)


def assess(
    claim: Claim, methods: Sequence[Method], votes: Any, counted: Integers | None
) -> Candidate:
    """The methods' lowest bound on the `counted` rows."""
    sums = count_pool(claim, methods, votes, counted) | count_rows(claim, methods, votes, counted)
    return best(candidates(claim, methods, sums))


def larger(usual: Certificate, distinct: Certificate, copies: Copies) -> Certificate:
    """The worse of each figure in a vote's certificates on all rows and on the distinct ones."""
    both = usual, distinct
    worse = max(both, key=lambda each: each.bound)
    pairs = zip(usual.parts or (), distinct.parts or (), strict=True)
    parts = tuple(max(pair, key=lambda part: part.bound) for pair in pairs) or None
    if worse is usual and parts == usual.parts:
        return usual
    names = [field.name for field in dataclasses.fields(Count)]
    counts = tuple(Count(**{name: getattr(each, name) for name in names}) for each in both)
    return dataclasses.replace(
        worse,
        parts=parts,
        answered=None if usual.answered is None else min(x.answered or 0.0 for x in both),
        copies=dataclasses.replace(copies, counts=counts),
    )


def _part(found: Candidate) -> Part:
    return Part(
        rate=found.claim.rate.name,
        label=found.claim.rate.label,
        bound=found.bound,
        sample_rate=found.error,
        n_units=found.n_units,
        method=found.method,
        evidence=found.evidence,
    )


def _merged(parts: Iterable[Sums]) -> Sums:
    return {name: value for part in parts for name, value in part.items()}
