"""The bytes and the text of a file, a pipe or standard input, within a limit."""

import io
import logging
import re
from pathlib import Path

MAX_TEXT_BYTES = 256 * 2**20

_CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")
_NOT_TEXT = (
    "this is binary, or UTF-16 with no byte-order mark: save it as UTF-8, as a workbook named "
    ".xlsx or as Parquet named .parquet; a pickle is never loaded"
)

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # It logs on empty text.


class FileError(ValueError):
    """A file cannot be used as it is. The message names the file, the cause and the remedy."""

    def __init__(self, path: Path, problem: str, line: int | None = None) -> None:
        name = "standard input" if str(path) == "-" else path
        super().__init__(f"{name}{'' if line is None else f', line {line}'}: {problem}")


def read_text(path: Path, encoding: str | None = None) -> tuple[str, list[str]]:
    """The text of a plain or compressed file, and a note if it was read as Windows-1252."""
    from bs4 import UnicodeDammit

    allowed = [encoding] if encoding else ["utf-8", "cp1252"]
    # Latin-1 decodes any bytes, so with it last the library never goes on to guess.
    found = UnicodeDammit(data := _read_bytes(path), user_encodings=[*allowed, "latin-1"])
    text, marked = found.unicode_markup or "", found.detector.sniffed_encoding
    allowed = [marked] if marked else allowed
    if len(_CONTROL.findall(head := text[:1000].rstrip("\0"))) > len(head) / 20:
        raise FileError(path, _NOT_TEXT)
    if text and found.original_encoding not in map(found.find_codec, allowed):
        raise FileError(path, f"this is not {' or '.join(allowed)} text: pass its --encoding")
    if not text or text.isspace():
        raise FileError(path, "the file is empty")
    if encoding or found.original_encoding != "cp1252":
        return text, []
    _refuse_mixed(path, data)
    return text, ["the file is not UTF-8, so it was read as Windows-1252; --encoding names another"]


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise FileError(path, f"more than {MAX_TEXT_BYTES >> 20} MiB of text, which is the limit")


def _refuse_mixed(path: Path, data: bytes) -> None:
    """Otherwise one stray byte would change what the letters on all the other lines mean."""
    first: dict[bool, int] = {}
    for number, line in enumerate(io.BytesIO(data), 1):
        if not line.isascii():
            first.setdefault(line.decode(errors="ignore").encode() == line, number)
    if len(first) > 1:
        problem = f"this line is not UTF-8, and line {first[True]} is"
        raise FileError(
            path, f"{problem}: save it in one encoding, or pass --encoding", first[False]
        )


def _read_bytes(path: Path) -> bytes:
    from xopen import xopen

    with xopen(str(path), "rb", threads=0) as file:
        try:
            data = file.read(MAX_TEXT_BYTES + 1)
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor has exceptions of its own.
            raise FileError(path, f"the compressed file is damaged ({error})") from None
    check_bytes(path, len(data))
    return data
