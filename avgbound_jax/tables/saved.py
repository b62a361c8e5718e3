"""Certificates and votes as versioned JSON."""

import dataclasses
import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from avgbound_jax._support import write_atomically
from avgbound_jax.certificates.audit.verification import check_terms
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.tables.fitting.goal import Certificates, as_tuple
from avgbound_jax.tables.reading.table import FileError, read_text
from avgbound_jax.tables.samples import Recipe, is_ordered

Record = TypeVar("Record")


def to_json(value: Any) -> Any:
    """`value` as dictionaries, lists and scalars, without the fields that default to None."""
    if dataclasses.is_dataclass(value):
        items = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        value = {f.name: item for f, item in items if item is not None or f.default is not None}
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list) and set(map(type, value)) <= {int}:  # Trees have millions.
        return value
    if isinstance(value, dict):
        return {name: to_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    # Strict JSON has no infinity, which is a possible value of a divergence.
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def from_json(kind: type[Record], value: Any) -> Record:
    """The inverse of `to_json`. Raises `ValueError` naming any entry that is not as annotated."""
    record = msgspec.convert(value, kind, strict=False, dec_hook=_array)
    _check_unchanged(value, to_json(record), "$")
    return record


def _array(kind: Any, value: Any) -> np.ndarray:
    whole = "int64" in str(kind)  # The structure of an array's type differs between NumPy versions.
    entries = np.array(msgspec.convert(value, list), object)
    numbers = msgspec.convert(list(entries.flat), list[int] if whole else list[float], strict=False)
    return np.array(numbers, np.int64 if whole else np.float64).reshape(entries.shape)


def _check_unchanged(given: Any, read: Any, name: str) -> None:
    """Refuses what msgspec lets pass: an unknown entry, or a number in quotes other than "inf"."""
    if isinstance(given, dict) and isinstance(read, dict):
        for key, item in given.items():
            _check_unchanged(item, read.get(key), f"{name}.{key}")
    elif given and isinstance(given, list) and isinstance(given[0], dict) and read:
        for index, item in enumerate(given):
            _check_unchanged(item, read[index], f"{name}[{index}]")
    elif given != read or isinstance(given, bool) != isinstance(read, bool):
        raise ValueError(f"`{name[:60]}` is {'unknown' if read is None else 'of the wrong type'}")


FORMAT, VERSION = "avgbound certificate", 4

# What `--json` prints beside the certificate. Nothing checks these, so loading drops them.
_REMARKS = (
    *("n_voters", "test_error", "notes", "rules", "remarks", "class_counts"),
    *("majority_class", "majority_error", "beats_majority", "never_predicted"),
)


def save_certificate(cert: Certificate | Certificates, path: str | os.PathLike[str]) -> None:
    """Writes a certificate as versioned JSON, all at once or not at all.

    Every number is kept exactly, so `load_certificate` gives back an equal certificate.

    Args:
        cert: the certificate, or the tuple of them that a list of risks gives.
        path: the file to write. An existing file is replaced.

    >>> import tempfile
    >>> import avgbound_jax as ab
    >>> votes = ab.hard_votes([[1, 1, 0]] * 100, [1] * 100)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_certificate(ab.certify(votes), f"{folder}/vote.json")
    ...     load_certificate(f"{folder}/vote.json") == ab.certify(votes)
    True
    """
    certificates = as_tuple(cert)
    if not certificates or not all(isinstance(one, Certificate) for one in certificates):
        raise TypeError(f"cert must be a Certificate, got {cert!r:.60}")
    _check_one_vote(certificates)
    write_atomically(Path(path), dumps(certificates))


def load_certificate(path: str | os.PathLike[str]) -> Any:
    """Reads what `save_certificate` or the command line wrote. Only `verify` shows that it holds.

    Args:
        path: the saved file.

    Returns:
        The certificate, equal to the one that was saved; a tuple if the file holds several.

    Raises:
        ValueError: if the file is damaged, was edited, or comes from a later version of the format.
    """
    certificates = _read(Path(path))[0]
    return certificates if len(certificates) > 1 else certificates[0]


def dumps(
    certificates: Certificate | Certificates, recipe: Recipe | None = None, **remarks: Any
) -> str:
    """The text of a saved file, with one line an entry."""
    first, *others = as_tuple(certificates)
    entries = {"format": FORMAT, "version": VERSION, **to_json(first)}
    if others:
        entries["others"] = to_json(others)
    if recipe is not None:
        entries["recipe"] = to_json(recipe)
    entries |= {"checksum": _checksum(entries), **remarks}
    lines = [f'  "{name}": {json.dumps(item, allow_nan=False)}' for name, item in entries.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def load(path: Path) -> tuple[Certificates, Recipe | None]:
    """A saved vote and its recipe, if it has one, after every check that needs no votes."""
    certificates, recipe, version = _read(path)
    try:
        for certificate in certificates:
            check_terms(certificate)
        if recipe is not None and version == 1:
            _check_classes(recipe)
    except ValueError as error:
        raise FileError(path, f"the vote was edited or is damaged: {error}") from None
    if recipe is not None and version < 3:
        dialect = dataclasses.replace(recipe.dialect, legacy=True)
        recipe = dataclasses.replace(recipe, dialect=dialect)
    return certificates, recipe


def _read(path: Path) -> tuple[Certificates, Recipe | None, int]:
    entries = _parse(path)
    if not isinstance(entries, dict) or entries.get("format") != FORMAT:
        raise FileError(path, "this JSON is not a saved certificate")
    version = entries.get("version")
    if type(version) is not int or version < 1:
        raise FileError(path, "the certificate is damaged: it names no version of the format")
    if version > VERSION:
        problem = f"this is version {version} of the format, and this release reads up to {VERSION}"
        raise FileError(path, f"{problem}: upgrade avgbound_jax")
    checksum = entries.pop("checksum", None)
    entries = {name: item for name, item in entries.items() if name not in _REMARKS}
    fields = {k: item for k, item in entries.items() if k not in ("format", "version", "recipe")}
    try:
        others = msgspec.convert(fields.pop("others", []), list)
        certificates = tuple(from_json(Certificate, one) for one in [fields, *others])
        recipe = None if entries.get("recipe") is None else from_json(Recipe, entries["recipe"])
        _check_sizes(certificates[0], recipe)
        _check_one_vote(certificates)
    except (ValueError, OverflowError) as error:
        raise FileError(path, f"the certificate is damaged: {error}") from None
    if (version > 1 or checksum is not None) and checksum != _checksum(entries):
        what = "its weights, classes, voters, bound or another entry"
        raise FileError(path, f"the file does not match its checksum: {what} changed after saving")
    return certificates, recipe, version


def _checksum(entries: dict[str, Any]) -> str:
    """A digest that survives a JSON formatter, which may reorder entries or write 1.0 as 1."""
    values = json.loads(json.dumps(entries), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _check_classes(recipe: Recipe) -> None:
    """Catches those edits to the classes that show without a checksum."""
    classes = list(recipe.classes)
    if len(set(classes)) < len(classes):
        raise ValueError("two of its classes have one name")
    if len(classes) > 1 and recipe.positive not in (None, *classes):
        raise ValueError("its positive class is not among its classes")
    if not is_ordered(classes):
        raise ValueError("its classes are not in the order in which they were saved")


def _check_one_vote(certificates: Certificates) -> None:
    if len({(cert.fingerprint, cert.weights.tobytes(), cert.delta) for cert in certificates}) > 1:
        raise ValueError("the certificates in one file must share their votes, weights and delta")


def _check_sizes(certificate: Certificate, recipe: Recipe | None) -> None:
    if certificate.n_rows < 1:
        raise ValueError("n_rows must be 1 or more")
    if recipe and recipe.columns is not None and len(recipe.columns) != len(certificate.weights):
        raise ValueError("recipe.columns must name one voter a weight")


def _parse(path: Path) -> Any:
    text = read_text(path)[0]
    try:
        return json.loads(text, parse_constant=_no_constant, object_pairs_hook=_no_repeats)
    except (ValueError, RecursionError) as error:
        began = text.lstrip().startswith("{")
        problem = "the certificate is damaged" if began else "this is not a saved certificate"
        raise FileError(path, f"{problem}: {error}" if began else problem) from None


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated entry would show a reader one bound and give `verify` another."""
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise ValueError("an entry is repeated")
    return entries
