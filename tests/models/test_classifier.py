import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_classifiers_train, parametrize_with_checks

import avgbound_jax as ab
from avgbound_jax.models import CertifiedVoteClassifier


def quick(pool="stumps", **options):
    """One voter is chosen without compiling a search."""
    return CertifiedVoteClassifier(
        pool, n_trees=5, method="single_voter", random_state=0, **options
    )


@parametrize_with_checks([quick(), quick("trees")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_default_search_meets_the_checks_on_accuracy():
    check_classifiers_train("stumps", CertifiedVoteClassifier(random_state=0))


@pytest.mark.parametrize("pool", ["stumps", "trees"])
def test_predict_is_the_certified_vote(table, pool):
    X, y = table(5600, 3)
    y = np.array(["c", "a", "b"])[y]
    model = CertifiedVoteClassifier(pool, n_cuts=3, n_trees=20, random_state=0)
    pipeline = make_pipeline(FunctionTransformer(np.tanh), model).fit(X[:600], y[:600])
    cert, rows = model.certificate_, model.certified_rows_
    votes = model.votes(np.tanh(X[:600]), y[:600])
    ab.verify(cert, votes)
    assert cert.n_rows == len(rows) == {"stumps": 500, "trees": 300}[pool]
    shares = np.sort(pipeline.predict_proba(X[rows]), 1)
    wrong = (pipeline.predict(X[rows]) != y[rows]) | (shares[:, -1] - shares[:, -2] < 1e-12)
    assert wrong.mean() == votes.error(cert.weights)
    assert 1 - pipeline.score(X[600:], y[600:]) < cert.bound < 0.6


@pytest.mark.parametrize("pool", ["stumps", "trees"])
def test_the_certified_rows_do_not_shape_the_voters(table, pool):
    X, y = table(300)
    model = quick(pool).fit(X, y)
    rows = model.certified_rows_
    X2, y2 = X.copy(), y.copy()
    X2[rows], y2[rows] = 7 * X[rows] + 3, np.arange(len(rows)) % 4
    other = clone(model).fit(X2, y2)
    np.testing.assert_array_equal(other.certified_rows_, rows)
    np.testing.assert_array_equal(other.votes(X, y).outputs(), model.votes(X, y).outputs())
    assert other.classes_.tolist() == [0, 1, 2, 3]


def test_trees_are_not_certified_on_noise_that_they_memorised(table):
    X, _ = table(400)
    y = np.random.default_rng(1).integers(2, size=400)
    assert quick("trees").fit(X, y).certificate_.bound > 0.5


def test_a_frame_with_text_and_gaps():
    random = np.random.default_rng(0)
    colour = random.choice(np.array(["red", "blue", None]), 400)
    size = np.where(random.random(400) < 0.2, np.nan, random.normal(size=400))
    frame = pd.DataFrame({"size": size, "colour": colour}, index=random.permutation(400))
    y = frame["colour"].isna()
    model = quick(pool_fraction=0.25).fit(frame, y)
    assert model.score(frame, y) == 1
    assert model.certificate_.n_rows == 300
    assert quick().fit(frame.to_numpy().tolist(), y).score(frame.to_numpy(), y) == 1


def test_bad_options(table):
    X, y = table(50)
    for options in [
        {"pool": "oaks"},
        {"pool_fraction": 1},
        {"delta": 0},
        {"method": "best"},
        {"prior_fraction": 2},
    ]:
        with pytest.raises(ValueError, match=next(iter(options))):
            CertifiedVoteClassifier(**options).fit(X, y)
    with pytest.raises(ValueError, match="given to fit"):
        quick().fit(X, y).votes(X[:9], y[:9])
