"""The words in which a certificate states a risk or groups, and what they assume."""

import decimal
from collections.abc import Sequence

from avgbound_jax._bounds.risk import Risk, listed
from avgbound_jax._certificates.evidence import Copies, Part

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


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * (count != 1)}"


def confidence(delta: float) -> str:
    """1 − δ as an exact percentage."""
    with decimal.localcontext(prec=200):
        return f"{(100 * (1 - decimal.Decimal(str(delta)))).normalize():f}%"


def sample(n_rows: int, n_groups: int | None) -> tuple[str, str]:
    """The size of a sample, and the name of its independent units."""
    if n_groups:
        return f"{counted(n_rows, 'row')} in {counted(n_groups, 'group')}", "groups"
    return counted(n_rows, "row"), "rows"


def figure(risk: Risk | None, bound: float) -> str:
    """A bound as it is quoted. A cost is no percentage."""
    return rounded(bound) if risk and risk.costs else percent_up(bound)


def claim(
    risk: Risk | None,
    bound: float,
    answered: float | None,
    grouped: bool,
    parts: Sequence[Part] | None = None,
) -> str:
    """What is bounded, and by how much."""
    rows = "rows of new groups" if grouped else "new rows"
    if risk is None:
        return f"this vote errs on at most {percent_up(bound)} of {rows}"
    if grouped and any(part.rate == "error" and part.label is not None for part in parts or ()):
        return (
            f"for this vote, {risk} is at most {figure(risk, bound)} when a class's error is "
            "taken within each new group that has the class and then averaged (the error on a "
            "random row of the class may be far higher)"
        )
    text = f"for this vote on {rows}, {risk} is at most {figure(risk, bound)}"
    if answered is not None:
        text += f", and it answers at least {percent_down(answered)} of those rows"
    return text


def class_counts(parts: Sequence[Part], unit: str) -> list[str]:
    """How many units each class had, and its own bound. Many classes are left to `parts`."""
    shown = [
        f"{counted(part.n_units, unit)} of class {part.label!r}"
        + f" (error at most {percent_up(part.bound)})" * (len(parts) > 1)
        for part in parts
        if part.rate == "error"
        and part.label is not None
        and (len(parts) <= _CLASSES_SHOWN or not part.n_units)
    ]
    return [f"It counts {listed(shown)}."] * bool(shown)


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
        f"It is the worse of the results with and without {counted(count, 'row')} found to be "
        "exact copies of others."
    ]


def assumptions(risk: Risk, every_lead: bool, grouped: bool = False) -> list[str]:
    """What a risk assumes beyond independent units that the voters never saw."""
    if risk.from_rows:
        return [
            "The classes were read from these rows, so it says nothing of a class that they lack."
        ]
    if risk._condition == "label":
        return ["The groups must not have been drawn class by class."] * grouped
    notes = ["The rows must not have been drawn class by class."]
    if every_lead and risk.lead is not None:
        notes.append("The bounds for these weights hold for every lead at once.")
    elif risk.lead is not None:
        notes.append("The lead must have been chosen without looking at them.")
    return notes
