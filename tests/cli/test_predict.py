"""`predict` reads new rows as `fit` read the old."""

import datetime
from pathlib import Path

import numpy as np
import pytest

AMOUNTS = np.sort(np.random.default_rng(0).integers(40, size=40)) * 100
DAYS = [datetime.date(2021, 1, 1) + datetime.timedelta(5 * row) for row in range(140)]
SEASONS = ["early" if day < datetime.date(2021, 12, 20) else "late" for day in DAYS]


@pytest.fixture
def fit(run):
    """Fits one rule to a column `x`, and gives a function that predicts on new values."""

    def fit(values, labels, options="", status=0):
        lines = [f"{value};{label}" for value, label in zip(values, labels, strict=True)]
        Path("table.csv").write_text("\n".join(["x;label", *lines]))
        rule = "--voters stumps --method single_voter --set-aside 0.5 --cuts 100"
        found = run(f"fit table.csv {rule} {options} --out vote.json", status)
        if not status:
            run("verify vote.json table.csv")
        return found

    return fit


@pytest.fixture
def predict(run):
    def predict(*values, options="", status=0):
        Path("new.csv").write_text("\n".join(["x;other", *(f"{value};k" for value in values)]))
        found = run(f"predict vote.json new.csv {options}", status)
        return found.out.split()[1:], found.err

    return predict


@pytest.mark.parametrize("old", [("True", "False"), ("1", "0"), ("yes", "no")])
def test_any_words_for_true_and_false_are_mapped(fit, predict, old):
    fit(old * 20, ["on", "off"] * 20, "--keep x")
    for new in [("1", "0"), ("TRUE", "FALSE"), ("Y", "N"), ("1.0", "0.0")]:
        assert predict(*new) == (["on", "off"], "")
    assert "1 of the 2 values under 'x'" in predict(1, 2)[1]


def test_a_column_of_values_never_seen_is_named(fit, predict):
    fit(["north", "south", "west"] * 20, ["a", "b", "b"] * 20)
    assert "3 of the 4 values under 'x', such as 's'" in predict("S", "S", "W", "north")[1]
    assert predict("north", "south", "east") == (["a", "b", "b"], "")
    heights = 1.5 + np.random.default_rng(0).random(40) / 2
    fit(heights, np.where(heights < 1.75, "short", "tall"))
    assert "under 'x' lie well outside the range" in predict(155, 190)[1]
    assert predict(1.4, 2.1) == (["short", "tall"], "")


def test_the_saved_decimal_mark_applies(fit, predict):
    fit([f"{amount},25" for amount in AMOUNTS], ["low"] * 20 + ["high"] * 20)
    assert predict("3.200", "700")[0] == ["high", "low"]
    assert predict("3.200", options="--decimal point")[0] == ["low"]
    assert predict("3200.5", "3200,5", "7.5")[0] == ["high", "high", "low"]
    assert "line 2: '3.200'" in predict("3.200", "7.5", status=1)[1]


def test_no_row_settles_a_mark_that_the_vote_lacks(fit, predict):
    fit(AMOUNTS, ["low"] * 20 + ["high"] * 20)
    assert predict("3.200", "3200")[0] == ["low", "high"]
    assert "--decimal" in predict("3.200", "7,5", status=1)[1]
    assert "--decimal" in predict("3,200", status=1)[1]


def test_a_table_may_be_sorted_by_a_feature_unless_that_could_be_its_row_numbers(fit):
    labels, random = np.repeat(["low", "high"], 100), np.random.default_rng(0)
    fit(np.sort(random.integers(18, 90, 200)), labels)
    incomes, order = np.sort(random.choice(10**6, 200, replace=False)), random.permutation(200)
    fit(incomes[order], labels[order])
    assert "--waive row_counter" in fit(incomes, labels, status=1).err
    assert "The user waived" in " ".join(fit(incomes, labels, "--waive row_counter").out.split())


def test_every_row_gets_a_line(fit, run):
    fit(["north", "", "south"] * 20, ["a", "gap", "a"] * 20)

    def predict(text, options=""):
        Path("new.csv").write_text(text)
        return run(f"predict vote.json new.csv --json {options}").json

    found = predict("x,id\n,\nnorth,1\n\nx,id\n,2\n,\n\n", "--copy id")
    assert found["predictions"] == ["gap", "a", None, "gap", "gap"]
    assert found["columns"] == {"id": ["", "1", "", "2", ""]}
    assert predict("x\n\nnorth\n\nsouth\n\n")["predictions"] == ["gap", "a", "gap", "a"]
    Path("votes.csv").write_text("p,q,label\n" + "1,1,1\n0,0,0\n1,1,0\n" * 9)
    run("certify votes.csv --out vote.json")
    assert predict("p;q\n1,0;1,0\n;\n0;0\n")["predictions"] == ["1", None, "0"]


@pytest.mark.parametrize("form", ["arff", "libsvm"])
def test_every_command_reads_arff_and_libsvm(run, form):
    rows = [(row % 7 / 2, row % 11 + row / 64, int(row % 7 > 3)) for row in range(80)]
    head = "@relation r\n@attribute 1 real\n@attribute 2 real\n@attribute class {0,1}\n@data\n"
    line, new = "{0},{1},{2}\n", head + "3,0,?\n0,0,?\n"
    if form == "libsvm":
        head, line, new = "", "{2} 1:{0} 2:{1}\n", "0 1:3 70000000:1\n0\n"
    Path("old.csv").write_text(head + "".join(line.format(*row) for row in rows))
    Path("new").write_text(new)
    run("fit old.csv --voters stumps --method single_voter --set-aside 0.5 --out vote.json")
    run("verify vote.json old.csv")
    assert run("predict vote.json new").out.split() == ["prediction", "1", "0"]
    Path("votes").write_text(head + (line.format(1, 1, 1) * 3 + line.format(0, 0, 1)) * 5)
    assert run("certify votes --json").json["sample_error"] == 0.25


def test_an_ignored_column_has_no_say_in_any_command(run):
    rows = [(f"{row % 9}.5", "ab"[row % 9 > 4]) for row in range(60)]
    Path("plain.csv").write_text("x;label\n" + "".join(f"{x};{y}\n" for x, y in rows))
    lines = [f"{x};{n},5;{'Total' * (n == 59)};{y}\n" for n, (x, y) in enumerate(rows)]
    Path("noted.csv").write_text("x;note;note;label\n" + "".join(lines) + ";the end;;\n")
    fit = "--voters stumps --method single_voter --set-aside 0.5 --json"
    plain = run(f"fit plain.csv {fit}").json
    noted = run(f"fit noted.csv {fit} --ignore note --out vote.json").json
    assert (noted["fingerprint"], noted["bound"]) == (plain["fingerprint"], plain["bound"])
    assert noted["recipe"] == plain["recipe"]
    run("verify vote.json noted.csv")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y"])
def test_dates_are_ordered_in_any_spelling(fit, predict, form):
    rule = fit([day.strftime(form) for day in DAYS], SEASONS).out
    assert "if x is after 2021-12-" in rule
    assert predict("2021-03-02", "2022-02-03") == (["early", "late"], "")
    for new, other in [("25/03/2021", "%m/"), ("3/25/21", "%d.")]:
        if form.startswith(other):
            assert f"line 3: {new!r}" in predict("2022-02-03", new, status=1)[1]
        else:
            assert predict("2022-02-03", new) == (["late", "early"], "")
    assert predict("3/25/21", "2/3/22", options="--dates month-first")[0] == ["early", "late"]


def test_day_and_month_are_never_guessed(fit, predict):
    days = DAYS[:70]
    labels = ["spring" if day.month < 6 else "autumn" for day in days]
    fit(days, labels)
    assert "'02/10/2021' under 'x'" in predict("02/10/2021", status=1)[1]
    assert "'02/10/2021' under 'x'" in predict("02/10/2021", "25/10/2021", status=1)[1]
    assert predict("02/10/2021", options="--dates day-first")[0] == ["autumn"]
    assert predict("02/10/2021", options="--dates month-first")[0] == ["spring"]

    firsts = [day.strftime("01/%m/%Y") for day in days]
    assert "pass --dates day-first" in fit(firsts, labels, status=1).err
    fit(firsts, labels, "--dates day-first")
    assert predict("02/10/2021")[0] == ["autumn"]
    assert "'soon' under 'x' is not a date" in predict("soon", status=1)[1]


def test_no_row_is_refused_on_a_guess(fit, predict):
    fit(["good", "average", "poor"] * 20, ["buy", "skip", "skip"] * 20)
    assert predict("good", "poor", "average")[0] == ["buy", "skip", "skip"]


def test_the_negative_class_is_not_passed_off_as_certified(run):
    np.savez("votes.npz", predictions=[[0.5], [-0.5]] * 10, labels=["fraud", "fine"] * 10)
    run("certify votes.npz --positive fraud --out vote.json")
    assert "the bound is for 'fraud' against the rest" in run("predict vote.json votes.npz").err
