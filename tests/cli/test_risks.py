"""Risks, groups and the reviewer's output, against counts and Clopper-Pearson bounds from SciPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab

TREES = "--voters trees --seed 0"


def upper(errors, n_rows, delta=0.05):
    return pytest.approx(stats.beta.ppf(1 - delta, errors + 1, n_rows - errors), rel=1e-6)


def write(name, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write_votes(repeats=1):
    """Three voters, whose vote errs on 6 of 20 rows of 'yes' and 4 of 80 of 'no'."""
    label = np.repeat(["yes", "no"], [20, 80])
    said = np.repeat(["no", "yes", "no"], [6, 18, 76])
    third = np.where(np.arange(100) % 4, said, np.where(said == "no", "yes", "no"))
    columns = {"a": said, "b": said, "c": third, "label": label}
    columns |= {"person_id": [f"p{n}" for n in range(100)]} if repeats > 1 else {}
    write("votes.csv", **{name: np.repeat(cells, repeats) for name, cells in columns.items()})
    return said, label


def write_table(n_rows=600, rate=0.1, shift=1.5):
    rng = np.random.default_rng(0)
    label = rng.random(n_rows) < rate
    write(
        "table.csv", x=(rng.normal(size=n_rows) + shift * label).round(9), label=label.astype(int)
    )
    return label.astype(int).astype(str)


@pytest.mark.parametrize(
    ("risk", "terms"),
    [
        ("class-error:yes", [(1, 6, 20, 0.05)]),
        ("class-error:YES", [(1, 6, 20, 0.05)]),
        ("balanced-error", [(0.5, 6, 20, 0.025), (0.5, 4, 80, 0.025)]),
        ("balanced-error:no,yes", [(0.5, 6, 20, 0.025), (0.5, 4, 80, 0.025)]),
        ("cost:yes=5,no=1", [(5, 6, 20, 0.025), (1, 4, 80, 0.025)]),
        ("false-discovery:yes", [(1, 4, 18, 0.05)]),
        ("selective-error:0.5", [(1, 7, 75, 0.025)]),
    ],
)
def test_each_risk_is_certified_saved_and_verified(run, risk, terms):
    write_votes()
    found = run(f"certify votes.csv --risk {risk} --out vote.json --json").json
    expected = sum(cost * upper(*counts).expected for cost, *counts in terms)
    assert found["bound"] == pytest.approx(expected, rel=1e-6)
    assert found["version"] == 4
    said = " ".join(run("verify vote.json votes.csv").out.split())
    assert str(ab.load_certificate("vote.json").risk) in said
    assert ("read from these rows" in said) == (risk == "balanced-error")


def test_several_risks_share_delta_and_one_file(run):
    write_votes()
    run("certify votes.csv --risk class-error:yes --risk error --out vote.json")
    bounds = [one["bound"] for one in run("verify vote.json votes.csv --json").json["risks"]]
    assert bounds == [upper(6, 20, 0.025), upper(10, 100, 0.025)]
    both = ab.load_certificate("vote.json")
    ab.save_certificate(both, "again.json")
    assert ab.load_certificate("again.json") == both
    run("verify again.json votes.csv")
    with pytest.raises(ValueError, match="must share their votes"):
        ab.save_certificate((both[0], ab.certify(ab.hard_votes([[1]], [1]))), "again.json")


def test_predict_abstains_where_the_certificate_says(run):
    said, _ = write_votes()
    found = run("certify votes.csv --risk selective-error:0.5 --out vote.json --json").json
    assert sum(row["unanswered"] for row in found["class_counts"]) == 25
    expected = [name if row % 4 else None for row, name in enumerate(said)]
    assert run("predict vote.json votes.csv --json").json["predictions"] == expected
    assert "abstains on 25 of 100" in run("predict vote.json votes.csv").err


def test_risks_beside_a_selective_error_say_that_they_do_not_abstain(run):
    write_votes()
    run("certify votes.csv --risk class-error:yes --risk selective-error:0.5 --out vote.json")
    said = ["every row" in str(cert.caveats) for cert in ab.load_certificate("vote.json")]
    assert said == [True, False]
    assert "does not cover these predictions" in run("predict vote.json votes.csv").err


def test_certificates_for_numbered_classes_pass_between_python_and_files(run):
    labels, said = np.arange(40) % 2, np.c_[np.arange(40) % 4 == 1].astype(int)
    write("votes.csv", a=said[:, 0], label=labels)
    np.savez("votes.npz", predictions=said, labels=labels, ids=np.arange(40) // 4)
    ab.save_certificate(ab.certify(ab.hard_votes(said, labels), risk=ab.risks.class_error(1)), "a")
    run("verify a votes.csv")
    run("certify votes.npz --risk class-error:1 --group ids --out b")
    ab.verify(ab.load_certificate("b"), ab.hard_votes(said, labels, groups=np.arange(40) // 4))
    run("verify b votes.npz")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("certify --risk recall", 2, "must be error, class-error:CLASS"),
        ("certify --risk cost:yes=-1", 2, "cost"),
        ("certify --risk cost:yes=1,yes=2", 2, "two costs"),
        ("certify --risk class-error:maybe", 1, "names 'maybe', and the classes are"),
        ("fit --risk class-error:maybe", 1, "names 'maybe', and the classes are"),
        ("certify --risk selective-error", 1, "needs a lead"),
        ("certify --risk selective-error:0.2 --risk selective-error:0.4", 1, "one lead"),
        ("certify --risk selective-error:0.2 --abstain", 1, "allows no threshold"),
        ("certify --risk class-error:yes --target 0.1", 1, "not for the error on class 'yes'"),
        ("fit --voters stumps --target 0.1", 1, "fixed in advance"),
        ("certify --group label", 1, "the same column"),
        ("fit --report .", 1, "--report must name a file"),
        ("fit --report votes.csv", 1, "--report would overwrite an input"),
        ("learn --report a --out ./a", 1, "the same file"),
    ],
)
def test_refusals_name_the_cause(run, command, status, message):
    write_votes()
    assert message in run(f"{command} votes.csv", status).err


def test_repeating_rows_within_their_groups_leaves_the_bound(run):
    bounds = []
    for repeats in (2, 5):
        write_votes(repeats)
        found = run("certify votes.csv --group person_id --out vote.json --json").json
        assert (found["n_groups"], found["recipe"]["columns"]) == (100, ["a", "b", "c"])
        run("verify vote.json votes.csv")
        bounds.append(found["bound"])
    assert "--group 'person_id'" in run("certify votes.csv --ignore person_id", 1).err
    assert bounds[0] == pytest.approx(bounds[1])
    assert bounds[0] >= upper(10, 100).expected


def test_a_learner_that_memorises_groups_gets_no_bound_below_a_half(run):
    rng = np.random.default_rng(0)
    columns = {
        "patient_id": rng.permutation(60),
        "x": rng.random(60),
        "label": rng.random(60) < 0.5,
    }
    write("table.csv", **{name: np.tile(cells, 8) for name, cells in columns.items()})
    assert "--group 'patient_id'" in run(f"fit table.csv {TREES}", 1).err
    split = run(f"fit table.csv {TREES} --cuts 200 --waive repeated_ids --waive copies --json")
    assert split.json["bound"] < 0.2
    whole = run(f"fit table.csv {TREES} --cuts 200 --group patient_id --out vote.json --json")
    assert whole.json["bound"] >= 0.5
    assert "--group" not in whole.err
    assert [feature["name"] for feature in whole.json["recipe"]["features"]] == ["x"]
    assert set(np.bincount(np.array(whole.json["recipe"]["set_aside"]) % 60)) == {0, 8}
    run("verify vote.json table.csv")


@pytest.mark.parametrize("options", [TREES, "--set-aside 0.4 --seed 0"])
def test_fit_aims_at_the_risk_and_predict_applies_that_vote(run, options):
    label = write_table()
    found = run(f"fit table.csv {options} --risk balanced-error --out vote.json --json").json
    assert found["risk"]["classes"] == [0, 1]
    assert not found["risk"]["from_rows"]
    run("verify vote.json table.csv")
    said = np.array(run("predict vote.json table.csv --json").json["predictions"])
    said, label = (np.delete(x, found["recipe"]["set_aside"]) for x in (said, label))
    counts = [((said != c)[label == c].sum(), (label == c).sum()) for c in "01"]
    assert counts == [(row["errors"], row["rows"]) for row in found["class_counts"]]
    assert found["bound"] == pytest.approx(sum(upper(*c, 0.025).expected for c in counts) / 2)
    assert counts[1][0] / counts[1][1] < 0.45  # The vote with the least error misses 0.7.


@pytest.mark.parametrize("risk", ["selective-error", "false-discovery:0"])
def test_a_target_gives_the_threshold_that_predict_applies(run, risk):
    label, command = write_table(1000, 0.3, 2.5), f"fit table.csv --risk {risk} --out vote.json"
    assert "no threshold" in run(f"{command} {TREES} --target 0.001", 1).err
    assert not Path("vote.json").exists()
    found = run(f"{command} --set-aside 0.2 --target 0.08 --json").json
    assert found["risk"]["lead"] > 0
    run("verify vote.json table.csv")
    said = np.array(run("predict vote.json table.csv --json").json["predictions"], object)
    said, label = (np.delete(x, found["recipe"]["set_aside"]) for x in (said, label))
    selected = np.isin(said, ["0", "1"] if risk == "selective-error" else ["0"])
    assert 0.3 < selected.mean() < 1
    assert upper((said != label)[selected].sum(), selected.sum()).expected <= found["bound"] == 0.08
    assert [(said == c).sum() for c in "01"] == [row["predicted"] for row in found["class_counts"]]


def test_a_vote_that_only_says_no_is_shown_up(run):
    write("votes.csv", a=["no"] * 100, label=["yes"] * 4 + ["no"] * 96)
    shown = " ".join(run("certify votes.csv").out.split())
    assert "no better overall than always saying 'no'" in shown
    assert "never predicts 'yes'" in shown
    assert "class rows errors predicted no 96 0 100 yes 4 4 0" in shown
    found = run("certify votes.csv --json").json
    assert (found["majority_class"], found["majority_error"]) == ("no", 0.04)
    assert (found["beats_majority"], found["never_predicted"]) == (False, ["yes"])
    Path("vote.json").write_text(json.dumps(found))
    run("verify vote.json votes.csv")
    write_votes()
    assert "Warning" not in run("certify votes.csv").out


def test_every_rule_can_be_printed(run):
    write("votes.csv", **{f"v{j}": [0, 1, j % 2] for j in range(8)}, label=[0, 1, 1])
    command = "certify votes.csv --weights 8,7,6,5,4,3,2,0"
    assert "v6" not in run(command).out
    assert run(f"{command} --rules").out.endswith("v6\n")
    assert run(f"{command} --rules --json").json["rules"][0] == ["v0", pytest.approx(8 / 35)]


def test_the_report_holds_the_claims_and_the_command(run, monkeypatch):
    monkeypatch.setattr("avgbound_jax._cli.page.draw", lambda *_, **__: [])
    write("votes.csv", a=["<b>", "no"] * 20, label=["<b>", "no", "no", "no"] * 10)
    run("certify votes.csv --risk error --risk balanced-error --out v.json --report page.html")
    page = Path("page.html").read_text()
    assert all(x in page for x in ("avgbound verify v.json votes.csv", "balanced error", "25.00%"))
    assert "<b>" not in page
