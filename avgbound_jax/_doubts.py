"""The one list of doubts: what counted rows can show that would void a certificate.

Every call that counts rows gives `run_doubts` each check that its input allows. Copies raise the
bound, and any other doubt stops the call with its cause and a remedy. A doubt may look at every
row, since a refusal is always safe. The caller can waive a doubt by name, which the certificate
then records.

A doubt, a cell that cannot be read and a note on a column all take their remedy from one table.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

FrontEnd = Literal["function", "estimator", "command"]


# Each doubt's name, and what someone who waives it assumes.
DOUBTS = {
    "repeated_ids": "rows that share an id are independent",
    "copies": "equal rows are equal by chance",
    "row_counter": "no feature numbers the rows",
    "row_mixing": "the output for a row does not depend on the other rows",
    "leaks": "the voters saw neither the counted rows nor their labels",
    "inverted_mask": "the heldout mask is True where a voter never saw a row",
    "reused_rows": "the unlabelled rows are a fresh sample",
    "trained_start": "the prior's centre, or the learner's start, came from other rows",
}


class Remedy(NamedTuple):
    """Advice in each front end's words, which may name the `{column}`.

    A front end with no words of its own takes those of the functions.
    """

    function: str = ""
    estimator: str = ""
    command: str = ""


_REMEDIES = {
    "repeated_ids": Remedy(
        "count each group once by passing it as groups=, for voters that saw none of the groups",
        "count each group once with fit(X, y, groups={column!r}), or if it is a category that new "
        "rows will share, name it in `keep`",
        "count each group once with --group {column!r}, or if it is a category that new rows will "
        "share, fit with --categorical {column!r}",
    ),
    "copies": Remedy("give the votes in one piece, where copies raise the bound, or give groups"),
    "row_counter": Remedy(
        "train and certify the model without that column",
        "drop that column",
        "leave it out with --ignore {column!r}",
    ),
    "row_mixing": Remedy(
        "fit such statistics on the training rows and keep them",
        "use a step that learns such statistics in fit, as StandardScaler does",
    ),
    "leaks": Remedy(
        'give rows that it never saw, or its training rows with rows="out_of_bag" or '
        'rows="training"; check_leaks=False waives this check too',
        "give the pool unfitted, or certify a fitted model on unseen rows with certify_model",
    ),
    "inverted_mask": Remedy(
        "heldout must be True where a voter never saw a row, so pass ~heldout",
        command="save the array 'heldout' as True where a voter never saw a row",
    ),
    "reused_rows": Remedy("give further rows, which had no part in making the vote"),
    "trained_start": Remedy(
        "start from zeros or random weights, or certify the trained network with certify_trained"
    ),
    # The rest are for the cells and the columns of a table.
    "label": Remedy(
        "drop that column, or name it in `keep` if it will be known for new rows too",
        command="pass --ignore {column!r}, or --keep {column!r} if it will be known for new rows "
        "too",
    ),
    "keep": Remedy("(`keep` keeps it)", command="(--keep keeps it)"),
    "type": Remedy(
        estimator='correct it, or fit on a DataFrame with the column as astype("category")',
        command="correct it, name it with --missing, or fit with the column --categorical",
    ),
    "dates": Remedy(
        "convert the column with pandas.to_datetime",
        command="pass --dates day-first or --dates month-first",
    ),
    "order": Remedy(
        "correct it, or convert the column with pandas.to_datetime",
        command="correct it, or pass --dates if every date is in the other order",
    ),
    "zone": Remedy("write its offset, such as +05:30"),
    "free text": Remedy(command="write amounts as plain numbers, or --ignore it"),
    "unseen": Remedy(
        estimator="write the column as it was given to fit",
        command="write the column as in the table that was fitted",
    ),
    "classes": Remedy("list the classes in the risk to include it"),
}


class Note(NamedTuple):
    """A finding for the user, whose `topic` names its remedy."""

    topic: str
    text: str

    def worded(self, front: FrontEnd, column: str | None = None) -> str:
        """The text, followed by the remedy in the words of this front end."""
        remedies = _REMEDIES[self.topic]
        remedy = (getattr(remedies, front) or remedies.function).format(column=column)
        return (" " if remedy.startswith("(") else ": ").join(filter(None, [self.text, remedy]))


class DoubtError(ValueError):
    """The refusal by the doubt `name`, with what it found and in which `column`, if in one."""

    def __init__(
        self, name: str, finding: str, column: str | None = None, front: FrontEnd = "function"
    ) -> None:
        super().__init__(name, finding, column, front)

    def __str__(self) -> str:
        name, finding, column, front = self.args
        topic = "label" if name == "leaks" and column is not None else name
        advice = Note(topic, finding).worded(front, column)
        waiver = f"--waive {name}" if front == "command" else f'waive="{name}"'
        return f"{advice}. If you know that {DOUBTS[name]}, pass {waiver}"


class Finding(NamedTuple):
    """What a check saw that would void a certificate, and in which `column`, if in one."""

    text: str
    column: str | None = None


Check = Iterator[Finding | str]
"""A generator of findings, and of caveats on what it could not look at."""


def run_doubts(
    waive: str | Iterable[str], keep: Collection[str] = (), **checks: Check
) -> tuple[tuple[str, ...], list[str]]:
    """Runs the `checks`, each under its doubt's name, and returns the waivers and the caveats.

    A check that is waived never starts. A finding raises `DoubtError`, unless it is about a column
    that the user asked to `keep`, which counts as a waiver.
    """
    waived, caveats = [*waivers(waive)], list[str]()
    for name in [name for name in waivers(checks) if name not in waived]:
        for found in checks[name]:
            if isinstance(found, str):
                caveats.append(found)
            elif found.column in keep:
                waived.append(name)
            else:
                raise DoubtError(name, *found)
    return waivers(waived), list(dict.fromkeys(caveats))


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
    names: list[object] = []
    for each in given:
        names += [*each] if isinstance(each, Iterable) and not isinstance(each, str) else [each]
    for name in names:
        if name is not None and not (isinstance(name, str) and name in DOUBTS):
            raise ValueError(f"waive must name doubts among {', '.join(DOUBTS)}, got {name!r:.60}")
    return tuple(name for name in DOUBTS if name in names)


def waived_sentence(waived: Iterable[str] | None) -> list[str]:
    """What a certificate says of its waivers. A later release may know more doubts."""
    terms = [
        f"{name} (switched off, assuming that {DOUBTS[name]})" if name in DOUBTS else name
        for name in waived or ()
    ]
    return [f"The user waived these checks: {'; '.join(terms)}."] * bool(terms)
