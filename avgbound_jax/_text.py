"""What the text of one cell means: a gap, a number, a class or a date. And how to write one."""

import contextlib
import decimal
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from dateutil import parser

MISSING = ("NA", "N/A", "NaN", "NULL", "<NA>", "?")

_SPREADSHEET_ERROR = re.compile(r"#(n/a|div/0!|value!|ref!|name\?|num!|null!|spill!|calc!)")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)


def _pattern(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d{{1,3}})?")


_NUMBERS = {".": _pattern(".", ", '’"), ",": _pattern(",", ". '’")}
_TO_PLAIN = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}


class Number(str):
    """The text of a cell that is known to be a number. Its mark is a point, in any table."""


def tidy(text: str) -> str:
    """`text` without the differences that nobody can see."""
    if text.isascii():
        return text.replace("\0", "").strip()
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def fold(text: str) -> str:
    """`text` without letter case, the width of its characters, or runs of spaces."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("−", "-")
    return " ".join(plain.split())


def numeral(text: str, mark: str) -> str | None:
    """The number in `text` as Python would read it, given the decimal mark; None if no number."""
    if isinstance(text, Number) or (mark == "." and _PLAIN_NUMBER.fullmatch(text)):
        return text
    text = fold(text)
    return text.translate(_TO_PLAIN[mark]) if _NUMBERS[mark].fullmatch(text) else None


def mark_of(text: str) -> str | None:
    """The decimal mark that makes `text` a number: "point", "comma", or for 1,234 "either"."""
    if isinstance(text, Number) or ("." not in text and "," not in text):
        return None
    point, comma = numeral(text, "."), numeral(text, ",")
    if point and comma:
        return "either" if "," in text else None
    return "point" if point else "comma" if comma else None


def decimal_mark(texts: Collection[str]) -> str | None:
    """The mark that more of `texts` need, if any. Raises `ValueError` where either would do."""
    if not any("," in text for text in texts):
        return next(filter(None, map(mark_of, texts)), None)
    marks = list(map(mark_of, texts))
    if lead := marks.count("point") - marks.count("comma"):
        return "point" if lead > 0 else "comma"
    if "either" in marks:
        example = list(texts)[marks.index("either")]
        raise ValueError(
            f"{example!r} may hold a decimal comma or a thousands comma: "
            "pass --decimal comma or --decimal point"
        )
    return None


def key(text: str, mark: str = ".") -> str:
    """One spelling for all that mean the same: Yes and yes, or 1, +1 and 1.0."""
    number = numeral(text, mark)
    if number is None:
        return fold(text)
    exact = decimal.Context(prec=len(number))
    return f"{exact.plus(exact.normalize(decimal.Decimal(number))):f}"


def is_missing(text: str, spellings: Iterable[str]) -> bool:
    """Whether `text` is empty, a spreadsheet's error, or one of the folded `spellings`."""
    text = fold(text)
    return not text or text in spellings or bool(_SPREADSHEET_ERROR.fullmatch(text))


def as_text(text: str) -> str:
    """`text`, marked with an apostrophe if a spreadsheet would run it as a formula."""
    start = unicodedata.normalize("NFKC", text).lstrip(" ")
    harmless = _PLAIN_NUMBER.fullmatch(text.replace(",", ".", 1)) or text in ("+", "-")
    return f"'{text}" if start.startswith(_FORMULA_STARTS) and not harmless else text


def printable(text: str) -> str:
    """`text` on one line, with whatever would steer a terminal written as an escape."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


# dateutil finds a date in almost any text, so it is asked only about these three shapes.
_YEAR_FIRST = re.compile(r"\d{4}(?:[-/]|\.(?=\d+\.))(?:0?[1-9]|1[0-2])(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d.])")
_MONTH_NAME = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.I)
_MONTH_YEAR = re.compile(r"\d\d?[-/](19|20)\d\d$")
_VERSION_NUMBER = re.compile(r"(\d\.\d\d?|\d\d\.\d)\.\d\d$")
# dateutil reads GMT+0100 as POSIX does, as an hour behind. In a date it means an hour ahead.
_ZONE_BEFORE_OFFSET = re.compile(
    r"(\d:\d\d[\d.,]* ?(?:[AP]M)?) *\(?(?![AP]M)[A-Z]{1,5} ?([-+]\d[\d:]*)\)?", re.I
)
_ZONE_AFTER_OFFSET = re.compile(r"(?<=\d) ?(\([^\d()]+\)|\[[\w/+-]+\])$")  # JavaScript, Java.
# Each zone's hours ahead of UTC. Names that several places share, as CST and IST are, are left out.
_ZONES = {
    "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11,
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip

_EPOCH, _NO_YEAR = datetime(1970, 1, 1, tzinfo=UTC), datetime(1, 1, 1)


class _FixedCentury(parser.parserinfo):
    """Reads two-digit years as POSIX does, so that a date's meaning never depends on today's."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else year + (2000 if year < 69 else 1900)


_PARSER = parser.parser(_FixedCentury())


def seconds(text: str, day_first: bool, *, legacy: bool = False) -> float:
    """The seconds from 1970 to the date in `text`, or NaN if it is no date.

    `day_first` decides between 03/04/2024's two readings, and a date that is impossible in that
    order is NaN. A time is in UTC unless it states an offset or a zone, and is infinite if that
    zone's offset is unknown. A plain number is never a date.

    With `legacy`, times are read as they were for votes saved before version 3 of the format: the
    name of a zone is ignored, and GMT+0100 is an hour behind.
    """
    if ":" in text and len(text) <= 120 and not legacy:
        text = _ZONE_BEFORE_OFFSET.sub(r"\1 \2", text.replace("−", "-"))
        text = _ZONE_AFTER_OFFSET.sub("", text) if re.search(r":.*[-+]\d", text) else text
    moment = _parse(text, day_first) if 6 <= len(text) <= 60 else None
    if moment is None or moment.year < 1000:
        return math.nan
    stated = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()
    zone = None if legacy or moment.utcoffset() else moment.tzname()
    if zone is None or zone in ("UTC", "GMT", "UT", "Z"):
        return stated
    return stated - 3600 * _ZONES[zone] if zone in _ZONES else math.inf


def date_text(seconds: float) -> str:
    """The inverse of `seconds`, in ISO 8601. Midnight is left out."""
    moment = _EPOCH.replace(tzinfo=None) + timedelta(seconds=seconds)
    return moment.isoformat(" ", "seconds").removesuffix(" 00:00:00")


def _parse(text: str, day_first: bool) -> datetime | None:
    year_last = None if _VERSION_NUMBER.match(text) else _YEAR_LAST.match(text)
    if _YEAR_FIRST.match(text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)  # A hundred times as fast as dateutil.
    elif not (year_last or _MONTH_YEAR.match(text) or _MONTH_NAME.search(text)):
        return None
    try:
        moment = _PARSER.parse(
            text,
            _NO_YEAR,
            tzinfos=lambda name, offset: offset or 0,
            dayfirst=day_first and year_last is not None,
        )
        moment.utcoffset()  # Raises for an offset of a day or more.
    except (ArithmeticError, ValueError):
        return None
    # Where the order that was asked for is impossible, dateutil silently takes another.
    swapped = year_last and moment.day != int(year_last[1 if day_first else 3])
    return None if swapped else moment


# A spreadsheet may split at any of these, depending on its locale.
_NEEDS_QUOTES = re.compile(r'^$|[",;\t\r\n]')


def to_csv(columns: Mapping[str, Sequence[str]]) -> str:
    """Named columns of text as CSV in which no cell is a formula."""
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    fields = {text: _field(text) for text in set().union(*rows)}
    return "".join(",".join(map(fields.__getitem__, row)) + "\n" for row in rows)


def _field(text: str) -> str:
    text = as_text(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
