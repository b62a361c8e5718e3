"""Dates and times in the text of one cell, as numbers that can be ordered."""

import contextlib
import math
import re
from datetime import UTC, datetime, timedelta

from dateutil import parser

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

_EPOCH, _NO_YEAR = datetime(1970, 1, 1, tzinfo=UTC), datetime(1, 1, 1)


class _FixedCentury(parser.parserinfo):
    """Reads two-digit years as POSIX does, so that a date's meaning never depends on today's."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified or year > 99 else year + (2000 if year < 69 else 1900)


_PARSER = parser.parser(_FixedCentury())


def seconds(text: str, day_first: bool) -> float:
    """The seconds from 1970 to the date in `text`, or NaN if it is no date.

    `day_first` decides between 03/04/2024's two readings, and a date that is impossible in that
    order is NaN. A time is in UTC unless it states an offset. A plain number is never a date.
    """
    if ":" in text and len(text) <= 120:
        text = _ZONE_BEFORE_OFFSET.sub(r"\1 \2", text.replace("−", "-"))
        text = _ZONE_AFTER_OFFSET.sub("", text) if re.search(r":.*[-+]\d", text) else text
    moment = _parse(text, day_first) if 6 <= len(text) <= 60 else None
    if moment is None or moment.year < 1000:
        return math.nan
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()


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
