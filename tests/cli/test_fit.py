import json
import os
import re
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import avgbound_jax as ab
from avgbound_jax.models import CertifiedVoteClassifier
from avgbound_jax.tables.fitting import pipeline as plan
from avgbound_jax.tables.reading import typed as arrays

HEADER = ["size", "colour", "noise", "kind"]
QUICK = "--label kind --voters stumps --method single_voter"


def rows(n_rows, n_classes, seed=0):
    """The class follows size, and for a third class colour, on all but a twentieth of the rows."""
    rng = np.random.default_rng(seed)
    size, noise = rng.uniform(0, 10, (2, n_rows)).round(2)
    colour = rng.choice(["red", "green", "blue"], n_rows)
    kind = np.where((colour == "red") & (n_classes == 3), 2, size > 4)
    kind = np.where(rng.random(n_rows) < 0.05, (kind + 1) % n_classes, kind)
    return np.c_[size, colour, noise, np.array(["low", "high", "red"])[kind]].astype(object)


def write(name, table, header=HEADER, separator=","):
    Path(name).write_text("".join(separator.join(map(str, r)) + "\n" for r in [header, *table]))


@pytest.mark.parametrize(
    ("n_classes", "options", "key"),
    [
        (3, "", "mixed"),
        (3, "--voters trees", "trees"),
        (2, "--voters stumps --method single_voter", "pool"),
        pytest.param(2, "--voters stumps", "pool", marks=pytest.mark.slow),
    ],
)
def test_the_bound_is_for_the_vote_that_predict_applies(run, n_classes, options, key):
    table, fresh = rows(500, n_classes), rows(2000, n_classes, seed=1)
    write("table.csv", table)
    saved = run(f"fit table.csv --label kind {options} --out vote.json --json").json
    assert next(name for name in ("mixed", "trees", "pool") if name in saved["recipe"]) == key
    assert "centres" not in str(saved["recipe"])
    run("verify vote.json table.csv")

    certified = np.setdiff1d(np.arange(500), saved["recipe"]["set_aside"])
    again = np.array(run("predict vote.json table.csv --json").json["predictions"])
    assert (again != table[:, 3])[certified].mean() == pytest.approx(
        saved["sample_error"], abs=0.01
    )

    write("new.csv", fresh[:, 2::-1], HEADER[2::-1])
    predicted = np.array(run("predict vote.json new.csv").out.split()[1:])
    assert 0.04 < (predicted != fresh[:, 3]).mean() < saved["bound"] < 0.25


@pytest.mark.parametrize("options", ["", "--voters stumps --method prior", "--voters trees"])
def test_the_counted_rows_shape_nothing(run, monkeypatch, options):
    """Rewritten, they would change the classes, the types, the categories and the ids."""
    monkeypatch.setattr(plan, "split_order", lambda *_: np.random.default_rng(1).permutation(200))
    table, other = rows(200, 3), rows(200, 3, seed=1)
    dates = [f"{row % 28 + 1}/{row % 12 + 1}/2020" for row in range(200)]
    table = np.c_[table, np.arange(200) % 15, np.arange(200), dates, ["x", "y"] * 100]
    other = np.c_[other, np.arange(200) + 15, np.zeros(200), ["1/2/2020"] * 200, np.arange(200)]
    header = [*HEADER, "shop_id", "n", "day", "code"]
    command = f"fit table.csv --label kind {options} --waive repeated_ids --json"
    write("table.csv", table, header)
    first = run(command).json
    aside = first["recipe"]["set_aside"]
    other[::2, 1], other[:, 3], other[::5, 0] = "pink", "LOW", ""
    other[::3, 3] = "another class"
    other[aside] = table[aside]
    write("table.csv", other, header)
    assert first["recipe"] == run(command).json["recipe"]
    kinds = {feature["name"]: feature["kind"] for feature in first["recipe"]["features"]}
    assert [kinds.get(name) for name in header[4:]] == ["number", None, "date", "category"]
    assert first["n_rows"] == 200 - len(aside)
    assert aside != list(range(len(aside)))


def test_coin_flips_are_not_certified(run):
    table = rows(190, 2)
    table[:, 3] = np.random.default_rng(5).permutation(["low", "high"] * 95)
    write("table.csv", table)
    assert run("fit table.csv --label kind --json").json["bound"] > 0.5


def test_the_rows_and_the_seed_decide_the_split_and_the_file_s_form_does_not(run):
    table = rows(100, 3)
    write("table.csv", table)
    write("reversed.csv", table[::-1])
    write("other.csv", rows(100, 3, seed=1))
    local = [[i, i + 7, *(x.replace(".", ",") for x in row[::-1])] for i, row in enumerate(table)]
    write("local.csv", local, ["", "n", *HEADER[::-1]], ";")
    files = ("table", "local", "reversed", "other")
    first, local, backwards, other = (run(f"fit {name}.csv {QUICK} --json").json for name in files)
    seeded = [run(f"fit {name}.csv {QUICK} --seed 2 --json").json for name in ("table", "other")]
    assert first["fingerprint"] == local["fingerprint"]
    aside = [saved["recipe"]["set_aside"] for saved in (first, backwards, other, *seeded)]
    assert aside[0] == aside[1]
    assert len(set(map(tuple, aside))) == 4


@pytest.mark.parametrize(
    ("flags", "options", "groups"),
    [
        ("", {}, None),
        ("--voters trees --group who", {"pool": "trees"}, "who"),
        ("--voters trees --target 0.3", {"pool": "trees", "target": 0.3}, None),
        (
            "--voters stumps --method single_voter",
            {"pool": "stumps", "method": "single_voter"},
            None,
        ),
    ],
)
def test_the_estimator_gives_the_same_certificate(run, flags, options, groups):
    rng, table = np.random.default_rng(3), rows(180, 3)
    frame = pd.DataFrame(rng.normal(size=(180, 3)), columns=["x10", "x2", "X1"]).assign(
        size=table[:, 0].astype(float),
        colour=np.where(rng.random(180) < 0.1, None, [name.title() for name in table[:, 1]]),
        member=rng.random(180) < 0.5,
        day=pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(90, size=180), "D"),
        who=rng.integers(120, size=180),
    )
    frame.iloc[:, ::-1].assign(kind=table[:, 3]).to_csv("table.csv")
    run(f"fit table.csv --label kind --seed 4 {flags} --out vote.json")
    model = CertifiedVoteClassifier(random_state=4, **options)
    model.fit(frame, table[:, 3], groups=groups)
    assert model.certificate_ == ab.load_certificate("vote.json")
    said = run("predict vote.json table.csv --json").json["predictions"]
    assert said == model.predict(frame).tolist()


@pytest.mark.parametrize(("table", "written"), [(0o600, 0o600), (0o440, 0o640), (0o666, 0o644)])
def test_no_file_is_more_readable_than_its_table(run, table, written, monkeypatch):
    monkeypatch.setattr("avgbound_jax._cli.page.draw", lambda *_: [])
    write("table.csv", rows(60, 2))
    write("new.csv", rows(5, 2))
    Path("table.csv").chmod(table)
    Path("old.csv").touch()
    Path("old.csv").chmod(0o644)
    umask = os.umask(0o022)
    try:
        run(f"fit table.csv {QUICK} --out vote.json --report vote.html")
        run("predict vote.json table.csv --out old.csv")
        run("predict vote.json new.csv --out said.csv")
    finally:
        os.umask(umask)
    names = ("vote.json", "vote.html", "old.csv", "said.csv")
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in names} == {written}


def test_a_saved_vote_that_met_no_target_predicts_nothing(run):
    said = np.random.default_rng(0).integers(2, size=(100, 4))
    write("votes.csv", said, ["a", "b", "c", "label"])
    ab.save_certificate(ab.find_threshold(ab.hard_votes(said[:, :3], said[:, 3]), 0.01), "no.json")
    assert "no threshold guarantees a rate of 0.01" in run("predict no.json votes.csv", 1).err


@pytest.mark.parametrize(
    ("options", "key", "n_rows"),
    [("--cuts 4", "trees", 24), ("--method prior", "trees", 24), ("--set-aside 0.25", "mixed", 45)],
)
def test_options_without_a_kind_of_voter(run, options, key, n_rows):
    write("table.csv", rows(60, 2))
    saved = run(f"fit table.csv --label kind {options} --json").json
    assert key in saved["recipe"]
    assert saved["n_rows"] == n_rows
    assert "need --voters trees" in run("fit table.csv --voters mixed --cuts 4", 1).err


def test_copies_raise_the_bound_in_both_front_ends(run):
    table = rows(100, 2)
    table[:, 3] = np.random.default_rng(5).permutation(["low", "high"] * 50)
    write("twice.csv", np.c_[np.r_[table, table], np.arange(200)], [*HEADER, "id"])
    saved = run("fit twice.csv --label kind --voters trees --out vote.json --json").json
    assert saved["sample_error"] < 0.35
    assert saved["bound"] > 0.5
    run("verify vote.json twice.csv")
    X = pd.read_csv("twice.csv")
    y = X.pop("kind")
    model = CertifiedVoteClassifier("trees", random_state=0).fit(X, y)
    assert model.certificate_ == ab.load_certificate("vote.json")
    assert ab.certify(model.votes(X, y)).bound == saved["bound"]


@pytest.mark.parametrize("options", ["", "--ignore PatientID"])
def test_repeated_ids_are_refused_unless_waived_and_verify_says_so(run, options):
    table = np.c_[rows(120, 2), np.arange(120) // 3]
    write("visits.csv", table, [*HEADER, "PatientID"])
    assert run(f"fit visits.csv {QUICK} {options} --json").json.get("waived", []) == []
    table[:, 3] = table[::3, 3].repeat(3)
    write("visits.csv", table, [*HEADER, "PatientID"])
    command = f"fit visits.csv {QUICK} {options} --out vote.json"
    assert re.search("--group 'PatientID'.*--categorical 'PatientID'", run(command, 1).err)
    assert not Path("vote.json").exists()
    assert run(f"{command} --categorical patientid --json").json["waived"] == ["repeated_ids"]
    Path("vote.json").unlink()
    run(f"{command} --waive repeated_ids")
    assert "repeated_ids" in run("verify vote.json visits.csv").out
    assert run("verify vote.json visits.csv --json").json["waived"] == ["repeated_ids"]


def test_merging_categories_by_case_is_noted(run):
    genotype = np.random.default_rng(0).choice(["BB", "Bb", "bb"], 150)
    table = np.c_[genotype, rows(150, 2)[:, 0], np.where(genotype == "bb", "ill", "well")]
    write("table.csv", table, ["gene", "age", "label"])
    merged = run("fit table.csv --voters trees --json")
    assert "under 'gene' as one category: if they differ, fit with --match exact" in merged.err
    exact = run("fit table.csv --voters trees --match exact --json")
    assert "one category" not in exact.err
    assert exact.json["bound"] < 0.1 < 0.3 < merged.json["bound"]


def test_gaps_and_new_categories_keep_their_rows(run):
    table = rows(200, 3)
    table[::9, 0], table[::7, 1] = "NA", ""
    write("table.csv", table)
    assert "missing cells, 52 in all" in run("fit table.csv --label kind --out vote.json").err
    write("new.csv", [[9, "pink", 1], ["", "RED", 1], [1, "blue", "?"]], HEADER[:3])
    assert run("predict vote.json new.csv").out.split() == ["prediction", "high", "red", "low"]


def test_a_copy_of_the_label_is_refused_in_any_coding(run):
    table = rows(100, 3)
    write("table.csv", np.c_[table, table[:, 3]], [*HEADER, "outcome"])
    assert "'outcome' copies the label" in run("fit table.csv --label kind", 1).err
    assert run(f"fit table.csv {QUICK} --keep outcome --json").json["waived"] == ["leaks"]
    assert run(f"fit table.csv {QUICK} --ignore outcome").err == ""
    write("table.csv", np.c_[table, np.unique(table[:, 3], return_inverse=True)[1]], [*HEADER, "y"])
    assert "'y' copies the label" in run(f"fit table.csv {QUICK}", 1).err


def test_a_qid_is_an_id_and_never_a_feature(run):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=40)
    lines = [f"{labels[n // 5]} qid:{n // 5} 1:{random.random()} 2:1" for n in range(200)]
    Path("ranks.svm").write_text("\n".join(lines))
    assert "--group 'qid'" in run("fit ranks.svm --voters trees", 1).err
    saved = run("fit ranks.svm --voters trees --group qid --out vote.json --json").json
    assert saved["n_groups"] == 16
    run("verify vote.json ranks.svm")
    waived = run("fit ranks.svm --voters trees --waive repeated_ids --json").json
    assert [feature["name"] for feature in waived["recipe"]["features"]] == ["1", "2"]
    assert len(run("predict vote.json ranks.svm").out.split()) == 201


@pytest.mark.parametrize("name", ["groups", "who"])
def test_any_array_of_an_archive_may_be_an_id(run, name):
    random = np.random.default_rng(0)
    who, said = random.integers(40, size=300), random.integers(2, size=(300, 3))
    arrays = {"predictions": said, name: who, "settings": np.array({"depth": 3})}
    np.savez("noise.npz", labels=random.integers(2, size=300), **arrays)
    run("certify noise.npz")
    np.savez("votes.npz", labels=random.integers(2, size=40)[who], **arrays)
    assert f"--group {name!r}" in run("certify votes.npz", 1).err
    assert run(f"certify votes.npz --group {name} --json").json["n_groups"] == 40


def test_text_among_numbers_is_refused_unless_categorical(run):
    table = rows(100, 3)
    table[50, 2] = "about 3"
    write("table.csv", table)
    assert "line 52: 'about 3' under 'noise'" in run("fit table.csv --label kind", 1).err
    assert "seldom repeat" in run(f"fit table.csv {QUICK} --categorical noise").err


def test_tables_that_cannot_be_fitted(run, monkeypatch):
    write("table.csv", rows(200, 3))
    assert "looks like a measurement" in run("fit table.csv --label size", 1).err
    write("two.csv", rows(2, 2))
    assert "too few rows" in run("fit two.csv --label kind", 1).err
    write("same.csv", np.c_[rows(50, 2)[:, :3], ["low"] * 50])
    assert "two classes or more" in run("fit same.csv --label kind", 1).err
    monkeypatch.setattr(arrays, "MAX_ENTRIES", 1000)
    assert "past the limit" in run("fit table.csv --label kind --voters trees", 1).err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda recipe: recipe["classes"].reverse(), "not in the order"),
        (lambda recipe: recipe["set_aside"].pop(), "it is for 96 rows"),
        (lambda recipe: recipe["pool"]["questions"].reverse(), "not the votes"),
        (lambda recipe: recipe["pool"].pop("names"), "not a stump pool"),
        (lambda recipe: recipe["trees"][0][0].__setitem__(1, 0), "voters are incomplete"),
    ],
)
def test_a_changed_vote_does_not_verify(run, change, cause):
    old = Path(__file__).parents[1] / "files" / "version_1"
    saved = json.loads((old / "table.trees.json").read_text())
    Path("table.csv").write_bytes((old / "table.csv").read_bytes())
    Path("vote.json").write_text(json.dumps(saved))
    run("verify vote.json table.csv")
    change(saved["recipe"])
    Path("vote.json").write_text(json.dumps(saved))
    assert cause in run("verify vote.json table.csv", 1).err


@pytest.mark.parametrize("voters", ["mixed", "trees", "stumps --method single_voter"])
def test_a_saved_vote_holds_no_rare_text(run, voters):
    table = rows(120, 2)
    table[::8, 1] = [f"ask jane{row}@example.org" for row in range(15)]
    write("t.csv", table)
    run(f"fit t.csv --label kind --voters {voters} --out v.json")
    assert "green" in Path("v.json").read_text()
    assert "jane" not in Path("v.json").read_text()
    run("verify v.json t.csv")


@pytest.mark.parametrize("voters", ["mixed", "trees", "stumps --method single_voter"])
def test_a_table_of_rare_text_alone_is_fitted(run, voters):
    write("t.csv", [[f"jane{row // 2}", row % 2] for row in range(24)], ["remark", "label"])
    run(f"fit t.csv --keep remark --voters {voters} --out v.json")
    assert "jane" not in Path("v.json").read_text()
    run("verify v.json t.csv")
