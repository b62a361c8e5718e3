"""What to bound in place of the error rate: pass one of these, or a list of them, as `risk`.

Pure and checked code both read these definitions, so they use no array library.

Classes are written as in the labels. A risk is chosen before the rows are seen, and a tie counts
against the vote in each.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Label = bool | int | float | str

LEAD_SLACK = 1e-9
"""A vote answers where it falls short of the lead by no more than this, which covers rounding."""

_LEAST_LEAD = 1e-6

_RATES: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {
    "error": lambda wrong, selected: (True, wrong),
    "error_if_selected": lambda wrong, selected: (selected, wrong & selected),
    "not_selected": lambda wrong, selected: (True, ~selected),
    "selected_and_wrong": lambda wrong, selected: (True, wrong & selected),
    "not_selected_and_right": lambda wrong, selected: (True, wrong | ~selected),
}

_JOINT_WITH_CLASS = {"in_class_and_wrong": 0.0, "not_in_class_and_right": 0.5}
"""Error rates over all rows, in which a row of another class stands at this wrong weight."""


class Rate(NamedTuple):
    """What one method bounds from above. A lower bound is an upper bound on the complement.

    Attributes:
        name: its condition and its loss.
        label: the true class of the rows that it is about; None is every class.
        predicted: selects the rows where this class wins or ties.
        lead: selects the rows where the top class leads the next by this much.
    """

    name: str = "error"
    label: Label | None = None
    predicted: Label | None = None
    lead: float | None = None

    @property
    def selects(self) -> bool:
        return self.name != "error" and self.others is None

    @property
    def others(self) -> float | None:
        """The wrong weight of the rows of other classes; None if they are not counted."""
        return _JOINT_WITH_CLASS.get(self.name)

    @property
    def counted_class(self) -> Label | None:
        """The class whose rows alone are counted; None counts every row."""
        return self.label if self.others is None else None

    def outcomes(self, wrong: Any, selected: Any) -> tuple[Any, Any]:
        """Which rows meet the condition, and which of them are a loss."""
        return _RATES[self.name if self.selects else "error"](wrong, selected)

    def wrong_weight(self, slack: Any = LEAD_SLACK) -> Any:
        """The least wrong weight at which the loss occurs, for the averaging bound."""
        if self.lead is None:
            return 0.5
        if self.name == "selected_and_wrong":
            return (1 + self.lead) / 2 - slack
        return (1 - max(self.lead, slack)) / 2  # A lead within the slack may be a tie.


class _Kind(NamedTuple):
    """What a risk's condition is on, how many classes it names (None is any), and its words."""

    condition: str | None
    n_classes: int | None
    words: str


_KINDS = {
    "error": _Kind(None, 0, "the error"),
    "class_error": _Kind("label", 1, "the error on class {classes}"),
    "balanced_error": _Kind("label", None, "the balanced error over the classes {classes}"),
    "cost": _Kind("label", None, "the cost {costs}"),
    "false_discovery": _Kind("prediction", 1, "the false discovery rate of class {classes}"),
    "selective_error": _Kind("lead", 0, "the error where the vote leads by {lead} or more"),
}


@dataclasses.dataclass(frozen=True)
class Risk:
    """What a certificate bounds. The functions of `avgbound_jax.risks` make one.

    It is hashable, so it can be a static argument of `jit`, and `str` names it in words.

    Attributes:
        name: the function that made it.
        classes: the classes that it is about.
        costs: one for each class, for "cost".
        lead: the least lead at which the vote answers, for "selective_error".
        from_rows: whether the classes are read from the counted rows.
    """

    name: str
    classes: tuple[Label, ...] = ()
    costs: tuple[float, ...] = ()
    lead: float | None = None
    from_rows: bool = False

    def __post_init__(self) -> None:
        if self.name not in _KINDS:
            raise ValueError(f"a risk's name must be one of {tuple(_KINDS)}, got {self.name!r}")
        wanted, count = _KINDS[self.name].n_classes, len(self.classes)
        if len(set(self.classes)) < count:
            raise ValueError(f"{self.name} must name each class once, got {self.classes}")
        if not (count or self.from_rows if wanted is None else count == wanted):
            need = "at least one" if wanted is None else wanted
            raise ValueError(f"{self.name} must name {need} of the classes, got {count}")
        if self.from_rows and self.name != "balanced_error":
            raise ValueError(f"{self.name} cannot read its classes from the rows")
        if len(self.costs) != count * (self.name == "cost"):
            raise ValueError(f"only cost has costs, one for each class, got {self.costs}")
        if self.costs and not (min(self.costs) >= 0 and 0 < sum(self.costs) < math.inf):
            raise ValueError(f"costs must be finite, non-negative and not all 0, got {self.costs}")

    def __str__(self) -> str:
        costs = (f"{a:.15g} times the error on class {c!r}" for c, a in self.class_costs.items())
        return _KINDS[self.name].words.format(
            classes=listed(map(repr, self.classes)) or "that occur",
            costs=f"({' plus '.join(costs)})",
            lead=self.lead,
        )

    @property
    def _condition(self) -> str | None:
        """What decides whether a row counts: "label", "prediction", "lead", or None."""
        return _KINDS[self.name].condition

    @property
    def by_class(self) -> bool:
        """Whether it is made of the errors on the rows of single classes."""
        return self._condition == "label"

    @property
    def selects(self) -> bool:
        """Whether the vote's own output decides which rows count."""
        return self._condition in ("prediction", "lead")

    @property
    def abstains(self) -> bool:
        """Whether the rows that count are those where the top class leads by enough."""
        return self._condition == "lead"

    @property
    def predicted(self) -> Label | None:
        """The class that the vote must say for a row to count, if there is one."""
        return self.classes[0] if self._condition == "prediction" else None

    @property
    def class_costs(self) -> dict[Label, float]:
        """What each class's error is multiplied by, where that is above 0."""
        if not self.by_class:
            return {}
        costs = self.costs or [1 / len(self.classes) for _ in self.classes]
        return {label: cost for label, cost in zip(self.classes, costs, strict=True) if cost}


ERROR = Risk("error")


def rates_of(risk: Risk, by_selection: bool, grouped: bool = False) -> list[Rate]:
    """The rates that make up a risk. They take equal shares of its δ.

    Args:
        risk: a risk whose classes are known.
        by_selection: whether the selected rows are independent draws, as they are for a vote that
            was fixed in advance.
        grouped: whether the units are groups. No condition then selects independent draws.
    """
    if risk.by_class and grouped:
        return [Rate(name, label) for label in risk.class_costs for name in _JOINT_WITH_CLASS]
    if not risk.selects:
        return [Rate(label=label) for label in risk.class_costs] or [Rate()]
    names = ["selected_and_wrong", "not_selected_and_right"]
    if by_selection and not grouped:
        names = ["error_if_selected"] + ["not_selected"] * (risk.lead is not None)
    return [Rate(name, None, risk.predicted, risk.lead) for name in names]


def combined(risk: Risk, rates: Sequence[Rate], values: Sequence[Any]) -> tuple[Any, Any]:
    """The risk, and the fraction answered or None, from the values of its rates.

    The risk rises with each value and the fraction falls, so upper bounds give bounds on both.
    An upper bound is never 0, so there is no 0/0.
    """
    if not rates[0].selects:
        costs = list(risk.class_costs.values()) or [1]
        if rates[0].others is not None:
            values = list(map(_wrong_share, values[::2], values[1::2]))
        return sum(cost * value for cost, value in zip(costs, values, strict=True)), None
    answered = None if risk.lead is None else 1 - values[-1]
    if rates[0].name == "error_if_selected":
        return values[0], answered
    return _wrong_share(*values), answered


def _wrong_share(wrong: Any, not_right: Any) -> Any:
    """A/(A + B), from the two joint rates A and 1 − B."""
    return wrong / (wrong + (1 - not_right))


def require_in_sample(risk: Risk) -> None:
    """Refuses, for votes with a heldout mask, a condition that the whole vote decides."""
    if risk.selects:
        raise ValueError(
            f"{risk.name} cannot be bounded out of bag, since voters that saw a row take part in "
            "selecting it: count rows that no voter saw, with no heldout mask"
        )


def checked_risk(risk: Any) -> Risk:
    """A risk that can be asked for. The result of a search for a lead may hold other leads."""
    if not isinstance(risk, Risk | None):
        raise TypeError(f"risk must come from a call such as risks.class_error(1), got {risk!r}")
    risk = risk or ERROR
    if (risk.lead is not None) != risk.abstains:
        raise ValueError(f"only selective_error takes a lead, and it needs one, got {risk!r}")
    if risk.lead is not None and not _LEAST_LEAD <= risk.lead <= 1:
        raise ValueError(f"lead must be between {_LEAST_LEAD:g} and 1, got {risk.lead}")
    return risk


def asked_risks(risk: Any) -> tuple[Risk, ...]:
    """One risk or a list of them, as a tuple."""
    risks = tuple(map(checked_risk, risk if isinstance(risk, list | tuple) else [risk]))
    if not risks:
        raise ValueError("risk is an empty list: give one risk or more")
    return risks


def require_error_rate(risks: Sequence[Risk], what: str) -> None:
    if tuple(risks) != (ERROR,):
        names = listed(risk.name for risk in risks)
        raise ValueError(f"only the error rate alone can be bounded {what}, and not {names}")


def plain_label(value: Any) -> Label:
    """A class as a risk records it: a Python number, boolean or text."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return str.__str__(value)  # An enumeration of texts gives its value.
    kind = next((kind for kind in (bool, int, float) if isinstance(value, kind)), str)
    return kind(value)


def listed(words: Iterable[str]) -> str:
    *others, last = [*words] or [""]
    return f"{', '.join(others)} and {last}" if others else last


__all__ = [
    "Risk",
    "balanced_error",
    "class_error",
    "cost",
    "error",
    "false_discovery",
    "selective_error",
]


def error() -> Risk:
    """The error rate over all rows, which is the default, for a list of several risks.

    Returns:
        The risk.
    """
    return ERROR


def class_error(label: Any) -> Risk:
    """The error on the rows of one class: 1 − recall, or for the negative class 1 − specificity.

    Args:
        label: the class.

    Returns:
        The risk.

    >>> print(class_error("yes"))
    the error on class 'yes'
    """
    return Risk("class_error", _labels([label]))


def balanced_error(classes: Iterable[Any] | None = None) -> Risk:
    """The mean of the classes' errors, in which a rare class counts as much as a common one.

    Args:
        classes: the classes. None reads them from the counted rows, so the bound says nothing of
            a class that has no row there.

    Returns:
        The risk.
    """
    if isinstance(classes, str | bytes) or not isinstance(classes, Iterable | None):
        raise TypeError(f"classes must be a list of labels, got {classes!r}")
    labels = () if classes is None else _labels(classes)
    return Risk("balanced_error", labels, from_rows=classes is None)


def cost(costs: Mapping[Any, float]) -> Risk:
    """The sum over classes of a cost times that class's error. It can be as large as their sum.

    For the expected cost of a row, multiply each cost by the class's known frequency.

    Args:
        costs: a non-negative number for each class. A class that is left out costs nothing.

    Returns:
        The risk.

    >>> print(cost({"yes": 5, "no": 1}))
    the cost (5 times the error on class 'yes' plus 1 times the error on class 'no')
    """
    if not hasattr(costs, "items"):
        raise TypeError(f'costs must map each class to its cost, as in {{"yes": 5}}, got {costs!r}')
    pairs = list(costs.items())
    return Risk("cost", _labels(c for c, _ in pairs), tuple(_number("cost", a) for _, a in pairs))


def false_discovery(label: Any) -> Risk:
    """The error on the rows where the vote says one class, which is 1 − precision.

    Args:
        label: the predicted class.

    Returns:
        The risk.
    """
    return Risk("false_discovery", _labels([label]))


def selective_error(lead: float) -> Risk:
    """The error on the rows that the vote answers. The fraction answered is bounded too.

    Args:
        lead: the vote answers where its top class has at least this much more of the weight than
            the next. It is above 0 and at most 1.

    Returns:
        The risk.
    """
    return checked_risk(Risk("selective_error", lead=_number("lead", lead)))


def _labels(values: Iterable[Any]) -> tuple[Label, ...]:
    values = list(values)
    for value in values:
        if isinstance(value, list | set | dict) or getattr(value, "ndim", 0) > 0:
            raise TypeError(f"a class must be one label, got {value!r}")
        if value is None or plain_label(value) != plain_label(value):
            raise ValueError(f"a class must not be missing, got {value}")
    return tuple(map(plain_label, values))


def _number(name: str, value: Any) -> float:
    if not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"a {name} must be one number, got {value!r}")
    return float(value)
