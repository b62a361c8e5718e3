"""The one list of doubts: what counted rows can show that would void a certificate.

Every call that counts rows runs each doubt that its input allows. Copies raise the bound, and any
other doubt stops the call with its cause and a remedy. A doubt may look at every row, since a
refusal is always safe. The caller can waive a doubt by name, which the certificate then records.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

FrontEnd = Literal["function", "estimator", "command"]


class Doubt(NamedTuple):
    """What a waiver has `assumed`, and the remedy in each front end's words.

    A remedy may name the `{column}`. An empty one is that of the functions.
    """

    assumed: str
    function: str = ""
    estimator: str = ""
    command: str = ""


DOUBTS = {
    "repeated_ids": Doubt(
        "rows that share an id are independent",
        'hold out whole groups, and certify them with rows="unseen" and groups=X[{column!r}]',
        "count each group once with fit(X, y, groups={column!r})",
        "count each group once with --group {column!r}",
    ),
    "copies": Doubt("equal rows are equal by chance"),
    "row_counter": Doubt(
        "no feature numbers the rows",
        "train and certify the model without that column",
        "drop that column",
        "leave it out with --ignore {column!r}",
    ),
    "row_mixing": Doubt(
        "the output for a row does not depend on the other rows",
        "fit such statistics on the training rows and keep them",
        "use a step that learns such statistics in fit, as StandardScaler does",
    ),
    "leaks": Doubt(
        "the voters saw neither the counted rows nor their labels",
        'give rows that it never saw, or its training rows with rows="out_of_bag" or '
        'rows="training"; check_leaks=False waives this check too',
        "give the pool unfitted, or certify a fitted model on unseen rows with certify_model",
    ),
    "inverted_mask": Doubt(
        "the heldout mask is True where a voter never saw a row",
        "heldout must be True where a voter never saw a row, so pass ~heldout",
        command="save the array 'heldout' as True where a voter never saw a row",
    ),
    "reused_rows": Doubt(
        "the unlabelled rows are a fresh sample",
        "give further rows, which had no part in making the vote",
    ),
}


class DoubtError(ValueError):
    """The refusal by the doubt `name`, with what it found and in which `column`, if in one."""

    def __init__(
        self, name: str, finding: str, column: str | None = None, front: FrontEnd = "function"
    ) -> None:
        super().__init__(name, finding, column, front)

    def __str__(self) -> str:
        name, finding, column, front = self.args
        doubt = DOUBTS[name]
        remedy = (getattr(doubt, front) or doubt.function).format(column=column)
        waiver = f"--waive {name}" if front == "command" else f'waive="{name}"'
        return f"{finding}: {remedy}. If you know that {doubt.assumed}, pass {waiver}"


@contextlib.contextmanager
def worded_for(front: FrontEnd) -> Iterator[None]:
    """Gives any refusal inside its remedy in the words of this front end."""
    try:
        yield
    except DoubtError as error:
        error.args = (*error.args[:3], front)
        raise


def waivers(*given: str | Iterable[str] | None) -> tuple[str, ...]:
    """The doubts that any of `given` names, alone or in a list, in the order of `DOUBTS`."""
    names = []
    for each in given:
        names += [*each] if isinstance(each, Iterable) and not isinstance(each, str) else [each]
    for name in names:
        if name is not None and not (isinstance(name, str) and name in DOUBTS):
            raise ValueError(f"waive must name doubts among {', '.join(DOUBTS)}, got {name!r:.60}")
    return tuple(name for name in DOUBTS if name in names)


def waived_sentence(waived: Iterable[str] | None) -> list[str]:
    """What a certificate says of its waivers. A later release may know more doubts."""
    terms = [
        f"{name} (switched off, assuming that {DOUBTS[name].assumed})" if name in DOUBTS else name
        for name in waived or ()
    ]
    return [f"The user waived these checks: {'; '.join(terms)}."] * bool(terms)
