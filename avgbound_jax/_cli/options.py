"""Options that several commands share, and the checks of their values."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from avgbound_jax._cells import MISSING
from avgbound_jax._doubts import DOUBTS

NUMBERS = "a list such as 2,1,1, or a file: text, .npy or FILE.npz:ARRAY"


def add_dates(parser: argparse.ArgumentParser) -> None:
    meaning = "how to read 03/04/2024, where the dates do not show it"
    parser.add_argument("--dates", choices=("day-first", "month-first"), help=meaning)


def add_voters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--prior", help=f"{NUMBERS} (default: uniform)")
    add_positive(parser)
    parser.add_argument("--abstain", action="store_true", help="count a missing vote as wrong")


def add_positive(group: Any) -> None:
    meaning = "voters give numbers in [-1, 1], and positive ones mean this class"
    group.add_argument("--positive", metavar="CLASS", help=meaning)


def add_search(parser: argparse.ArgumentParser) -> None:
    method = parser.add_argument("--method", metavar="NAME")
    # Given to add_argument, these would be read at once.
    method.choices, method.help = _Methods(), "give all of delta to one method: %(choices)s"
    parser.add_argument(
        "--prior-fraction",
        type=fraction,
        metavar="FRACTION",
        help="spend this fraction of the rows on learning the prior",
    )
    add_seed(parser)


def add_seed(parser: argparse.ArgumentParser) -> None:
    meaning = "keys any split, with a digest of the rows (default: 0); K seeds need delta / K"
    parser.add_argument("--seed", type=_seed_value, default=0, metavar="N", help=meaning)


def add_certificate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--delta", type=fraction, default=0.05, help="chance that the bound fails (default: 0.05)")
    add("--out", type=Path, metavar="FILE", help="save the vote and its certificate as JSON")
    add("--report", type=Path, metavar="FILE", help="write one HTML page for a reviewer")
    add("--rules", action="store_true", help="list every voter or rule that has weight")
    meaning = "switch off this check on the rows, which the certificate then says: %(choices)s"
    add("--waive", action="append", default=[], choices=DOUBTS, metavar="NAME", help=meaning)
    add_columns(parser)
    add_dialect(parser)


def add_columns(group: Any) -> None:
    group.add_argument("--label", metavar="COLUMN", help="the true classes (default: label)")
    meaning = "rows that share a value here, such as a patient's, stay together and count once"
    group.add_argument("--group", metavar="COLUMN", help=meaning)
    add_repeatable(group, "--ignore", "leave this column out")
    add_repeatable(group, "--keep", "use this column though it looks like an id or the label")


def add_dialect(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table").add_argument
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a row names the columns; without one they are 1, 2, 3 and so on",
    )
    meaning = "the sheet of a workbook (default: the first that has the columns)"
    add("--sheet", metavar="NAME", help=meaning)
    add("--encoding", type=_encoding, metavar="NAME", help="(default: UTF-8, or Windows-1252)")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, where it is unclear")
    add("--match", choices=("exact", "loose"), help="whether a and A, or 01 and 1, differ")
    add(
        "--missing",
        action="append",
        metavar="TEXT",
        help=f"a spelling of a missing cell; repeatable (default: {' '.join(MISSING)})",
    )


def add_repeatable(group: Any, flag: str, meaning: str) -> None:
    group.add_argument(
        flag, action="append", default=[], metavar="COLUMN", help=f"{meaning}; repeatable"
    )


class _Methods:
    """The names of the methods, read only when they are needed, since they load SciPy."""

    def __iter__(self) -> Iterator[str]:
        from avgbound_jax._certificates.methods import LEARNABLE

        return iter(LEARNABLE)


def _checked(convert: Callable[[str], Any], test: Callable[[Any], Any], rule: str) -> Any:
    def parse(text: str) -> Any:
        try:
            if test(value := convert(text)):
                return value
        except (LookupError, ValueError):
            pass
        raise argparse.ArgumentTypeError(f"must be {rule}, got {text!r}")

    return parse


fraction = _checked(float, lambda x: 0 < x < 1, "a number strictly between 0 and 1")
count = _checked(int, lambda n: 1 <= n <= 1000, "a whole number from 1 to 1000")
_seed_value = _checked(int, lambda n: 0 <= n < 2**31, "a whole number from 0 to 2147483647")
_encoding = _checked(str, "a".encode, "the name of a text encoding, such as cp1251")
