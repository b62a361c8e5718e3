"""What the text of one cell means."""

import decimal
import re
import unicodedata
from collections.abc import Collection, Iterable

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
