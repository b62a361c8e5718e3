import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from avgbound_jax import StumpPool, stump_pool, stump_pool_from_ranges


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "size": [1.0, 3.0, np.nan, 3.0],
            "colour": pd.array(["red", "red", "blue", None], dtype="string"),
            "code": pd.Categorical([7, 7, 8, 9]),
            "flat": [5, 5, 5, 5],
        }
    )


def said_yes(pool, row):
    answers = pool.outputs(pd.DataFrame([row]))[0]
    return [rule for rule, a in zip(pool.rules()[:-2:2], answers[:-2:2], strict=True) if a == 1]


def test_cuts_fall_between_values_near_the_quantiles():
    pool = stump_pool(np.arange(100.0)[:, None], n_cuts=3)
    assert [question.value for question in pool.questions] == [24.5, 49.5, 74.5]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_nearly_constant_column_keeps_a_cut(sign):
    column = sign * np.r_[np.zeros(1000), 1:30]
    assert [q.value for q in stump_pool(column[:, None]).questions] == [sign * 0.5]


def test_outputs_hold_both_signs_and_match_predictions(frame):
    pool = stump_pool(frame)
    outputs = pool.outputs(frame)
    assert outputs.dtype == np.int8
    assert outputs[:, 0].tolist() == [-1, 1, -1, 1]
    np.testing.assert_array_equal(outputs[:, ::2], -outputs[:, 1::2])
    np.testing.assert_array_equal(pool.predictions(frame, ["no", "yes"]) == "yes", outputs == 1)


def test_missing_values_and_new_categories_follow_the_rule(frame):
    pool = stump_pool(frame)
    assert said_yes(pool, {"size": None, "colour": "", "code": 8.0, "flat": 0}) == [
        "1 if size is missing else -1",
        "1 if colour is missing else -1",
        "1 if code = '8' else -1",
    ]
    assert said_yes(pool, {"size": -np.inf, "colour": "teal", "code": None, "flat": 0}) == []


def test_frames_are_read_by_name_and_arrays_by_position(frame):
    pool = stump_pool(frame)
    shuffled = frame[frame.columns[::-1]].assign(extra=1)
    np.testing.assert_array_equal(pool.outputs(shuffled), pool.outputs(frame))
    np.testing.assert_array_equal(pool.outputs(frame.to_numpy()), pool.outputs(frame))


def test_numbers_in_text_times_and_forced_categories():
    assert stump_pool(np.array([["1"], ["2.0"], [""]])).rules()[0] == "1 if column 0 > 1.5 else -1"
    assert stump_pool([[1], [2], [3]], categorical=[0]).questions[0].test == "equals"
    days = np.array([["2020-01-01"], ["2020-01-03"], ["NaT"]], "datetime64[D]")
    assert stump_pool(days).answers(days.astype("datetime64[ns]")).tolist() == [
        [False, False],
        [True, False],
        [False, True],
    ]


def test_only_the_commonest_categories_get_a_question():
    pool = stump_pool([[c] for c in "aaabbcd"], max_categories=2)
    assert [question.value for question in pool.questions] == ["a", "b"]


def test_stated_ranges():
    pool = stump_pool_from_ranges({"x": (0, 3), "c": ["a", None]}, n_cuts=2)
    table = pd.DataFrame({"c": ["a", None], "x": [1.0, 2.5]})
    assert pool.answers(table).astype(int).tolist() == [[0, 0, 0, 1], [1, 1, 1, 0]]


def test_json_round_trip(frame):
    pool = stump_pool(frame, labels=list("abca"), max_voters=9)
    assert StumpPool.from_dict(json.loads(json.dumps(pool.to_dict(), allow_nan=False))) == pool


def test_saved_weights_keep_their_voters():
    """Saved models store weights by position, so this order must never change."""
    table, classes = [[0, 0], [1, 0], [1, 1]], list("abc")
    assert stump_pool(table, labels=classes, max_voters=6).rules(classes) == [
        "b if column 0 > 0.5 else a",
        "c if column 0 > 0.5 else a",
        "c if column 1 > 0.5 else b",
        *(f"always {c}" for c in classes),
    ]
    assert stump_pool(table, max_voters=6).rules(classes)[:3] == [
        "b if column 0 > 0.5 else a",
        "a if column 0 > 0.5 else c",
        "c if column 1 > 0.5 else b",
    ]
    assert len(stump_pool(table).rules(classes)) == 2 * 6 + 3


def test_a_thinned_pool_votes_well_on_ten_classes():
    table, labels = load_digits(return_X_y=True)
    pool = stump_pool(table[::3], labels=labels[::3], max_voters=500)
    predictions = pool.predictions(table[1::3], np.arange(10))
    assert 450 <= predictions.shape[1] <= 500
    plurality = [np.bincount(row).argmax() for row in predictions]
    assert np.mean(plurality == labels[1::3]) > 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: stump_pool([1, 2]), "rows, columns"),
        (lambda f: stump_pool(f[["flat"]]), "no column has two"),
        (lambda f: stump_pool(f[:0]), "no column has two"),
        (lambda f: stump_pool(f[["size", "size"]]), "repeats"),
        (lambda f: stump_pool(f, n_cuts=0), "n_cuts"),
        (lambda f: stump_pool(f, labels=[1]), "labels"),
        (lambda f: stump_pool(f, categorical=["sise"]), "sise"),
        (lambda f: stump_pool(f).outputs(f[["size"]]), "lacks the columns"),
        (lambda f: stump_pool(f).outputs(np.ones((2, 3))), "4 columns"),
        (lambda f: stump_pool(f).outputs(f.assign(size="big")), "size must hold numbers"),
        (lambda f: stump_pool(f).predictions(f, ["a", "a"]), "distinct"),
        (lambda f: stump_pool_from_ranges([(2, 1)]), "low < high"),
        (lambda f: StumpPool.from_dict({}), "not a stump pool"),
        (
            lambda f: StumpPool.from_dict(stump_pool(f).to_dict() | {"questions": [[0, "up", 1]]}),
            "not a question",
        ),
    ],
)
def test_bad_input_names_the_cause(frame, call, message):
    with pytest.raises(ValueError, match=message):
        call(frame)


def test_a_table_of_arrow_is_read_by_its_names():
    table = pytest.importorskip("pyarrow").table({"kg": [1.0, 3.0], "coat": ["long", "short"]})
    pool = stump_pool(table)
    assert pool.rules()[0] == "1 if kg > 2 else -1"
    assert (pool.outputs(table.select(["coat", "kg"])) == pool.outputs(table)).all()
