"""On unseen rows the certificate is for what `predict` says, whatever the model."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn import ensemble as sk
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import avgbound_jax as ab
from avgbound_jax.models import certify_model, model_votes, predict_vote
from avgbound_jax.models import forests as _bagging


def forest():
    return sk.RandomForestClassifier(4, random_state=0)


def imblearn(module):
    return pytest.importorskip(f"imblearn.{module}")


def catboost():
    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return pytest.importorskip("catboost").CatBoostClassifier(5, **options)


def assert_certifies(model, X, y, predicted=None):
    """Returns the certificate, which must be the Clopper-Pearson bound for `predicted`."""
    predicted = np.ravel(model.predict(X) if predicted is None else predicted)
    cert, errors = certify_model(model, X, y, rows="unseen"), np.sum(predicted != y)
    assert cert.bound == pytest.approx(scipy.stats.beta.isf(0.05, errors + 1, len(y) - errors))
    ab.verify(cert, ab.hard_votes(predicted[:, None], y))
    return cert


def assert_opens(model, X, y, predicted=None):
    """Also that the leak tests ran, and that the model can be reweighted."""
    cert = assert_certifies(model, X, y, predicted)
    votes, weights = model_votes(model, X, y, rows="unseen")
    ab.verify(cert, votes)
    assert cert.caveats == ()
    assert cert.sample_error - 1e-12 <= votes.error(weights) < cert.sample_error + 0.2


CLOSED = {
    "linear": RidgeClassifier,
    "calibrated": lambda: CalibratedClassifierCV(forest(), cv=2),
    "stacking": lambda: sk.StackingClassifier([("rf", forest()), ("nb", GaussianNB())], cv=2),
    "neighbours": KNeighborsClassifier,
    "catboost": catboost,
}


@pytest.mark.parametrize("name", CLOSED)
def test_a_model_that_is_no_vote_is_one_voter(table, name):
    X, y = table(300, 3)
    y = np.array(["b", "c", "a"])[y]
    model, X, y = CLOSED[name]().fit(X[:200].round(), y[:200]), X[200:].round(), y[200:]
    cert = assert_certifies(model, X, y)
    is_unchecked = str(cert).endswith("not checked for training rows: no leak test applies to it.")
    assert is_unchecked == (name != "neighbours")
    votes, weights = model_votes(model, X, y, rows="unseen")
    ab.verify(cert, votes)
    assert np.mean(predict_vote(model, X, weights) != y) == cert.sample_error


def test_a_threshold_is_part_of_the_classifier(table):
    X, y = table(300)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X[:200], y[:200])
    cert = assert_certifies(model, X[200:], y[200:])
    assert cert.bound > assert_certifies(model.estimator_, X[200:], y[200:]).bound


def test_any_object_with_predict_and_any_kind_of_rows():
    texts, y = ["good", "bad", "so good", "not good"] * 20, np.array([1, 0, 1, 0] * 20)
    reader = SimpleNamespace(predict=lambda texts: ["good" in text for text in texts])
    assert assert_certifies(reader, texts, y).sample_error == 0.25
    by_name = SimpleNamespace(predict=lambda inputs: reader.predict(inputs["text"]))
    assert "was not checked, that each row" in str(assert_certifies(by_name, {"text": texts}, y))


@pytest.mark.parametrize(
    ("predict", "cause"),
    [
        (lambda X: X[:, :2], "argmax of scores"),
        (lambda X: X[:, :1], "gave scores"),
        (lambda X: np.where(X[:, 0] > 0, "1", "0"), "no class in common"),
        (lambda X: np.full(len(X), np.nan), "missing"),
    ],
)
def test_a_predict_that_gives_no_labels(table, predict, cause):
    with pytest.raises(ValueError, match=cause):
        certify_model(SimpleNamespace(predict=predict), *table(50), rows="unseen")


def test_an_adapter_that_breaks_costs_only_a_note(table, monkeypatch):
    model, (X, y) = forest().fit(*table(100)), table(100, seed=1)
    before = assert_certifies(model, X, y)
    monkeypatch.setattr(_bagging.Bagged, "__init__", lambda _, model: model.renamed_)
    after = assert_certifies(model, X, y)
    assert (after.bound, after.fingerprint) == (before.bound, before.fingerprint)
    assert "renamed_" in after.caveats[0]


IMBALANCED = {
    "smote": lambda: imblearn("pipeline").make_pipeline(
        imblearn("over_sampling").SMOTE(random_state=0), forest()
    ),
    "forest": lambda: imblearn("ensemble").BalancedRandomForestClassifier(9, random_state=0),
    "boosting": lambda: imblearn("ensemble").RUSBoostClassifier(n_estimators=5, random_state=0),
}


@pytest.mark.parametrize("name", IMBALANCED)
def test_imbalanced_learn(table, name):
    X, y = table(400)
    y = y * (X[:, 4] > 0)
    model = IMBALANCED[name]().fit(X[:200], y[:200])
    assert_opens(model, X[200:], y[200:])
    with pytest.raises(ValueError, match="not valid for this"):
        certify_model(model, X[:200], y[:200], rows="out_of_bag")


def test_labels_in_another_order_than_the_frame_are_refused(table):
    X, y = table(100)
    model, X, y = LogisticRegression().fit(X, y), pd.DataFrame(X), pd.Series(y)
    for function in (certify_model, model_votes):
        with pytest.raises(ValueError, match="same index in different orders"):
            function(model, X, y[::-1], rows="unseen")


def with_sizes(X):
    size = pd.cut(X[:, 0], [-9, -1, 0, 1, 9], labels=["S", "M", "L", "XL"])
    return pd.DataFrame({"other": X[:, 1], "size": size})


def test_an_ordered_category_in_lightgbm(table):
    X, y = table(400)
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    assert_opens(model.fit(with_sizes(X[:200]), y[:200]), with_sizes(X[200:]), y[200:])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # From their fit.
@pytest.mark.parametrize("make", [forest, DecisionTreeClassifier, sk.ExtraTreesClassifier])
def test_scikit_learn_trees_on_categories(table, make):
    if "categorical_features" not in make().get_params():
        pytest.skip("needs scikit-learn 1.10")
    X, y = table(400)
    seen, model = with_sizes(X[:200]), make().set_params(categorical_features=["size"])
    assert_opens(model.fit(seen, y[:200]), with_sizes(X[200:]), y[200:])
    with pytest.raises(ValueError, match="saw these rows"):
        certify_model(model, seen, y[:200], rows="unseen")
    with pytest.raises(ValueError, match=r"encoder of categories|not fitted by bagging"):
        certify_model(model, seen, y[:200], rows="out_of_bag")


def test_a_booster_is_certified_with_the_missing_value_of_its_dmatrix(table):
    xgboost, (X, y) = pytest.importorskip("xgboost"), table(500)
    X[(y == 1) & (X[:, 3] > 0), 2] = -1e4
    task = {"objective": "binary:logistic", "nthread": 1}
    booster = xgboost.train(task, xgboost.DMatrix(X[:300], y[:300], missing=-1e4), 8)
    X, y, matrix = X[300:], y[300:], xgboost.DMatrix(X[300:], missing=-1e4)
    assert_opens(booster, matrix, y, booster.predict(matrix) > 0.5)
    other = assert_certifies(booster, X, y, booster.predict(xgboost.DMatrix(X)) > 0.5)
    assert other.sample_error > np.mean((booster.predict(matrix) > 0.5) != y)
    assert "pass a DMatrix" in str(other)
    with pytest.raises(TypeError, match='"reg:squarederror" is not a classifier'):
        certify_model(xgboost.train({}, xgboost.DMatrix(X, y), 1), X, y, rows="unseen")


def test_a_huge_leaf_does_not_turn_other_rows_into_ties(table):
    X, y = table(400, 3)
    model = sk.GradientBoostingClassifier(n_estimators=3).fit(X[:200], y[:200])
    tree = model.estimators_[-1, 0].tree_
    tree.value[np.where(tree.children_left < 0, tree.n_node_samples, 999).argmin()] = 1e30
    assert assert_certifies(model, X[200:], y[200:]).bound < 0.6
    with pytest.warns(UserWarning, match="huge leaves"):
        model_votes(model, X[200:], y[200:], rows="unseen")


@pytest.mark.parametrize("rows", ["unseen", "out_of_bag"])
@pytest.mark.parametrize(
    "step",
    [
        lambda X: X - X.mean(0),
        lambda X: X / abs(X).max(0),
        lambda X: pd.DataFrame(X).rank(),
        lambda X: pd.DataFrame(X).shift(1).fillna(0),
        lambda X: scipy.sparse.csr_array((np.median(X, 0) < X).astype(np.float32)),
    ],
)
def test_a_step_that_looks_at_the_other_rows_is_refused(table, step, rows):
    X, y = table(100)
    model = make_pipeline(FunctionTransformer(step), forest()).fit(X, y)
    with pytest.raises(ValueError, match="FunctionTransformer for a row depends on the other rows"):
        certify_model(model, *table(100, seed=int(rows == "unseen")), rows=rows)


def test_a_predict_that_looks_at_the_other_rows_is_refused_and_a_random_one_is_noted(table):
    X, y = table(100)
    highest = SimpleNamespace(predict=lambda X: X[:, 1] > np.quantile(X[:, 1], 0.7))
    with pytest.raises(ValueError, match="predict for a row depends on the other rows"):
        certify_model(highest, X, y, rows="unseen", check_leaks=False)
    random = np.random.default_rng(0)
    coin = SimpleNamespace(predict=lambda X: random.integers(2, size=len(X)))
    assert "its output is random" in str(certify_model(coin, X, y, rows="unseen"))
