"""The sheets of a workbook, with the values that a spreadsheet would show.

openpyxl's `load_workbook` would not do. It gives either formulas or their values, hides merged
cells unless it loads every styled one, and warns about styles, which only a change to the whole
process's warning filters could silence. So its parts are called one by one.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from avgbound_jax._extras import require
from avgbound_jax._files.disk import check_bytes
from avgbound_jax._files.table import check_shape

UNSAVED = "=…"  # Stands for a formula whose value the file does not hold.

_MOST_LINES = 2**20
_TAG = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_RECALCULATE = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


class Workbook:
    """An open workbook. `sheets` names all its worksheets, and `visible` those not hidden."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        styles = require("openpyxl.styles.stylesheet", "tables").Stylesheet
        check_bytes(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        book = require("openpyxl.reader.excel", "tables").ExcelReader(file, keep_links=False)
        book.read_manifest()
        book.read_strings()
        book.read_workbook()
        self._path, self._book, self._styles = path, book, styles()
        if "xl/styles.xml" in book.valid_files:
            tree = ElementTree.fromstring(book.archive.read("xl/styles.xml"))
            self._styles = styles.from_tree(tree)
        found = [(s, part) for s, part in book.parser.find_sheets() if "chart" not in part.Type]
        self.sheets = {sheet.name: part.target for sheet, part in found}
        self.visible = [sheet.name for sheet, _ in found if sheet.state == "visible"]

    def rows(self, sheet: str) -> list[list[Any]]:
        """The rows down to the last value, each as wide as the values reach.

        Every cell of a merged range has the range's value. A cell with only a style is empty.
        """
        rows: list[list[Any]] = []
        merged: list[str] = []
        formulas: list[tuple[int, int]] = []
        width = 0
        for line, column, value, is_formula in self._cells(sheet, merged):
            if line > len(rows) or column > width:
                if line > _MOST_LINES:
                    raise ValueError(f"a sheet has at most {_MOST_LINES:,} rows")
                width = max(width, column)
                check_shape(self._path, max(line, len(rows)) - 1, width)
                rows.extend([] for _ in range(line - len(rows)))
            row = rows[line - 1]
            row.extend([None] * (column - len(row)))
            row[column - 1] = value
            if is_formula:
                formulas.append((line - 1, column - 1))
        # XlsxWriter saves every formula as 0, and asks the spreadsheet to compute it on opening.
        settings = self._book.archive.read(self._book.parser.workbook_part_name)
        if _RECALCULATE.search(settings) and all(rows[i][j] in (0, UNSAVED) for i, j in formulas):
            for i, j in formulas:
                rows[i][j] = UNSAVED
        for row in rows:
            row.extend([None] * (width - len(row)))
        _fill_merged(rows, width, merged)
        return rows

    def _cells(self, sheet: str, merged: list[str]) -> Iterator[tuple[int, int, Any, bool]]:
        """Each value with its line, its column and whether it is a formula's. Adds to `merged`."""
        parser = require("openpyxl.worksheet._reader", "tables").WorkSheetParser(
            None,
            self._book.shared_strings,
            data_only=True,
            epoch=self._book.wb.epoch,
            date_formats=self._styles.date_formats,
            timedelta_formats=self._styles.timedelta_formats,
        )
        with self._book.archive.open(self.sheets[sheet]) as source:
            for _, element in ElementTree.iterparse(source):
                if element.tag == f"{_TAG}mergeCell":
                    merged.append(element.attrib["ref"])
                elif element.tag == f"{_TAG}row":
                    parser.row_dimensions.clear()
                    line, cells = parser.parse_row(element)
                    for cell, node in zip(cells, element, strict=True):
                        value, is_formula = cell["value"], node.find(f"{_TAG}f") is not None
                        if is_formula and value is None and not _is_empty_text(node):
                            value = UNSAVED
                        if value is not None and (not isinstance(value, str) or value.strip()):
                            yield line, cell["column"], value, is_formula
                    element.clear()


def _is_empty_text(cell: ElementTree.Element) -> bool:
    return cell.get("t") == "str" and cell.find(f"{_TAG}v") is not None


def _fill_merged(rows: list[list[Any]], width: int, ranges: list[str]) -> None:
    room = len(rows) * width
    for text in ranges:
        left, top, right, bottom = require("openpyxl.utils", "tables").range_boundaries(text)
        lines, span = rows[top - 1 : bottom], min(right, width) - left + 1
        if lines and span > 0:
            if (room := room - span * len(lines)) < 0:
                raise ValueError("its merged cells overlap")
            values = [lines[0][left - 1]] * span
            for row in lines:
                row[left - 1 : left - 1 + span] = values
