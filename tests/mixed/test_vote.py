"""The whole vote: what it learns, its saved form, and awkward tables."""

import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from avgbound_jax.tables.mixed import stacking as fit
from avgbound_jax.tables.mixed.encoding import LabelledRows
from avgbound_jax.tables.mixed.stacking import fit_mixed
from avgbound_jax.tables.mixed.vote import LinearVoter, MixedVote


def saved_in(version):
    """A vote and its probabilities, from the release that saved this version of the format."""
    return json.loads(Path(__file__).with_name(f"version_{version}.json").read_text())


@pytest.fixture(scope="module")
def vote(messy):
    """A vote that keeps every voter."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "weigh", lambda *_: (np.full(7, 1 / 7), None))
        return fit_mixed(messy(160), seed=0)[0]


def restored(vote, n_columns, n_classes):
    text = json.dumps(vote.to_dict(), allow_nan=False)
    return MixedVote.from_dict(json.loads(text), n_columns, n_classes)


def test_every_voter_learns(vote, messy):
    features, _, labels, _ = messy(1000, seed=1)
    probabilities = vote.probabilities(features)
    assert probabilities.shape == (1000, 7, 3)
    np.testing.assert_allclose(probabilities.sum(2), 1)
    assert (np.mean(probabilities.argmax(2) != labels[:, None], axis=0) < 0.15).all()


def test_the_saved_vote_is_the_same_vote(vote, messy):
    features = messy(200, seed=1).features
    for other in (restored(vote, 4, 3), pickle.loads(pickle.dumps(vote))):
        np.testing.assert_array_equal(other.probabilities(features), vote.probabilities(features))


def test_a_row_does_not_depend_on_its_company(vote, messy):
    features = np.concatenate([messy(160).features, messy(2000, seed=1).features])
    features[200], features[201], features[202] = np.nan, 1e308, -1e308
    together = vote.probabilities(features)
    assert np.isfinite(together).all()
    for rows in (*np.c_[190:210], np.r_[:7], np.r_[2159:0:-3], np.r_[:0]):
        np.testing.assert_array_equal(vote.probabilities(features[rows]), together[rows])


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (["voter_weights"], [1.0]),
        (["voter_weights"], [1.2, -0.2, 0, 0, 0, 0, 0]),
        (["voter_weights", 0], float("nan")),
        (["encoding"], []),
        (["encoding", 0, "column"], 4),
        (["encoding", 0, "column"], -1),
        (["encoding", 0, "knots", 0], 1e30),
        (["encoding", 0, "levels"], [0]),
        (["voters", 0, "type"], "pickle"),
        (["voters", 0, "scale"], float("inf")),
        (["voters", 0, "offsets"], [0.0]),
        (["voters", 0, "radius"], 0),
        (["voters", 0, "landmarks"], []),
        (["voters", 0, "landmarks"], [[1]] * 24),
        (["voters", 0, "coefficients", 0, 0], 0.5),
        (["voters", 0, "coefficients", 0, 0], 10**30),
        (["voters", 1, "metric"], "diagonal"),
        (["voters", 1, "metric"], [[1]]),
        (["voters", 2, "columns", 0], 99),
        (["voters", 2, "columns"], 0),
        (["voters", 2, "leaves", 0], -1),
        (["voters", 3, "thresholds"], []),
        (["voters", 3, "values"], [[0, 0, 0]]),
        (["voters", 4, "coefficients"], None),
    ],
)
def test_damage_is_refused(vote, path, value):
    data = place = vote.to_dict()
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    with pytest.raises(ValueError, match=r"vote|\$\."):
        MixedVote.from_dict(data, 4, 3)


@pytest.mark.parametrize("version", [2, 3])
def test_an_older_vote_predicts_as_it_did(version):
    saved = saved_in(version)
    found = MixedVote.from_dict(saved["vote"], 3, 3).probabilities(np.array(saved["features"]))
    np.testing.assert_allclose(found, saved["probabilities"], rtol=0, atol=1e-11)


@pytest.mark.parametrize("damage", [{"key": 0.5}, {"rates": []}, {"rates": 1}, {"rates": [1]}])
def test_damage_to_the_waves_of_version_3_is_refused(damage):
    data = saved_in(3)["vote"]
    data["voters"][0] |= damage
    with pytest.raises(ValueError, match=r"vote|\$\."):
        MixedVote.from_dict(data, 3, 3)


def test_a_tree_that_loops_is_refused(vote):
    data = vote.to_dict()
    data["voters"][2] |= {"columns": [-1, 0, -1], "thresholds": [0], "leaves": [0, 0]}
    with pytest.raises(ValueError, match="randomised trees"):
        MixedVote.from_dict(data, 4, 3)


NOISE = np.random.default_rng(0).normal(size=(30, 600))
HALVES = np.arange(30) % 2


@pytest.mark.parametrize(
    ("features", "labels", "learnable"),
    [
        pytest.param([[0.0]], [0], True, id="one row"),
        pytest.param([[0.0], [1.0]], [0, 1], False, id="two rows"),
        pytest.param(NOISE[:, :2], 0 * HALVES, True, id="one class"),
        pytest.param(NOISE[:, :2], np.arange(30), False, id="a class for each row"),
        pytest.param(NOISE[:, :2], np.arange(30) == 7, False, id="a rare class"),
        pytest.param(np.full((30, 2), [1, np.nan]), HALVES, False, id="nothing varies"),
        pytest.param(np.c_[np.where(HALVES, 1, np.nan)], HALVES, True, id="only the gaps tell"),
        pytest.param(np.c_[(2 * HALVES - 1) * 1.7e308], HALVES, True, id="huge"),
        pytest.param(np.c_[1e15 + HALVES, 5e-324 * HALVES], HALVES, True, id="tiny differences"),
        pytest.param(np.c_[NOISE, HALVES], HALVES, True, id="wide"),
    ],
)
def test_awkward_tables(features, labels, learnable):
    features, labels = np.array(features, float), np.array(labels, int)
    vote = fit_mixed(LabelledRows(features, np.zeros(features.shape[1], bool), labels), seed=0)[0]
    vote = restored(vote, features.shape[1], labels.max() + 1)
    probabilities = vote.weights @ vote.probabilities(features)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert not learnable or (probabilities.argmax(1) == labels).all()


def test_choosing_among_many_columns_does_not_flatter_the_estimate():
    rng = np.random.default_rng(0)
    rows = LabelledRows(rng.normal(size=(100, 700)), np.zeros(700, bool), np.arange(100) % 2)
    vote, estimate = fit_mixed(rows, seed=0)
    assert len(vote.encoding) < 50
    assert estimate.loss > 0.9


def test_the_seed_settles_the_vote(messy):
    first, again, other = (fit_mixed(messy(24), seed=seed)[0].to_dict() for seed in (0, 0, 1))
    assert first == again != other


def blas_threads(libraries):
    return {library["num_threads"] for library in libraries.info()}


def test_predictions_use_one_blas_thread(vote, monkeypatch):
    libraries, seen = ThreadpoolController().select(user_api="blas"), set()
    monkeypatch.setattr(LinearVoter, "_totals", lambda *_: seen.update(blas_threads(libraries)))
    with libraries.limit(limits=2):
        vote.probabilities(np.zeros((1, 4)))
        assert (seen, blas_threads(libraries)) == ({1}, {2})


def test_fits_that_overlap_leave_the_thread_limits_as_they_found_them(messy, monkeypatch):
    libraries = ThreadpoolController().select(user_api="blas")
    entered, released = ([threading.Event(), threading.Event()] for _ in range(2))
    seen = []

    def paused(task):
        turn = len(seen)
        seen.append(blas_threads(libraries))
        entered[turn].set()
        assert released[turn].wait(60)
        return fit.fit_discriminant(task)

    monkeypatch.setattr(fit, "STEADY_FITTERS", ())
    monkeypatch.setattr(fit, "FITTERS", (paused,))
    with ThreadPoolExecutor(2) as pool, ThreadPoolExecutor(1) as setter:
        # Only one living thread may set the limits, so the one that sets them here then ends.
        original = setter.submit(libraries.limit, limits=2).result()
        setter.shutdown()
        fits = []
        for event in entered:
            fits.append(pool.submit(fit_mixed, messy(24), seed=0))
            assert event.wait(60)
        for event, running in zip(released, fits, strict=True):  # The first to start ends first.
            event.set()
            running.result()
    with original:
        assert (seen, blas_threads(libraries)) == ([{1}, {1}], {2})
