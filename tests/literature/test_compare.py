import csv
from math import log, sqrt

import jax
import numpy as np
import pytest
from scipy import stats

import avgbound_jax as ab
import oracles

M = 4000
RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=M)
WRONG = RNG.random((M, 3)) < [0.02, 0.03, 0.05]
PREDICTIONS = LABELS[:, None] ^ WRONG
VOTES = ab.hard_votes(PREDICTIONS, LABELS)
Q, P = np.array([0.4, 0.35, 0.25]), np.array([0.2, 0.3, 0.5])

OFFSET = {
    "bennett": ab.bennett_bound,
    "unexpected_bernstein": ab.unexpected_bernstein_bound,
    "split_kl": ab.split_kl_bound,
}
PAIRS = {"tandem", "chebyshev_cantelli", *OFFSET}
OUT_OF_BAG = PAIRS | {"certify", "first_order", "first_order_lambda"}
ANY = OUT_OF_BAG | {"margin", "averaging", "exact_averaging", "kth_margin", "biggs_guedj"}
TWO_CLASS = {"disagreement", "c", "joint_c"}
HARD = {"partition", "dirichlet_margin", "stochastic_dirichlet", "twice_stochastic_dirichlet"}


@pytest.fixture(scope="module")
def table():
    return ab.compare(VOTES, Q * 7, prior=P, delta=0.02)


def test_rows_are_the_pure_bounds_in_float64(table):
    assert not jax.config.jax_enable_x64
    margins, kl, share = 1 - 2 * WRONG @ Q, float(stats.entropy(Q, P)), 0.02 / 64
    gibbs, tandem = float((WRONG @ Q).mean()), float(((WRONG @ Q) ** 2).mean())
    terms, pair = (kl, M, 0.02), (gibbs, 2 * (gibbs - tandem))

    def at(name):
        return table[name].theta, table[name].n_draws or table[name].concentration

    with jax.enable_x64(True):
        k = table["stochastic_dirichlet"].concentration
        stochastic = ab.stochastic_dirichlet_bound(margins, Q, k, 0.02, prior=P)
        expected = {
            "certify": ab.certify(VOTES, Q, prior=P, delta=0.02).bound,
            "first_order": ab.first_order_bound(gibbs, *terms),
            "first_order_lambda": ab.first_order_lambda_bound(gibbs, *terms),
            "tandem": ab.tandem_bound(tandem, *terms),
            "chebyshev_cantelli": ab.chebyshev_cantelli_bound(gibbs, tandem, *terms),
            **{name: bound(gibbs, tandem, *terms) for name, bound in OFFSET.items()},
            "disagreement": ab.disagreement_bound(*pair, *terms),
            "c": ab.c_bound(*pair, *terms),
            "joint_c": ab.joint_c_bound(*pair, *terms),
            "margin": jax.jit(ab.margin_bound)(margins, 3, *at("margin"), 0.02),
            "averaging": jax.jit(ab.averaging_bound)(margins, kl, *at("averaging"), 0.02),
            "exact_averaging": oracles.exact_averaging_bound(
                margins, kl, *at("exact_averaging"), 0.02
            ),
            "kth_margin": ab.kth_margin_bound(margins, 3, table["kth_margin"].theta, share),
            "biggs_guedj": ab.biggs_guedj_bound(margins, 3, table["biggs_guedj"].theta, share),
            "partition": ab.partition_bound(margins, Q, 0.02, prior=P),
            "stochastic_dirichlet": stochastic,
            "twice_stochastic_dirichlet": 2 * float(stochastic),
        }
        unblended = ab.dirichlet_margin_bound(margins, Q, *at("dirichlet_margin"), share, prior=P)
    for name, value in expected.items():
        assert table[name].bound == pytest.approx(float(value), rel=1e-10), name
    assert table["dirichlet_margin"].bound == pytest.approx(float(unblended), rel=1e-3)


def test_reading_and_printing(table):
    assert len(table) == len(ANY | TWO_CLASS | HARD)
    assert [row.bound for row in table] == sorted(row.bound for row in table)
    marked = {row.name: row.scope for row in table if row.scope != "vote"}
    assert marked == {
        "kth_margin": "comparison",
        "biggs_guedj": "comparison",
        "stochastic_dirichlet": "randomised",
    }
    lines = dict(line.split(maxsplit=1) for line in str(table).splitlines()[1 : len(table) + 1])
    for row in table:
        assert row.bound <= float(lines[row.name].split()[0]) <= row.bound * 1.001
    assert "randomised vote" in lines["stochastic_dirichlet"]
    assert "for comparison only" in lines["kth_margin"]
    assert "do not hold together" in str(table)
    assert "tandem" in table
    with pytest.raises(KeyError, match="this vote has"):
        table["second_order"]


@pytest.mark.parametrize(
    ("votes", "names"),
    [
        (ab.hard_votes(PREDICTIONS + WRONG, LABELS), ANY | HARD),
        (ab.soft_votes(np.eye(2)[PREDICTIONS] * 0.8 + 0.1, LABELS), ANY | TWO_CLASS),
        (ab.soft_votes(np.eye(3)[PREDICTIONS] * 0.7 + 0.1, LABELS), ANY),
        (ab.real_votes(PREDICTIONS * 2 - 1, LABELS, positive=1), ANY | TWO_CLASS),
        (ab.hard_votes(PREDICTIONS, LABELS, heldout=np.ones_like(WRONG)), OUT_OF_BAG),
    ],
    ids=["many classes", "soft", "soft, many classes", "real", "out of bag"],
)
@pytest.mark.slow
def test_what_does_not_apply_is_left_out(votes, names):
    assert {row.name for row in ab.compare(votes, Q)} == names


def test_ties_are_errors_in_every_row():
    tied = ab.hard_votes(np.tile([1, 1, 0], (M, 1)), LABELS)
    for row in ab.compare(tied, [0.1, 0.2, 0.3]):
        assert row.bound >= (0.5 if row.scope == "randomised" else 1), row


def test_a_zero_weight():
    table = ab.compare(VOTES, [0.7, 0.3, 0])
    assert table["stochastic_dirichlet"].bound == 1
    assert VOTES.error([0.7, 0.3, 0]) < table["dirichlet_margin"].bound < 0.1
    assert "blended" in table["dirichlet_margin"].note


def test_out_of_bag_counts_only_the_rows_held_out():
    unseen = np.random.default_rng(1).random((M, 3)) < 0.4
    votes = ab.hard_votes(LABELS[:, None] ^ (WRONG & unseen), LABELS, heldout=unseen)
    table, errors = ab.compare(votes), (WRONG & unseen).astype(float)
    rows = unseen.T.astype(float) @ unseen
    rates = errors.T @ errors / rows
    for name, factor, rate, n in [
        ("first_order", 2, rates.diagonal().mean(), rows.diagonal().min()),
        ("tandem", 4, rates.mean(), rows.min()),
    ]:
        expected = factor * oracles.kl_inverse(rate, log(2 * sqrt(n) / 0.05) / n)
        assert table[name].bound == pytest.approx(expected)
    apart = ab.compare(
        ab.hard_votes(PREDICTIONS, LABELS, heldout=np.eye(3, dtype=bool)[np.arange(M) % 3])
    )
    assert {apart[name].bound for name in PAIRS} == {1}
    assert apart["first_order"].bound < 1


def test_out_of_bag_offset_losses_are_over_each_pairs_own_rows(x64):
    """The last voter has no prior, and so no say in which rows count."""
    rng = np.random.default_rng(2)
    unseen, wrong = rng.random((M, 4)) < [0.4, 0.5, 0.6, 0.01], rng.random((M, 4)) < 0.25
    votes = ab.hard_votes(LABELS[:, None] ^ wrong, LABELS, heldout=unseen)
    table = ab.compare(votes, [*Q, 0], prior=[*P, 0])
    gibbs, tandem, fewest = 0.0, 0.0, M
    for j, k in np.ndindex(3, 3):
        pair = wrong[unseen[:, j] & unseen[:, k]][:, [j, k]]
        gibbs += Q[j] * Q[k] * pair.mean()
        tandem += Q[j] * Q[k] * pair.all(1).mean()
        fewest = min(fewest, len(pair))
    for name, bound in OFFSET.items():
        expected = bound(float(gibbs), float(tandem), float(stats.entropy(Q, P)), fewest)
        assert table[name].bound == pytest.approx(float(expected), rel=1e-10), name


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="hard_votes"):
        ab.compare(PREDICTIONS, Q)
    with pytest.raises(ValueError, match="weights"):
        ab.compare(VOTES, [1, 1])


@pytest.mark.slow
def test_against_the_published_code_on_a_forest(shared):
    with (shared / "baselines.csv").open() as file:
        baseline = next(row for row in csv.DictReader(file) if row["case"] == "chess.forest")
    with np.load(shared / "benchmark" / "chess.forest.npz") as case:
        votes = ab.hard_votes(case["predictions"], case["labels"])
    with np.load(shared / "given_weights.npz") as given:
        table = ab.compare(votes, given["chess.forest"])
    assert table["tandem"].bound == pytest.approx(float(baseline["given_peer"]), abs=1e-4)
    assert table["averaging"].bound == pytest.approx(float(baseline["given_eq23"]), rel=0.01)


@pytest.mark.slow
def test_the_pure_form_gives_the_same_rows_for_any_mask(table):
    signs, garbage = 2 * PREDICTIONS - 1, np.ones((96, 3), int)
    padded = np.vstack([signs, garbage]), np.r_[2 * LABELS - 1, 0 * garbage[:, 0]]
    with jax.enable_x64(True):
        found = ab.compare_bounds(*padded, Q * 7, prior=P, delta=0.02, mask=np.arange(M + 96) < M)
    assert found == pytest.approx({row.name: row.bound for row in table}, rel=1e-5)


@pytest.mark.slow
def test_the_pure_form_is_traced_in_float32(table, nans_allowed):
    def at(outputs, delta):
        return ab.compare_bounds(outputs, 2 * LABELS - 1, Q, prior=P, delta=delta)

    signs = np.float32(2 * PREDICTIONS - 1)
    cases = np.stack([signs, signs / 2, signs]), np.float32([0.02, 0.02, 2])
    found = jax.device_get(jax.jit(jax.vmap(at))(*cases))
    assert {k: x[0] for k, x in found.items()} == pytest.approx(
        {row.name: row.bound for row in table}, rel=5e-3
    )
    assert all(found[name][1] == 1 for name in HARD)  # These voters are not hard.
    assert np.isnan([x[2] for x in found.values()]).all()


def test_the_pure_form_leaves_out_what_does_not_apply():
    soft, hard = np.eye(3)[PREDICTIONS], PREDICTIONS
    for outputs, names in ((soft, ANY), (hard, ANY | HARD)):
        assert set(jax.eval_shape(lambda x: ab.compare_bounds(x, LABELS, Q, 3), outputs)) == names
