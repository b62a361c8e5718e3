import zipfile

import numpy as np
import pytest

from avgbound_jax.tables.reading.table import FileError
from avgbound_jax.tables.samples import Recipe
from avgbound_jax.tables.voter_files import read_votes, read_weights

ARRAYS = {"predictions": np.array([[0, 1, 1], [0, 0, 1]]), "labels": np.array([1, 1])}
MASK = np.array([[True, False, True], [True, True, False]])
VOTERS = ["tree", "svm", "knn"]


@pytest.fixture
def read(tmp_path):
    def read(recipe=None, **arrays):
        np.savez_compressed(tmp_path / "votes.npz", **ARRAYS | arrays)
        return read_votes(tmp_path / "votes.npz", recipe or Recipe())

    return read


def test_the_mask_and_the_test_rows_are_read(read):
    sample = read(heldout=MASK, test_predictions=np.ones((4, 3), int), test_labels=np.ones(4, int))
    assert (sample.votes.heldout == MASK).all()
    assert (sample.votes.error(), sample.test.error()) == (0.5, 0)


def test_real_valued_voters(read):
    outputs = np.array([[0.5, -0.25], [0.25, 0.5]])
    assert read(Recipe(positive="0"), predictions=outputs, labels=[0, 1]).votes.error([1, 4]) == 1
    with pytest.raises(FileError, match="--positive"):
        read(predictions=outputs)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"oob": MASK}, "call it 'heldout'"),
        ({"heldout": MASK.astype(int)}, "boolean mask"),
        ({"labels": np.array([1, "a"], object)}, "pickled objects, which are never loaded"),
        ({"labels": np.array([1, 1, 1])}, "transposed"),
    ],
)
def test_bad_arrays_are_refused(read, arrays, message):
    with pytest.raises(FileError, match=message):
        read(**arrays)


@pytest.mark.parametrize(("rows", "message"), [(10**12, "where the limit is"), (9, "is damaged")])
def test_an_array_is_judged_by_its_header(tmp_path, rows, message):
    with zipfile.ZipFile(tmp_path / "votes.npz", "w") as archive:
        for name in ARRAYS:
            with archive.open(f"{name}.npy", "w") as file:
                header = {"descr": "|i1", "fortran_order": False, "shape": (rows, 3)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(FileError, match=message):
        read_votes(tmp_path / "votes.npz", Recipe())


def test_an_archive_that_was_cut_short_is_called_so(read, tmp_path):
    read()
    path = tmp_path / "votes.npz"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(FileError, match="cut short"):
        read_votes(path, Recipe())


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n2\n1\n",
        "0.5,2,1",
        "0.5 2 1",
        "0,5;2;1",
        "weight\n0.5\n2\n1\n",
        "weight\n0,5\n2\n1\n",
        "[0.5,\n 2, 1]",
        "voter,weight\nknn,1\nTree,0.5\nsvm,2\n",
        "knn;1\ntree;0,5\nsvm;2\n",
        "svm,knn,tree\n2,1,0.5\n",
        ",0\ntree,0.5\nsvm,2\nknn,1\n",
        '{"knn": 1, "tree": 0.5, "svm": 2}',
    ],
)
def test_weights_as_text(tmp_path, text):
    (tmp_path / "weights").write_text(text)
    assert read_weights(str(tmp_path / "weights"), VOTERS).tolist() == [0.5, 2, 1]


@pytest.mark.parametrize("source", ["1,2,x", "[x, 2, 1]", "1;2;1"])
def test_a_mistyped_list_is_not_taken_for_a_file(source):
    with pytest.raises(FileError, match="is not a number"):
        read_weights(source, VOTERS)


def test_weights_inline_and_as_arrays(tmp_path):
    np.save(tmp_path / "w.npy", [0.5, 2, 1])
    np.savez(tmp_path / "one.npz", q=[0.5, 2, 1])
    np.savez(tmp_path / "two.npz", q=[0.5, 2, 1], p=[1, 1, 1])
    files = [f"{tmp_path}/{name}" for name in ("w.npy", "one.npz", "two.npz:q")]
    for source in ["0.5,2,1", "[.5, 2, 1e0]", *files]:
        assert read_weights(source, None).tolist() == [0.5, 2, 1]
    with pytest.raises(FileError, match="say which array"):
        read_weights(f"{tmp_path}/two.npz", None)


@pytest.mark.parametrize(
    ("text", "message"),
    [("tree,1\nsvm,1\nlda,1\n", "beside each of the names"), ("1\nx\n1\n", "'x' is not a number")],
)
def test_bad_weights_are_refused(tmp_path, text, message):
    (tmp_path / "weights").write_text(text)
    with pytest.raises(FileError, match=message):
        read_weights(str(tmp_path / "weights"), VOTERS)


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_nested_weights_are_refused_at_the_first_level(tmp_path, opening):
    (path := tmp_path / "weights.json").write_text(opening * 100_000)
    with pytest.raises(ValueError, match="one flat list or object of numbers"):
        read_weights(str(path), None)
