import jax
import numpy as np
import pandas as pd
import pytest

import avgbound_jax as ab
import published as experiment
import published_margin
import published_trials as trials

BAGGED = "100 bagged trees, out of bag"


def small_table(n_rows=800):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=n_rows), "colour": rng.choice([*"rgb"], n_rows)})
    flipped = rng.random(n_rows) < 0.03
    return table.assign(label=np.where((table["size"] > 0) ^ flipped, "yes", "no"))


def write_folder(folder, figures):
    (folder / "data").mkdir()
    small_table().to_csv(folder / "data" / "small.csv", index=False)
    columns = ["table", "bound", "value", "test_error", "protocol"]
    pd.DataFrame(figures, columns=columns).to_csv(folder / "published.csv", index=False)


def run(folder, monkeypatch):
    options = [folder, "--seeds", 2, "--out", folder / "out"]
    monkeypatch.setattr("sys.argv", ["published.py", *map(str, options)])
    experiment.main()


@pytest.mark.slow
def test_runs_every_protocol_and_resumes(tmp_path, monkeypatch, capsys):
    figures = [
        ("small", "first_order", 0.5, None, BAGGED),
        ("small", "tandem", 0.25, 0.0123, "as above"),
        ("small", "stochastic_dirichlet", 0.125, None, "two cross-fitted forests, M = 100"),
    ]
    write_folder(tmp_path, figures)
    monkeypatch.setattr(trials, "N_TREES", 5)
    run(tmp_path, monkeypatch)
    printed = capsys.readouterr().out
    assert "0.0123" in printed

    saved = pd.read_csv(tmp_path / "out" / "published.csv")
    assert (saved.n_seeds == 2).all()
    means = saved.pivot_table(index="bound", columns="measure", values="mean")
    assert means.published.to_dict() == {row[1]: row[2] for row in figures}
    np.testing.assert_allclose(means.ratio, means.ours / means.published)
    assert means.ours.between(0.03, 1).all()  # The labels' noise is 0.03.
    assert (means["their constant"] < means.ours).tolist() == [False, True, False]
    for name in ("learn", "mixed"):
        assert (means[f"{name} error"] < means[name]).all()
        assert (means[name] < means.ours["tandem"]).all()

    chunks = {path: path.stat().st_ino for path in tmp_path.rglob("chunk-*")}
    run(tmp_path, monkeypatch)
    assert capsys.readouterr().out == printed
    assert chunks
    assert chunks == {path: path.stat().st_ino for path in tmp_path.rglob("chunk-*")}


@pytest.mark.parametrize("grow", [trials.bagged, trials.cross_fitted])
def test_no_tree_is_counted_on_a_row_that_it_saw(grow, monkeypatch):
    """Full trees fit coin flips exactly, so only on unseen rows do they err half of the time."""
    monkeypatch.setattr(trials, "N_TREES", 5)
    rng = np.random.default_rng(0)
    rows = trials.Rows(rng.normal(size=(2000, 2)), rng.integers(2, size=2000))
    for votes, _ in grow(0, rows, rows):
        unseen = True if votes.heldout is None else votes.heldout
        assert abs(votes.outputs().mean(where=unseen)) < 0.12


def test_the_stumps_do_not_depend_on_the_counted_rows():
    table = small_table()
    _, (train, test) = trials.split(jax.random.key(0), table, stratified=False)
    other = table.copy()
    other.loc[train, ["size", "colour"]] = 100.0, "new"
    first, second = (
        trials.stumps(0, *trials.coded(x, test, train, test))[0].test for x in (table, other)
    )
    assert first.n_voters == 2 * 20
    np.testing.assert_array_equal(first.outputs(), second.outputs())


def test_what_cannot_be_run_is_named(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="must be a table with the columns"):
        run(tmp_path, monkeypatch)
    write_folder(tmp_path, [("small", "c", 0.5, None, BAGGED)])
    with pytest.raises(SystemExit, match="cannot run the bound 'c'"):
        run(tmp_path, monkeypatch)


@pytest.mark.parametrize("name", ["dirichlet_margin", "exact_dirichlet_margin"])
def test_the_breakdown_starts_and_ends_at_the_librarys_bounds(name):
    margins, q = np.linspace(0.2, 1, 500), np.array([0.2, 0.3, 0.5])
    ours = ab.dirichlet_margin_bound(margins, q, 0.3, 200, 0.05 / 64, exact="exact" in name)
    theirs = published_margin.bound(published_margin.FORMS[name], margins, q, 0.3, 200)
    assert theirs == pytest.approx(float(ours), rel=1e-4)
