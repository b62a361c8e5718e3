import dataclasses
import hashlib
import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

import avgbound_jax as ab
from avgbound_jax._cli.main import main
from avgbound_jax.bounds import shares
from avgbound_jax.certificates.methods import METHODS
from avgbound_jax.tables.fitting.goal import as_tuple
from picked_problem import linear

SAVED = sorted(Path(__file__).parent.glob("version_*/*.*.json"))
RNG = np.random.default_rng(0)
VOTES = ab.hard_votes(RNG.random((400, 7)) < 0.8, np.ones(400, bool))


@pytest.fixture(scope="module")
def cert():
    return ab.certify(VOTES, np.arange(1, 8) ** 0.5)


@pytest.fixture
def path(cert, tmp_path):
    ab.save_certificate(cert, tmp_path / "cert.json")
    return tmp_path / "cert.json"


def test_a_certificate_comes_back_exactly(cert, path):
    assert ab.load_certificate(str(path)) == cert
    ab.verify(ab.load_certificate(path), VOTES)


def test_every_field_survives_as_strict_json(cert, path):
    floats, integers = np.array([0.1, 5e-324, 1 / 3, math.inf]), np.array([2**62 + 1, 0])
    evidence = ab.Evidence(
        loss=np.float64(0.1),
        divergence=math.inf,
        share=1e-300,
        n_draws=np.int64(3),
        n_wrong=2,
        strength=4.0,
        slope=0.7,
        radius=0.0,
        digest="0a",
        counts=integers,
        posterior=floats,
        n_trials=256,
        key="00ff",
        trial=0,
        prior_rows=integers[:0],
        out_of_bag=np.True_,
        means=RNG.random((2, 3)),
        covariances=RNG.random((2, 3, 3)),
        mixture=floats[:2],
        stand_in=floats,
        n_unlabelled=5,
        n_disagreements=0,
        unlabelled_fingerprint="0b",
        parameters="0c",
        picked=integers,
        representatives=integers,
    )
    full = dataclasses.replace(cert, prior=None, evidence=evidence, caveats=("inf",))
    ab.save_certificate(full, path)
    entries = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert list(entries["evidence"]) == [field.name for field in dataclasses.fields(evidence)]
    loaded = ab.load_certificate(path)
    assert loaded == full
    assert loaded.evidence.counts.dtype == loaded.evidence.prior_rows.dtype == np.int64


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 4', '"version": 5', "version 5 of the format.*upgrade"),
        ('"version": 4', '"version": "4"', "names no version"),
        ("avgbound certificate", "something else", "not a saved certificate"),
        ('"delta": 0.05', '"delta": NaN', "damaged: NaN is not JSON"),
        ('"delta": 0.05', '"delta": "0.05"', "delta` is of the wrong type"),
        ('"delta": 0.05', '"delta": 0.05, "delta": 0.5', "repeated"),
        ('"delta": 0.05,', "", "missing required field `delta`"),
        ('"n_rows": 400', '"n_rows": true', "Expected `int`, got `bool`.*n_rows"),
        ('"weights": [', '"weights": [null, ', "Expected `float`, got `null`"),
        ('"weights": [', '"weights": [[1], ', "Expected `float`, got `array`"),
        ('"n_rows": 400', '"n_rows": -1', "n_rows must be 1 or more"),
        ('"plan"', '"recipe": {"columns": ["a"]}, "plan"', "one voter a weight"),
        ('"loss"', '"lost"', "missing required field `loss`"),
        ('"loss"', '"lost": 1, "loss"', "evidence.lost` is unknown"),
        ('"out_of_bag": false', '"out_of_bag": 0', "out_of_bag` is of the wrong type"),
        ("\n}", "", "damaged: .* line"),
    ],
)
def test_damage_is_named(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        ab.load_certificate(path)


def test_a_failed_write_leaves_the_old_file(cert, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*cert\.json"):
        ab.save_certificate(dataclasses.replace(cert, bound=1.0), path)
    assert ab.load_certificate(path) == cert
    assert list(path.parent.iterdir()) == [path]


def test_a_saved_certificate_outlives_its_table_of_shares(cert, path, monkeypatch):
    old = shares.CURRENT
    halved = {plan: {k: v / 2 for k, v in parts.items()} for plan, parts in old.plans.items()}
    new = dataclasses.replace(old, version=old.version + 1, plans=halved)
    monkeypatch.setitem(shares.TABLES, new.version, new)
    monkeypatch.setattr(shares, "CURRENT", new)
    later = ab.certify(VOTES, cert.weights)
    assert later.table == new.version
    assert later.bound > cert.bound
    ab.verify(ab.load_certificate(path), VOTES)
    with pytest.raises(ab.VerificationError, match="share"):
        ab.verify(dataclasses.replace(cert, table=new.version), VOTES)


def first_in(saved):
    return as_tuple(ab.load_certificate(saved))[0]


def source_of(saved):
    stem = saved.name.split(".")[0]
    (source,) = (path for path in saved.parent.iterdir() if path.stem == stem)
    if source.suffix == ".parquet":
        pytest.importorskip("pyarrow")
    return source


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_version_still_verify(saved):
    """Each is called SOURCE.CASE.json. They stand for users' files: never write them again."""
    source, cert = source_of(saved), first_in(saved)
    assert cert.bound < 1
    if cert.method == "gaussian":
        table = np.loadtxt(source, delimiter=",", skiprows=1)
        ab.verify(cert, ab.linear_votes(table[:, :-1], table[:, -1]))
    elif cert.method == "stand_in":
        with np.load(source) as arrays:
            votes = ab.hard_votes(arrays["predictions"], arrays["labels"])
            ab.verify(cert, votes, unlabelled=arrays["unlabelled"])
    elif cert.evidence.picked is not None:
        with np.load(source) as arrays:
            x, y, picked, trained, further = arrays.values()
        votes = ab.models.network_votes(linear, picked, x, y)
        if cert.evidence.stand_in is not None:
            given = {"unlabelled": further, "stand_in": (linear, picked)}
            votes = ab.models.network_votes(linear, trained, x, y, **given)
        ab.verify(cert, votes)
    else:
        assert main(["verify", str(saved), str(source)]) == 0


# The start of the SHA-256 of the predictions that the release which wrote each file gave.
PREDICTED = {
    "bagged.single_voter": "c539a595",
    "bagged.tandem": "81a8bff4",
    "real.given": "9f336537",
    "table.stumps": "5ad60c04",
    "table.trees": "5ad60c04",
    "votes.drawn": "266c5870",
    "votes.given": "5cad9742",
    "votes.single_voter": "83ca807f",
    "panel.groups": "c6196288",
    "panel.precision": "951ec154",
    "panel.several": "6f3b04fa",
    "visits.balanced": "02d9bd3f",
    "visits.target": "da39c25f",
    "zones.trees": "897b3300",
    "durations.trees": "978eb580",
}


@pytest.mark.parametrize("name", PREDICTED)
def test_saved_files_predict_as_they_did(name, capsys):
    saved = next(path for path in SAVED if path.stem == name)  # The earliest version's.
    assert main(["predict", str(saved), str(source_of(saved)), "--json"]) == 0
    classes = " ".join(map(str, json.loads(capsys.readouterr().out)["predictions"]))
    assert hashlib.sha256(classes.encode()).hexdigest().startswith(PREDICTED[name])


def test_every_method_has_a_saved_file():
    assert {first_in(path).method for path in SAVED} == {*METHODS, "threshold_search"}
