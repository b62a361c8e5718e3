"""The terms of a bound as a certificate records them, and the words that state them."""

import decimal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from avgbound_jax._types import Floats, Integers
from avgbound_jax.risks import Label, Risk, listed


class ComparedByValue:
    """Equality for frozen dataclasses that hold arrays."""

    def __eq__(self, other: object) -> bool:
        if other.__class__ != self.__class__:
            return NotImplemented
        names = (field.name for field in fields(self))  # type: ignore[arg-type]
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence(ComparedByValue):
    """The terms of a certificate's bound. A field that its method does not use is None.

    Attributes:
        loss: the bound with no price for complexity or confidence: the sample error, plus what
            the method charges for narrow margins.
        divergence: the complexity in nats: D, a·KL, the log-odds against the vote's counts, or
            what was recorded of a network.
        share: the part of δ that the bound's event received.
        n_draws: N.
        n_wrong: k, the number of wrong draws that counts as a loss.
        strength: B, the urn's concentration; None is the product prior P^N.
        slope: λ of Catoni's form; None is the kl form.
        radius: a bound on ‖q − p‖₁, for "near_prior".
        digest: of weights given to `certify`, since some of its bounds hold for others too.
        counts: (M,) how often each voter takes part, for "single_voter", "occam" and "drawn".
        posterior: (M,) the q that drew the counts, in multiples of 2⁻³².
        n_trials: R, the number of votes or networks drawn, or a learner's settings times stops.
        key: the random key of the draws, in hexadecimal.
        trial: which of the R draws this is.
        prior_rows: the rows that the prior was fitted on, which the bound leaves out.
        out_of_bag: whether each voter was judged on its held-out rows alone.
        means: (K, d) centres of the Gaussian posterior's components, for "gaussian".
        covariances: their covariances: (K,) isotropic, (K, d) diagonal or (K, d, d).
        mixture: (K,) their weights.
        stand_in: (M,) the weights of the stand-in, for "stand_in". It was fitted on `prior_rows`,
            and `loss` is its error on the others.
        n_unlabelled: the number of unlabelled rows.
        n_disagreements: on how many of them the vote and the stand-in differ, or either ties.
        unlabelled_fingerprint: a digest of the votes on them.
        parameters: a digest of a trained model's parameters.
        picked: the rows that a learner picked. `loss` is then the share of the counted rows that
            are picked or lost.
        representatives: with groups, the one row of each that such a learner could pick.
    """

    loss: float
    divergence: float
    share: float
    n_draws: int | None = None
    n_wrong: int | None = None
    strength: float | None = None
    slope: float | None = None
    radius: float | None = None
    digest: str | None = None
    counts: Integers | None = None
    posterior: Floats | None = None
    n_trials: int | None = None
    key: str | None = None
    trial: int | None = None
    prior_rows: Integers | None = None
    out_of_bag: bool = False
    means: Floats | None = None
    covariances: Floats | None = None
    mixture: Floats | None = None
    stand_in: Floats | None = None
    n_unlabelled: int | None = None
    n_disagreements: int | None = None
    unlabelled_fingerprint: str | None = None
    parameters: str | None = None
    picked: Integers | None = None
    representatives: Integers | None = None


class Voter(NamedTuple):
    """A kind of voter, as a certificate speaks of it.

    Attributes:
        name: what `Certificate.voters` gives.
        noun: what the sentence calls it.
        unseen: what is assumed about the counted rows.
        recorded: the sentences on its terms, and on those that `verify` takes on trust.
    """

    name: str
    noun: str = "vote"
    unseen: str = "the voters and the prior never saw them"
    recorded: Callable[[Evidence], list[str]] = lambda terms: []


POOL = Voter("pool")
UNSEEN_NETWORK = Voter("network", "network", "the network never saw them")


@dataclass(frozen=True, kw_only=True)
class Part:
    """The bound on one of the rates that make up a risk.

    Attributes:
        rate: "error", "error_if_selected", "not_selected", "selected_and_wrong" or
            "not_selected_and_right". The selected rows are those that the vote answers, or those
            where it says the risk's class.
        label: the class whose rows are counted; None is every class.
        bound: the generalization bound on that rate.
        sample_rate: the rate on the counted units.
        n_units: how many rows, or groups, were counted.
        method: the argument that gave the bound, or "no_rows" for the bound 1 on no unit.
        evidence: the terms of the bound.
    """

    rate: str
    label: Label | None = None
    bound: float
    sample_rate: float
    n_units: int
    method: str
    evidence: Evidence


@dataclass(frozen=True, kw_only=True)
class Count:
    """The fields of a `Certificate` that depend on which rows are counted."""

    bound: float
    method: str
    evidence: Evidence
    parts: tuple[Part, ...] | None = None
    answered: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Copies(ComparedByValue):
    """The copies that raised a certificate's bound.

    Attributes:
        rows: the rows that the second count leaves out.
        unlabelled: the unlabelled rows that it leaves out, if there are any.
        counts: the bound on all rows, and that on the distinct ones. The certificate has the worse
            of each figure. A threshold passes its test on both, and records neither.
    """

    rows: Integers
    unlabelled: Integers | None = None
    counts: tuple[Count, ...] = ()


_CLASSES_SHOWN = 6


def rounded(number: float, rounding: str = decimal.ROUND_CEILING, scale: int = 1) -> str:
    context = decimal.Context(prec=4, rounding=rounding)
    return f"{context.multiply(decimal.Decimal(str(number)), scale).normalize():f}"


def percent_up(bound: float) -> str:
    """A bound as a percentage, rounded up to four figures so that the quoted number holds too."""
    return f"{rounded(bound, scale=100)}%"


def percent_down(bound: float) -> str:
    """The same for a lower bound."""
    return f"{rounded(bound, decimal.ROUND_FLOOR, 100)}%"


def quantity(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * (count != 1)}"


def confidence(delta: float) -> str:
    """1 − δ as an exact percentage."""
    with decimal.localcontext(prec=200):
        return f"{(100 * (1 - decimal.Decimal(str(delta)))).normalize():f}%"


def sample(n_rows: int, n_groups: int | None) -> tuple[str, str]:
    """The size of a sample, and the name of its independent units."""
    if n_groups:
        return f"{quantity(n_rows, 'row')} in {quantity(n_groups, 'group')}", "groups"
    return quantity(n_rows, "row"), "rows"


def figure(risk: Risk | None, bound: float) -> str:
    """A bound as it is quoted. A cost is no percentage."""
    return rounded(bound) if risk and risk.costs else percent_up(bound)


def claim(
    risk: Risk | None,
    bound: float,
    answered: float | None,
    grouped: bool,
    parts: Sequence[Part] | None = None,
    noun: str = "vote",
) -> str:
    """What is bounded, and by how much."""
    rows = "rows of new groups" if grouped else "new rows"
    if risk is None:
        return f"this {noun} errs on at most {percent_up(bound)} of {rows}"
    if grouped and any(part.rate == "error" and part.label is not None for part in parts or ()):
        return (
            f"for this {noun}, {risk} is at most {figure(risk, bound)} when a class's error is "
            "taken within each new group that has the class and then averaged (the error on a "
            "random row of the class may be far higher)"
        )
    text = f"for this {noun} on {rows}, {risk} is at most {figure(risk, bound)}"
    if answered is not None:
        text += f", and it answers at least {percent_down(answered)} of those rows"
    return text


def class_counts(parts: Sequence[Part], unit: str) -> list[str]:
    """How many units each class had, and its own bound. Many classes are left to `parts`."""
    shown = [
        f"{quantity(part.n_units, unit)} of class {part.label!r}"
        + f" (error at most {percent_up(part.bound)})" * (len(parts) > 1)
        for part in parts
        if part.rate == "error"
        and part.label is not None
        and (len(parts) <= _CLASSES_SHOWN or not part.n_units)
    ]
    return [f"It counts {listed(shown)}."] * bool(shown)


def stopping(anytime: bool, grouped: bool) -> str:
    """What a certificate assumes of how its sample came to end."""
    units = "groups" if grouped else "rows"
    if not anytime:
        return f"The number of {units} must have been fixed beforehand."
    return (
        f"It is an anytime bound: it holds for every number of {units} at once, so "
        f"{'whole ' * grouped}{units} may be added until it is low enough, if the voters and the "
        "prior stay the same."
    )


def out_of_sight(grouped: bool) -> str:
    """What no call can see. A search that does not route `groups` drops them in silence."""
    return (
        f"It {'' if grouped else 'was given no groups, and '}cannot see whether any preprocessing, "
        "or an offset such as base_margin, was fitted on these rows."
    )


def copies(found: Copies | None) -> list[str]:
    if found is None:
        return []
    count = len(found.rows) + (0 if found.unlabelled is None else len(found.unlabelled))
    return [
        f"It is the worse of the results with and without {quantity(count, 'row')} found to be "
        "exact copies of others."
    ]


def assumptions(risk: Risk, every_lead: bool, grouped: bool = False) -> list[str]:
    """What a risk assumes beyond independent units that the voters never saw."""
    if risk.from_rows:
        return [
            "The classes were read from these rows, so it says nothing of a class that they lack."
        ]
    if risk.by_class:
        return ["The groups must not have been drawn class by class."] * grouped
    notes = ["The rows must not have been drawn class by class."]
    if every_lead and risk.lead is not None:
        notes.append("The bounds for these weights hold for every lead at once.")
    elif risk.lead is not None:
        notes.append("The lead must have been chosen without looking at them.")
    return notes
