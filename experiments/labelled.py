"""Reads a public set of labelled images or sentences, as its authors or its mirrors lay it out."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
from xopen import xopen

Rows = tuple[Any, np.ndarray]

LAYOUTS = (
    "an npz with x_train, y_train, x_test and y_test; a folder of MNIST's four IDX files; "
    "a folder of train/CLASS/*.png and test/CLASS/*.png; or one with train.csv and test.csv, whose "
    "columns are the text and the class"
)
_NPZ = "x_train", "y_train", "x_test", "y_test"


def read_rows(path: Path) -> tuple[Rows, Rows]:
    """The training rows and the test rows, each as inputs and labels from 0."""
    if path.is_file():
        with np.load(path) as file:
            x, y, x_test, y_test = (file[name] for name in _NPZ)
    elif (path / "train.csv").exists():
        (x, y), (x_test, y_test) = (_sentences(path / f"{part}.csv") for part in ("train", "test"))
    elif (path / "train").is_dir():
        (x, y), (x_test, y_test) = (_pictures(path / part) for part in ("train", "test"))
    else:
        (x, y), (x_test, y_test) = (_idx(path, part) for part in ("train", "t10k"))
    labels = np.unique(np.append(y, y_test), return_inverse=True)[1].astype(np.int32)
    return (x, labels[: len(x)]), (x_test, labels[len(x) :])


def write_rows(path: Path, train: Rows, test: Rows) -> None:
    arrays: dict[str, Any] = dict(zip(_NPZ, (*train, *test), strict=True))
    np.savez(path, **arrays)


def _sentences(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        texts, classes = np.array(list(csv.reader(file))[1:]).T
    return texts, classes


def _pictures(folder: Path) -> Rows:
    from PIL import Image

    files = sorted(folder.glob("*/*.png"))
    pixels = np.stack([np.asarray(Image.open(file)) for file in files])
    return pixels, np.array([file.parent.name for file in files])


def _idx(folder: Path, part: str) -> Rows:
    def read(name: str) -> np.ndarray:
        files = [path for path in sorted(folder.glob(f"{part}-{name}*")) if path.is_file()]
        if not files:
            raise ValueError(f"it has no file named {part}-{name}-idx…")
        with xopen(files[0], "rb") as file:
            data = file.read()
        return np.frombuffer(data, np.uint8, offset=4 + 4 * data[3])

    return read("images").reshape(-1, 28, 28), read("labels")
