import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab

RNG = np.random.default_rng(1)
TRUTH = RNG.integers(3, size=300)
CODES = np.where(RNG.random((300, 3)) < 0.8, TRUTH[:, None], RNG.integers(3, size=(300, 3)))
NAMES = np.array(["Cat", "ant", "dog"])
HELDOUT = RNG.random((300, 3)) < 0.4
VOTES = ab.hard_votes(NAMES[CODES], NAMES[TRUTH])


def write(name, *rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


@pytest.fixture(autouse=True)
def files(run):
    write("votes.csv", ["a", "b", "c", "label"], *NAMES[np.c_[CODES, TRUTH]])
    np.savez("votes.npz", predictions=CODES, labels=TRUTH)
    np.savez("bagged.npz", predictions=CODES, labels=TRUTH, heldout=HELDOUT)


@pytest.mark.parametrize("file", ["votes.csv", "votes.npz"])
def test_without_weights_the_bound_is_clopper_pearson(run, file):
    counts = (CODES[:, :, None] == np.arange(3)).sum(1)
    errors = (counts[np.arange(300), TRUTH] < 2).sum()
    found = run(f"certify {file} --delta 0.01 --json").json
    assert found["bound"] == pytest.approx(stats.beta.ppf(0.99, errors + 1, 300 - errors))
    assert found["sample_error"] == errors / 300


def test_weights_and_prior_give_the_library_s_certificate(run):
    text = run("certify votes.csv --weights 3,2,2 --prior 2,1,1 --out vote.json").out
    cert = ab.certify(VOTES, [3, 2, 2], prior=[2, 1, 1])
    assert ab.load_certificate("vote.json") == cert
    assert str(cert) in " ".join(text.split())
    assert "0.4286  a" in text


def test_heldout_is_honoured(run):
    expected = ab.certify(ab.hard_votes(CODES, TRUTH, heldout=HELDOUT))
    assert run("certify bagged.npz --json --out vote.json").json["bound"] == expected.bound
    run("verify vote.json bagged.npz")
    assert "held-out" in run("verify vote.json votes.npz", 1).err


def test_a_benchmark_case_keeps_its_mask_and_reports_its_test_rows(run, shared):
    found = run(f"certify {shared}/benchmark/pima.bagged.npz --json").json
    assert found["bound"] >= 0.234
    assert 0.15 < found["test_error"] < 0.35


def test_learn_follows_its_seed_and_options(run):
    run("learn votes.csv --seed 3 --method single_voter --delta 0.1 --out vote.json")
    cert = ab.learn(jax.random.key(3), VOTES, method="single_voter", delta=0.1)
    assert ab.load_certificate("vote.json") == cert
    assert run("verify vote.json votes.csv --json").json["verified"]


def test_verify_takes_what_python_or_json_output_saved(run):
    ab.save_certificate(ab.certify(VOTES, [3, 2, 2]), "python.json")
    Path("printed.json").write_text(run("certify votes.csv --json").out)
    for name in ("python.json", "printed.json"):
        for file in ("votes.csv", "votes.npz"):
            assert run(f"verify {name} {file}").out.startswith("Verified")


def test_verify_rejects_a_changed_bound_or_file(run):
    saved = run("certify votes.csv --json --out vote.json").json
    Path("better.json").write_text(json.dumps(saved | {"bound": saved["bound"] * 0.99}))
    assert "bound" in run("verify better.json votes.csv", 1).err
    write("votes.csv", ["a", "b", "c", "label"], *NAMES[np.c_[CODES, TRUTH]][::-1])
    run("verify vote.json votes.csv", 1)


def test_predict_matches_voters_by_name(run):
    run("certify votes.csv --weights 3,1,1 --out vote.json")
    write("new.csv", ["C", "id", "b", "a"], ["dog", 7, "dog", "CAT"], ["ant", 9, "ant", "dog"])
    assert run("predict vote.json new.csv --copy id").out == "id,prediction\n7,Cat\n9,dog\n"
    assert run("predict vote.json new.csv --json").json["predictions"] == ["Cat", "dog"]
    write("new.csv", ["a", "b"], ["dog", "dog"])
    assert "no column is called 'c'" in run("predict vote.json new.csv", 1).err


def test_predict_spells_classes_as_the_labels_did_and_owns_up_to_blank_rows(run):
    write("signs.csv", ["a", "label"], ["1.0", "+1"], [], ["-1.0", "-1"])
    run("certify signs.csv --out vote.json")
    result = run("predict vote.json signs.csv")
    assert result.out == "prediction\n+1\n-1\n"
    assert "an empty line, such as line 3, is no row" in result.err


def test_predict_on_an_archive(run):
    run("certify votes.npz --weights 1,3,1 --out vote.json")
    run("predict vote.json votes.npz --out out.csv")
    assert (np.loadtxt("out.csv", skiprows=1) == CODES[:, 1]).all()


def test_predict_with_real_valued_voters(run):
    write("real.csv", ["a", "b", "label"], [0.5, -0.2, "spam"], [0.1, -0.9, "ham"])
    run("certify real.csv --positive spam --out vote.json")
    run("verify vote.json real.csv")
    result = run("predict vote.json real.csv")
    assert result.out == "prediction\nspam\nham\n"
    assert "'spam' against the rest, so 'ham' stands for any other class" in result.err


@pytest.mark.parametrize(
    ("cells", "option", "note"),
    [
        (["1.000", "2"], "", ""),
        (["1.000", "2,0"], "", ""),
        (["1000.0", "2.0"], "", "with a decimal point"),
        (["1,000", "2.000"], "--decimal point", ""),
    ],
)
def test_an_inferred_decimal_mark_is_saved_and_applied(run, cells, option, note):
    Path("old.csv").write_text("a;label\n1000,0;1000\n2,0;2\n")
    run("certify old.csv --out vote.json")
    Path("new.csv").write_text("a;version\n" + "".join(f"{cell};1.5\n" for cell in cells))
    result = run(f"predict vote.json new.csv {option}")
    assert result.out.split()[1:] == ["1000", "2"]
    assert note in result.err if note else not result.err


@pytest.mark.parametrize(
    ("rows", "count", "note"),
    [
        (["1,ant,ant,ant", "2,dog,dog,dog", "Total,ant,ant,ant"], 3, "line 4 seems to sum up"),
        (["1,ant,ant,ant", "2,ant,ant,ant", "Bo,dog,dog,Cat"], 3, "line 4 looks like units"),
        ([",,,", "1,ant,ant,ant"], 2, "line 2 has no votes"),
        (["1,ant,ant,ant", ",,,"], 2, "line 3 has no votes"),
    ],
)
def test_predict_refuses_no_row_on_a_guess_and_drops_none_in_silence(run, rows, count, note):
    run("certify votes.csv --out vote.json")
    Path("new.csv").write_text("\n".join(["who,a,b,c", *rows]))
    found = run("predict vote.json new.csv --copy who --json").json
    assert len(found["predictions"]) == count
    assert note in found["notes"][0]


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(run):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "＝A1"]
    plain = ["-1", "-0.5", "+", "x;=1", 'say "a", b', "é"]
    write("odd.csv", ["=a\x1b[2J", "b", "label"], *([text] * 3 for text in formulas + plain))
    assert "\x1b" not in run("certify odd.csv --weights 2,1 --out vote.json").out
    out = run("predict vote.json odd.csv --copy =a\x1b[2J").out
    expected = [[f"'{text}"] * 2 for text in formulas] + [[text] * 2 for text in plain]
    assert list(csv.reader(io.StringIO(out))) == [["'=a\x1b[2J", "prediction"], *expected]
    assert '"x;=1"' in out


@pytest.mark.parametrize(
    "command",
    [
        "certify votes.csv --out ./votes.csv",
        "certify votes.csv --out link.csv",
        "certify votes.csv --weights votes.npz:labels --out votes.npz",
        "learn votes.npz --out votes.npz",
        "fit votes.csv --out votes.csv",
        "predict vote.json votes.csv --out vote.json",
    ],
)
def test_an_input_is_never_overwritten(run, command):
    run("certify votes.csv --out vote.json")
    Path("link.csv").symlink_to("votes.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would overwrite an input" in run(command, 1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("certify votes.csv --delta 5", 2, "strictly between 0 and 1"),
        ("certify votes.csv --encoding nonsense", 2, "text encoding"),
        ("learn votes.csv --seed -1", 2, "whole number"),
        ("certify absent.csv", 1, "absent.csv: No such file"),
        ("certify .", 1, "Is a directory"),
        ("certify votes.csv --label truth", 1, "no column is called 'truth'"),
        ("certify votes.npz --label truth", 1, "no array is called 'truth'"),
        ("certify votes.csv --weights 1,1", 1, "one entry a voter"),
        ("certify votes.csv --weights 1,2,x", 1, "'x' is not a number"),
        ("certify votes.csv --weights absent.txt", 1, "absent.txt: No such file"),
        ("certify votes.csv --weights 1,-1,1", 1, "negative"),
        ("learn votes.csv --out absent/vote.json", 1, "no such folder"),
        ("verify votes.csv votes.csv", 1, "not a saved certificate"),
    ],
)
def test_errors_take_one_line(run, command, status, message):
    assert message in run(command, status).err


def imported_by(*commands):
    script = (
        "import contextlib, sys\nfrom avgbound_jax._cli.main import main\n"
        f"for command in {commands}:\n"
        "    with contextlib.suppress(SystemExit): assert main(command.split()) == 0\n"
        "print(*sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return set(result.stdout.decode().splitlines()[-1].split())


@pytest.mark.slow
def test_commands_import_no_more_than_they_need():
    assert not imported_by("--help") & {"numpy", "scipy", "jax"}
    assert not imported_by("fit --help") & {"jax", "sklearn"}  # Listing the methods loads SciPy.
    commands = (
        "certify votes.csv --weights 3,2,2 --out vote.json",
        "verify vote.json votes.csv",
        "predict vote.json votes.csv",
        "predict fitted.json votes.csv",
    )
    assert "jax" not in imported_by("fit votes.csv --out fitted.json")
    assert imported_by(*commands) & {"scipy", "jax", "pandas", "sklearn"} == {"scipy"}


@pytest.mark.slow
def test_the_package_runs_as_a_module():
    result = subprocess.run(
        [sys.executable, "-m", "avgbound_jax", "--version"], capture_output=True
    )
    assert result.stdout.decode().split() == ["avgbound", ab.__version__]
