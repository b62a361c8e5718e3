import bz2

import numpy as np
import pytest

from avgbound_jax.tables.loading import load_table
from avgbound_jax.tables.reading import typed as arrays

FEATURES, LABELS = [[0.5, 0, 2], [0, 1.5, 0], [3, 0, -1], [0, 0, 0]], [10, -1, 2, -1]
CSV = "a,b,c,label\n0.5,0,2,10\n0,1.5,0,-1\n3,0,-1,2\n0,0,0,-1\n"
LIBSVM = "# four rows\n10 1:0.5 3:2\n-1 2:1.5\n+2 1:3 3:-1e0 # a remark\n-1\n"
ARFF = (
    "% four rows\n@RELATION\tr\n@attribute\t'a'\tinteger\n@attribute b real\n@attribute c numeric\n"
    "@attribute label{10, -1, 2}\n@data\n0.5,0,2,10\n{1 1.5, 3 -1}\n% on\n3, 0, -1, '2'\n{3 -1}\n"
)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "data"
        if isinstance(content, dict):
            np.savez(path := tmp_path / "data.npz", **content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_table(str(path), **options)

    return load


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (CSV, "abc"),
        (CSV.replace(",", ";").replace(".", ","), "abc"),
        (LIBSVM, "123"),
        (ARFF, "abc"),
        (ARFF.replace("\n", "\r\n"), "abc"),
        (LIBSVM.replace("\n", " \r\n"), "123"),
        (LIBSVM.replace(" 1:", " 0:").replace(" 2:", " 1:").replace(" 3:", " 2:"), "012"),
        (bz2.compress(LIBSVM.encode()), "123"),
        ({"X": FEATURES, "y": np.array(LABELS, float)}, "012"),
        ({"features": FEATURES, "labels": LABELS, "feature_names": list("abc")}, "abc"),
    ],
)
def test_every_format_gives_the_same_numbers(load, content, names):
    table = load(content)
    assert (table.features.tolist(), table.features.dtype) == (FEATURES, np.float64)
    assert (table.labels.tolist(), table.labels.dtype) == ([2, 0, 1, 0], np.int64)
    assert (table.classes, table.feature_names) == (("-1", "2", "10"), tuple(names))
    assert load(content, ignore=names[1]).features.tolist() == [row[::2] for row in FEATURES]


def test_categories_dates_and_gaps(load):
    rows = ["Rome,02/01/1970,7,a", "oslo,13/01/1970,NA,b", "Oslo,1970-01-01,7,a", "?,,9,b"]
    with pytest.warns(UserWarning, match="data: ") as caught:
        table = load("\n".join(["city,day,zone,kind", *rows]), label="kind", categorical=["zone"])
    assert table.feature_names == ("city=oslo", "city=Rome", "day", "zone=7", "zone=9")
    expected = [[0, 1, 1, 1, 0], [1, 0, 12, 0, 0], [1, 0, 0, 1, 0], [0, 0, np.nan, 0, 1]]
    np.testing.assert_array_equal(table.features, expected)
    gaps, merged = (str(warning.message) for warning in caught)
    assert "under 'city' as one category: if they differ, load with match=\"exact\"" in merged
    assert "missing cells, 3 in all, under 'city', 'day', 'zone'" in gaps


def test_an_arff_file_keeps_its_types(load):
    head = '@relation r\n@attribute zone {1,2}\n@attribute "the day" date "yyyy-MM-dd"\n'
    with pytest.warns(UserWarning, match="took the attribute 'sort' as the label"):
        table = load(head + "@attribute sort {é,b}\n@data\n2,1970-01-03,é\n1,1970-01-02,b\n")
    assert table.feature_names == ("zone=1", "zone=2", "the day")
    assert (table.features.tolist(), table.classes) == ([[0, 1, 2], [1, 0, 1]], ("b", "é"))


def test_amounts_with_units_get_a_warning(load):
    with pytest.warns(UserWarning, match=r"'price' is read as categories.*'\$0.50'"):
        load("price,label\n" + "".join(f"${n}.50,{n % 2}\n" for n in range(20)))


def test_a_time_of_day_is_not_taken_for_libsvm(load):
    assert load("label,at\n1,13.01.1970 12:00\n").features.tolist() == [[12.5]]


def test_an_ambiguous_date_needs_its_order(load):
    content = "day,label\n01/02/1970,a\n02/02/1970,b\n"
    with pytest.raises(ValueError, match=r"line 2: '01/02/1970' under 'day' .* day_first=True"):
        load(content)
    assert load(content, day_first=True).features.tolist() == [[31], [32]]
    assert load(content, day_first=False).features.tolist() == [[1], [32]]


@pytest.mark.parametrize("ids", [range(12), [5] * 12])
def test_names_alone_decide_which_columns_are_left_out(load, ids):
    content = "user_id,n,label\n" + "".join(f"{i},{i},{n % 2}\n" for n, i in enumerate(ids))
    with pytest.warns(UserWarning, match="named like an identifier|counts the rows"):
        assert load(content).feature_names == ("n",)
    assert load(content, keep=["user_id"], ignore=["n"]).feature_names == ("user_id",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "1,many,1,2\n", "line 6: 'many' under 'b' is not a finite number.*`categorical`"),
        (CSV + "1,many,1,2\n", r"or ignore=\['b'\]"),
        ("x;tags;label\n0.5;1,2;a\n0.5;3,4;b\n", r"'x' has decimal points.*ignore=\['tags'\]"),
        (ARFF + "1,1,1,7\n", "line 13: this cannot be read as ARFF .bad nominal value"),
        (b"x,label\nK\xc3\xb6ln,a\nK\xf6ln,b\n", "line 3: this line is not UTF-8, and line 2 is"),
        (CSV + "1,1,1,\n", "missing label"),
        (CSV[12:], "header=False"),
        ("y,label\n" + "a,a\nb,b\n" * 5, "'y' copies the label"),
        ("1,2 1:1\n", "LIBSVM with one label a row"),
        ("0.25 1:1\n", "must be classes"),
        ("1 1:1 90000000:1\n", "90,000,000 columns, where the limit"),
        ("1 1:1 90000:1\n" * 3000, "3,000 rows by 90,000 features"),
        ({"X": FEATURES, "y": LABELS[1:]}, "one class for each of 4 rows"),
        ({"X": [["a"]], "y": [1]}, "must be numbers"),
        ({"X": [[np.inf]], "y": [1]}, "infinite"),
        ({"inputs": FEATURES, "y": LABELS}, "no array is called 'features'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_doubtful_files_are_refused(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_indicators_count_towards_the_limit(load, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_ENTRIES", 10)
    with pytest.raises(ValueError, match="4 rows by 3 features has 12 entries"):
        load("x,label\nred,1\ntan,1\nsky,0\nred,0\n")
