import codecs
import gzip
import lzma

import numpy as np
import pytest

from avgbound_jax import _text as cells
from avgbound_jax.certificates.votes.kinds import hard_votes, real_votes
from avgbound_jax.tables.reading import table
from avgbound_jax.tables.reading import table as disk
from avgbound_jax.tables.reading.reader import Reader
from avgbound_jax.tables.reading.table import Dialect
from avgbound_jax.tables.samples import Recipe
from avgbound_jax.tables.voter_files import read_votes

RNG = np.random.default_rng(0)
LABELS = RNG.choice([-1, 1], 30)
PREDICTIONS = np.where(RNG.random((30, 3)) < 0.75, LABELS[:, None], -LABELS[:, None])
HEADER = "tree,svm,knn,label"
ROWS = [",".join(map(str, row)) for row in np.c_[PREDICTIONS, LABELS]]
WORDS = [row.replace("-1", "café").replace("1", "tea") for row in ROWS]


def lines(*rows):
    return "\n".join(rows) + "\n"


def indexed(header, form="{}", start=0):
    return lines(header, *(f"{form.format(i)},{row}" for i, row in enumerate(ROWS, start)))


CLEAN, CLEAN_WORDS = lines(HEADER, *ROWS), lines(HEADER, *WORDS)


@pytest.fixture
def read(tmp_path):
    def read(content, *, ignore=(), keep=(), recipe=None, **dialect):
        path = tmp_path / "votes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        recipe = Recipe(dialect=Dialect(**dialect), **(recipe or {}))
        return read_votes(path, recipe, ignore=ignore, keep=keep)

    return read


SAME = {
    "clean": CLEAN,
    "words": CLEAN_WORDS,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "space after the comma": CLEAN.replace(",", ", "),
    "quoted": lines(*('"' + row.replace(",", '","') + '"' for row in [HEADER, *ROWS])),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN_WORDS.replace(",", "\t").encode("utf-16"),
    "utf-16, big-endian": codecs.BOM_UTF16_BE + CLEAN_WORDS.encode("utf-16-be"),
    "utf-32": CLEAN_WORDS.encode("utf-32"),
    "xz": lzma.compress(CLEAN_WORDS.encode("cp1252")),
    "padded with nulls": CLEAN + "\0" * 200,
    "windows-1252": CLEAN_WORDS.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "blank rows": lines("", HEADER, *ROWS[:5], "  ", ",,,", *ROWS[5:], "", ",,,"),
    "title": lines("Votes, by model", "", HEADER, *ROWS),
    "padded title": lines("Votes,,,", "models,,,label", HEADER, *ROWS),
    "title with a stray quote": lines('"Run 7" of 5"', HEADER, *ROWS),
    "separator line": lines("sep=;", *(row.replace(",", ";") for row in [HEADER, *ROWS])),
    "code fence": lines("```csv", HEADER, *ROWS, "```"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": lines(HEADER, *(f"{row}," for row in ROWS)),
    "header's case": lines(" Tree,SVM,knn , LABEL", *ROWS),
    "repeated header": lines(HEADER, *ROWS[:9], HEADER, *ROWS[9:]),
    "values' case": CLEAN_WORDS.replace("tea", " TEA ", 7),
    "separate accent": CLEAN_WORDS.replace("é", "e\u0301", 7),
    "1.0": CLEAN.replace("1,", "1.0,"),
    "+1": CLEAN.replace(",1", ",+1", 9),
    "decimal comma": CLEAN.replace(",", ";").replace("1;", "1,0;"),
    "minus sign": CLEAN.replace("-", "−", 9),
    "numpy.savetxt": lines("# tree svm knn label", *ROWS).replace(",", " ").replace("1", "1.0e+00"),
    "pandas index": indexed(f",{HEADER}"),
    "pandas index twice": indexed(f",Unnamed: 0,{HEADER}", "{0},{0}"),
    "shuffled index": indexed(f",{HEADER}", "{}7"),
    "R write.csv": indexed(f'"",{HEADER}', '"{}"', 1),
    "R write.table": indexed(HEADER, '"r{}"').replace(",", " "),
    "R without quotes": indexed(HEADER, "{}", 1),
    "counter": indexed(f"X,{HEADER}", "{}", 1),
    "identifier": indexed(f"patient_id,{HEADER}", "P{}"),
    "numbered voters": lines("0,1,2,label", *ROWS),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_files_as_people_save_them_give_the_clean_votes(read, content):
    assert read(content).votes.fingerprint() == hard_votes(PREDICTIONS, LABELS).fingerprint()


SUMS = ",".join(map(str, np.c_[PREDICTIONS, LABELS].sum(0)))
MEANS = ",".join(f"{mean:.6f}" for mean in np.c_[PREDICTIONS, LABELS].mean(0))
REFUSED = {
    "the file is empty": "",
    "has no rows": lines(HEADER),
    "no column is called 'label'; did you mean 'labels'": CLEAN.replace("label", "labels"),
    "no column is called 'label'.*--no-header": lines(*ROWS),
    "2 columns are called 'svm'": CLEAN.replace("tree", "svm"),
    "2 columns are called 'label'": CLEAN.replace("tree", "label"),
    "column 2 holds values but has no name": CLEAN.replace("svm", ""),
    "line 3: 3 cells in a table of 4": lines(HEADER, ROWS[0], "1,1,1", *ROWS),
    "line 2: 5 cells in a table of 4": lines(HEADER, *(f"1,0{row[1:]}" for row in ROWS)),
    "line 3: a quote is open": lines(HEADER, ROWS[0], '"1,1,1,1', *ROWS),
    "line 4: the empty cell under 'svm' is missing": lines(HEADER, "", ROWS[0], "1,,1,1", *ROWS),
    "'NA' under 'label' is a missing label": lines(HEADER, *WORDS, "tea,tea,tea,NA"),
    "'#DIV/0!' under 'knn' is missing": lines(HEADER, *ROWS, "1,1,#DIV/0!,1"),
    "line 2: this row looks like units": lines(HEADER, "-,-,-,-", *ROWS),
    "line 2: .* a caption": lines(HEADER, "class,class,class,class", *WORDS),
    "line 32: this row seems to sum up": lines(HEADER, *ROWS, SUMS),
    "this row seems to sum up": lines(HEADER, *ROWS, MEANS),
    "seems to sum up": lines(HEADER, *WORDS, "Total,30,30,30"),
    "'0.7' under 'tree' .* --positive": lines(HEADER, "0.7,1,1,1", *ROWS),
    "'name0' under 'who' .* --ignore": lines(
        f"who,{HEADER}", *(f"name{i},{row}" for i, row in enumerate(WORDS))
    ),
    "'0' under .* is unlike the labels": lines(HEADER, *(r.replace("-1,", "0,") for r in ROWS)),
    "'y_true' copies the label": lines(
        f"y_true,{HEADER}", *(f"{label},{row}" for label, row in zip(LABELS, ROWS, strict=True))
    ),
    "both 'a' and 'A'": lines(HEADER, "a,A,a,a", "A,a,a,A"),
    "both '1.1' and '1.10'": lines(HEADER, "1.1,1.1,1.1,1.1", "1.1,1.1,1.1,1.10"),
    "'1,234' may hold a decimal comma": lines("a;label", "1,234;1,234"),
    "not utf-8 or cp1252 text: pass its --encoding": CLEAN.encode() + b"\x81",
    "not utf-8 text": codecs.BOM_UTF8 + CLEAN_WORDS.encode("cp1252"),
    "file is empty": codecs.BOM_UTF8,
    "a cell is too long": lines(HEADER, "1,1,1," + "x" * 131_073),
    "a workbook": b"PK\x03\x04" + bytes(30),
    "a pickle is never loaded": b"\x80\x04N.",
    "UTF-16 with no byte-order mark": CLEAN.encode("utf-16-le"),
    "compressed file is damaged": gzip.compress(CLEAN.encode())[:-9],
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_doubtful_files_are_refused_by_cause(read, message, content):
    with pytest.raises(disk.FileError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("title", "starts on line 3"),
        ("pandas index", "is an index"),
        ("counter", "'X', which counts the rows"),
        ("windows-1252", "Windows-1252"),
        ("repeated header", "line 11, which repeats"),
        ("values' case", "as one class"),
        ("blank rows", "skipped 4 blank rows, the first after line 7"),
    ],
)
def test_what_the_reader_decides_is_said(read, name, note):
    assert any(note in text for text in read(SAME[name]).notes)


def test_a_clean_file_needs_no_note(read):
    assert read(CLEAN).notes == read(SAME["trailing separator"]).notes == []


def test_a_perfect_voter_and_a_mistyped_label_are_noted(read):
    perfect = lines(f"best,{HEADER}", *(f"{y},{r}" for y, r in zip(LABELS, ROWS, strict=True)))
    assert "right on every row: 'best'" in read(perfect).notes[0]
    assert "only one row is labelled 'tea.'" in read(CLEAN_WORDS + "tea,tea,tea,tea.").notes[0]


def test_a_first_row_of_data_is_never_taken_for_the_header(read):
    content = lines("cat,dog,cow", *["cat,cat,cat", "dog,dog,dog", "cow,cow,cow"] * 3)
    with pytest.raises(disk.FileError, match="looks like data"):
        read(content, recipe={"label": "cow"})
    assert read(content, recipe={"label": "3"}, header=False).votes.n_rows == 10


def test_options_settle_what_is_ambiguous(read):
    cases = lines(HEADER, "a,a,a,a", "a,a,a,A")
    assert read(cases, match="exact").votes.error() == 0.5
    assert read(cases, match="loose").votes.error() == 0
    regions = lines(HEADER, "NA,NA,EU,NA", "NA,NA,EU,EU")
    assert read(regions, missing=("",)).votes.error() == 0.5
    assert read("a;label\n1,000;1\n", decimal="comma").votes.error() == 0
    assert read(CLEAN_WORDS.replace("café", "чай").encode("cp1251"), encoding="cp1251").notes == []
    assert read(CLEAN, ignore=["SVM"]).recipe.columns == ("tree", "knn")


@pytest.mark.parametrize("word", ["½ −1", "x² Größe™", "§ чай"])
def test_valid_utf_8_is_never_taken_for_windows_1252(read, word):
    assert word in read(CLEAN_WORDS.replace("café", word)).recipe.classes


def test_only_the_rows_set_aside_may_settle_a_decimal_mark_that_matters(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("x;y\n7;a\n1.250;a\n2,5;b\n")
    found = Reader(path, Dialect()).read()
    assert found.numbers[found.codes[:, 0]].tolist() == [7, 1250, 2.5]
    with pytest.raises(disk.FileError, match=r"do not show how to read '1.250'.*--decimal"):
        found.check_mark(np.array([0, 1]))
    found.check_mark(np.array([0]))
    found.check_mark(np.array([1, 2]))
    Reader(path, Dialect(decimal="comma")).read().check_mark(np.array([0, 1]))


@pytest.mark.parametrize("encoding", ["UTF-16-LE", "Latin_1", "macintosh", "utf-8-sig"])
def test_a_stated_encoding_applies_unless_a_byte_order_mark_differs(read, encoding):
    for content in (CLEAN_WORDS.encode(encoding), CLEAN_WORDS.encode("utf-16")):
        assert read(content, encoding=encoding).recipe.classes == ("café", "tea")


def test_an_abstention_is_a_wrong_vote(read):
    sample = read(lines(HEADER, "1,,NA,1", "1,1,,1"), recipe={"abstain": True})
    assert sample.votes.error() == 0.5


def test_long_whole_numbers_stay_apart(read):
    content = lines("a,label", f"{10**30},{10**30 + 1}", f"{10**30},{10**30}")
    assert read(content).votes.error() == 0.5


def test_real_valued_voters(read):
    sample = read("a;b;label\n0,5;-0,25;Spam\n0,5;-1;ham\n", recipe={"positive": "spam"})
    expected = real_votes([[0.5, -0.25], [0.5, -1]], [1, -1])
    assert sample.votes.fingerprint() == expected.fingerprint()
    with pytest.raises(disk.FileError, match=r"line 2: '1.5' under 'a' is not a number in \["):
        read("a,label\n1.5,spam\n", recipe={"positive": "spam"})


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1\u202f234,5", "0,125"], [1234.5, 0.125]),
        (["1.234", "１２", "−2e3"], [1.234, 12, -2000]),
    ],
)
def test_numbers_follow_the_mark_that_the_table_needs(texts, numbers):
    mark = "," if cells.decimal_mark(texts) == "comma" else "."
    assert [float(cells.numeral(text, mark)) for text in texts] == numbers


def test_sizes_past_the_limits_are_refused(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(disk.MAX_TEXT_BYTES + 1)
    with pytest.raises(disk.FileError, match="256 MiB"):
        read_votes(tmp_path / "huge.csv", Recipe())
    monkeypatch.setattr(table, "MAX_CELLS", 100)
    with pytest.raises(disk.FileError, match="30 lines of 4 cells"):
        read(CLEAN)
    monkeypatch.setattr(table, "MAX_COLUMNS", 3)
    with pytest.raises(disk.FileError, match="4 columns, where the limit is 3"):
        read(CLEAN)
    monkeypatch.setattr(disk, "MAX_TEXT_BYTES", 200)
    with pytest.raises(disk.FileError, match="which is the limit"):
        read(SAME["gzip"])
