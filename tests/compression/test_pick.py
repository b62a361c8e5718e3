"""What the proof needs of `pick`: the learner sees only its picks, and idle rows do nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import avgbound_jax as ab
from avgbound_jax import compression
from avgbound_jax.certificates import numerics
from avgbound_jax.compression import Learner, pick, predict
from picked_problem import INPUTS, KEY, LABELS, OWN, least_squares, linear

RNG = np.random.default_rng(1)
LEARNERS = {
    "own": OWN,
    "kernel": compression.kernel_learner(3, ridge=0.2, standardise=False),
    "network": compression.network_learner(linear, np.zeros((3, 3), "f"), n_steps=5),
    "estimator": compression.estimator_learner(KNeighborsClassifier(3), 3),
}


def wrong(learner, found, inputs=INPUTS, labels=LABELS):
    return np.asarray(predict(learner, found.params, inputs)) != labels


@pytest.mark.parametrize("name", LEARNERS)
def test_it_pays_for_its_picks_its_errors_and_its_stops(name):
    found = pick(KEY, LEARNERS[name], INPUTS, LABELS, 0.01, max_picks=32)
    kept = found.picked | wrong(LEARNERS[name], found)
    level = np.log(0.01 / 7)  # The stops are 4, 6, 8, 11, 16, 23 and 32.
    assert found.n_wrong == kept.sum() - found.picked.sum()
    assert found.bound == pytest.approx(numerics.compression(int(kept.sum()), 700, level), 1e-4)
    assert found.bound == np.min(found.path.bounds) < 0.5


@pytest.mark.parametrize("name", LEARNERS)
def test_the_kept_rows_alone_give_the_same_picks_and_classifier(name):
    learner = LEARNERS[name]
    found = pick(KEY, learner, INPUTS, LABELS, max_picks=4)
    again = pick(
        KEY, learner, INPUTS, LABELS, max_picks=4, mask=found.picked | wrong(learner, found)
    )
    np.testing.assert_array_equal(again.picked, found.picked)
    np.testing.assert_array_equal(*(learner.apply(x.params, INPUTS) for x in (found, again)))
    assert again.bound == 1


def recorder(shown):
    def update(key, weights, picks):
        shown.append(picks)
        return least_squares(key, weights, picks)

    return OWN._replace(update=update, traceable=False)


def test_deleting_idle_rows_leaves_every_round_as_it_was():
    whole, part = [], []
    pick(KEY, recorder(whole), INPUTS, LABELS, max_picks=64)
    mask = np.isin(INPUTS[:, 0], whole[-1].inputs[:, 0]) | (RNG.random(700) < 0.7)
    pick(KEY, recorder(part), INPUTS, LABELS, max_picks=64, mask=mask)
    assert min(len(whole), len(part)) > 10
    for one, other in zip(whole, part, strict=False):
        np.testing.assert_array_equal(one.inputs, other.inputs)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_learner_is_shown_picked_rows_and_zeros(wrap):
    def apply(shown, inputs):
        return inputs @ least_squares(None, None, shown)

    learner = Learner(lambda key, picks, setting: picks, lambda key, state, picks: picks, apply)
    found = wrap(lambda key: pick(key, learner, INPUTS, LABELS))(KEY)
    shown, count = found.params, int(found.picked.sum())
    assert shown.n_picked == count > 4
    assert sorted(shown.inputs[:count, 0].tolist()) == sorted(INPUTS[found.picked, 0].tolist())
    assert not shown.inputs[count:].any()
    assert not shown.labels[count:].any()


def test_a_learner_that_memorises_coin_flips_gets_no_less_than_half():
    labels = RNG.integers(2, size=700)
    learner = compression.estimator_learner(KNeighborsClassifier(1), 2)
    found = pick(KEY, learner, INPUTS, labels)
    assert np.min(found.path.bounds) >= 0.5
    assert np.min(found.path.errors) / 700 < 0.45  # Without its picks, it would be below.


def test_seeds_are_vmapped_and_agree_with_eager_calls():
    keys = jax.random.split(KEY, 2)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.debug_nans():
        batch = jax.jit(jax.vmap(lambda key: pick(key, OWN, INPUTS, LABELS)))(keys)
    for key, picked, bound in zip(keys, batch.picked, batch.bound, strict=True):
        found = pick(key, OWN, INPUTS, LABELS)
        np.testing.assert_array_equal(picked, found.picked)
        assert bound == pytest.approx(float(found.bound), 1e-5)
    assert (batch.picked[0] != batch.picked[1]).any()


def test_every_setting_is_paid_for_and_the_best_is_kept():
    def init(key, picks, setting):
        return jnp.zeros((3, 3)), jnp.where(setting == 1, 1.0, -1.0)

    def update(key, state, picks):
        return state[1] * least_squares(key, None, picks), state[1]

    learner = Learner(init, update, linear, lambda state: state[0], n_settings=3)
    for found in (
        pick(KEY, learner, INPUTS, LABELS),
        jax.jit(pick, static_argnums=1)(KEY, learner, INPUTS, LABELS),
    ):
        alone = pick(KEY, OWN, INPUTS, LABELS, 0.05 / 3)
        assert (found.setting, found.n_choices) == (1, 3 * alone.n_choices)
        assert found.bound == pytest.approx(float(alone.bound), 1e-5)


def test_a_memory_mapped_file_is_read_in_blocks_and_estimates_are_not_certified(tmp_path):
    rng = np.random.default_rng(1)
    np.save(tmp_path / "rows.npy", rng.normal(size=(30_000, 3)))
    inputs = np.load(tmp_path / "rows.npy", mmap_mode="r")
    labels = (inputs + 0.05 * rng.normal(size=inputs.shape)).argmax(1)
    found = pick(KEY, OWN, inputs, labels)
    assert abs(found.n_wrong - (wrong(OWN, found, inputs, labels) & ~found.picked).sum()) <= 1
    assert found.bound < 0.06


def test_one_random_row_of_each_group_is_counted():
    groups = np.array([f"patient {i % 100}" for i in range(700)])
    found = pick(KEY, OWN, INPUTS, LABELS, groups=groups)
    assert sorted(groups[np.asarray(found.counted)]) == sorted(set(groups))
    assert len(set(np.flatnonzero(found.counted) // 100)) > 4
    assert not (found.picked & ~found.counted).any()


def test_a_pipeline_on_a_frame_gets_its_picks_without_their_places():
    shown, frame = [], pd.DataFrame(INPUTS, columns=["a", "b", "c"])
    learner = compression.estimator_learner(
        make_pipeline(StandardScaler(), LogisticRegression()), 3
    )
    spy = learner._replace(update=lambda *x: shown.append(x[2]) or learner.update(*x))
    assert pick(KEY, spy, frame, LABELS, max_picks=16).bound < 0.4
    assert all(list(picks.inputs.index) == list(range(picks.n_picked)) for picks in shown)
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(lambda key: pick(key, learner, frame, LABELS))(KEY)


def test_a_category_that_no_pick_has_is_hidden_from_the_learner_and_is_an_error():
    frame, shown = (
        pd.DataFrame({"kind": pd.Categorical(LABELS[:60] + 3 * (np.arange(60) == 9))}),
        [],
    )
    learner = compression.estimator_learner(
        make_pipeline(OneHotEncoder(), KNeighborsClassifier(1)), 3
    )
    spy = learner._replace(update=lambda *x: shown.append(x[2].inputs.kind) or learner.update(*x))
    found = pick(KEY, spy, frame, LABELS[:60], max_picks=4, mask=np.arange(60) != 9)
    assert all(set(kinds.cat.categories) == set(kinds) for kinds in shown)
    assert np.flatnonzero(wrong(learner, found, frame, LABELS[:60])).tolist() == [9]


def test_a_learners_own_setting_can_be_vmapped():
    def bound(sign):
        learner = OWN._replace(update=lambda *x: sign * least_squares(*x))
        return pick(KEY, learner, INPUTS, LABELS, max_picks=8).bound

    right, inverted = jax.vmap(bound)(jnp.array([1.0, -1.0]))
    assert right < 0.5 < inverted


def test_later_picks_never_reach_an_earlier_classifier():
    def fit_until(n_picks, weights, picks):
        weights[...] = least_squares(None, None, picks) * (1 if picks.n_picked <= n_picks else -1)
        return weights

    start = np.zeros((3, 3))
    in_place = Learner(lambda *_: start, lambda _, *x: fit_until(8, *x), linear, traceable=False)
    found = pick(KEY, in_place, INPUTS, LABELS)
    assert found.picked.sum() <= 8
    assert not start.any()
    assert wrong(in_place, found).mean() < 0.5
    shared = np.zeros((3, 3))
    outside = in_place._replace(
        update=lambda _, state, picks: fit_until(8, shared, picks), apply=lambda _, x: x @ shared
    )
    with pytest.raises(ValueError, match="keep all that is learned in the state"):
        pick(KEY, outside, INPUTS, LABELS)


@pytest.mark.parametrize("traceable", [True, False])
def test_an_apply_that_reads_other_rows_is_refused(traceable):
    learner = OWN._replace(apply=lambda w, x: x - x.mean(0), traceable=traceable)
    with pytest.raises(ValueError, match="row_mixing"):
        pick(KEY, learner, INPUTS, LABELS)


def test_bad_input():
    with pytest.raises(ValueError, match="labels must be whole numbers from 0 to 2"):
        pick(KEY, OWN, INPUTS, LABELS - 1)
    with pytest.raises(TypeError, match="learner must be a Learner"):
        pick(KEY, linear, INPUTS, LABELS)
    assert np.isnan(jax.jit(lambda y: pick(KEY, OWN, INPUTS, y, max_picks=4).bound)(LABELS + 1))
    assert pick(KEY, OWN, INPUTS[:1], LABELS[:1]).bound == 1


def test_the_plot_marks_the_stop_that_was_kept():
    found = pick(KEY, OWN, INPUTS, LABELS)
    lines = ab.plots.picks(found).lines
    np.testing.assert_array_equal(lines[0].get_ydata(), found.path.bounds[0])
    assert lines[-1].get_xydata().tolist() == [[found.picked.sum(), found.bound]]
