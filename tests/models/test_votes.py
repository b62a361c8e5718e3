"""The vote read from a model is that model."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn import ensemble as sk
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import avgbound_jax as ab
from avgbound_jax.models import certify_model, model_votes, predict_vote
from avgbound_jax.models import ensemble as _rows

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*booster=.* is deprecated")

NAMES = np.array(["pear", "apple", "fig", "date"])


def xgb(**options):
    return pytest.importorskip("xgboost").XGBClassifier(
        **{"n_estimators": 8, "n_jobs": 1} | options
    )


def lgb(**options):
    defaults = {"n_estimators": 8, "n_jobs": 1, "verbose": -1}
    return pytest.importorskip("lightgbm").LGBMClassifier(**defaults | options)


def voting(kind, weights):
    members = [("lr", LogisticRegression()), ("gone", "drop"), ("nb", GaussianNB())]
    forest = sk.RandomForestClassifier(3, random_state=0)
    return sk.VotingClassifier([*members, ("rf", forest)], voting=kind, weights=weights)


def one_against_all_in_a_soft_vote():
    members = [("ova", make_pipeline(lgb(objective="ova"))), ("nb", GaussianNB())]
    return sk.VotingClassifier(members, voting="soft", weights=[2, 1])


MODELS = {
    "tree": lambda: DecisionTreeClassifier(max_depth=3),
    "forest": lambda: sk.RandomForestClassifier(6),
    "shallow forest": lambda: sk.RandomForestClassifier(6, max_depth=2, class_weight="balanced"),
    "pruned extra trees": lambda: sk.ExtraTreesClassifier(6, ccp_alpha=0.01),
    "bagging": lambda: sk.BaggingClassifier(max_features=3, bootstrap_features=True),
    "bags that lack classes": lambda: sk.BaggingClassifier(KNeighborsClassifier(1), max_samples=3),
    "bagged hard voters": lambda: sk.BaggingClassifier(RidgeClassifier(), 4, max_features=2),
    "adaboost": lambda: sk.AdaBoostClassifier(n_estimators=8, learning_rate=0.7),
    "hard voting": lambda: voting("hard", [2, 9, 1, 1]),
    "soft voting": lambda: voting("soft", None),
    "boosting": lambda: sk.GradientBoostingClassifier(n_estimators=8),
    "pruned boosting": lambda: sk.GradientBoostingClassifier(
        n_estimators=8, init="zero", ccp_alpha=0.005, subsample=0.7
    ),
    "histogram": lambda: sk.HistGradientBoostingClassifier(max_iter=8),
    "stopped histogram": lambda: sk.HistGradientBoostingClassifier(
        early_stopping=True, learning_rate=0.8, n_iter_no_change=2
    ),
    "xgboost": xgb,
    "pruned xgboost": lambda: xgb(tree_method="exact", gamma=5),
    "xgboost dart": lambda: xgb(booster="dart", rate_drop=0.5),
    "xgboost forest": lambda: xgb(n_estimators=2, num_parallel_tree=3, subsample=0.7),
    "lightgbm": lgb,
    "lightgbm dart": lambda: lgb(boosting_type="dart"),
    "lightgbm forest": lambda: lgb(boosting_type="rf", subsample=0.7, subsample_freq=1),
    "lightgbm without splits": lambda: lgb(min_child_samples=500),
}


def seeded(model):
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def assert_same_vote(model, X, y, predicted=None):
    """Judged by the votes alone: each row that is no tie is right just where the model is."""
    predicted = model.predict(X) if predicted is None else predicted
    votes, weights = model_votes(model, X, y, rows="unseen")
    ties = model_votes(model, X, predicted, rows="unseen").votes.error(weights)
    assert -1e-12 <= votes.error(weights) - np.mean(predicted != y) <= ties + 1e-12
    assert np.mean(predict_vote(model, X, weights) != predicted) <= ties
    return ties


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", MODELS)
def test_the_vote_is_the_models_own(table, name, n_classes):
    X, y = table(450, n_classes)
    y = y if "xgboost" in name else NAMES[y]
    model = seeded(MODELS[name]()).fit(X[:300], y[:300])
    ties = assert_same_vote(model, X[300:], y[300:])
    can_tie = name in ("forest", "hard voting", "tree") or "bag" in name
    assert ties < 0.4 if can_tie else ties == 0


@pytest.mark.parametrize("name", ["forest", "adaboost", "boosting"])
def test_the_certificate_is_clopper_pearson_and_verifies(table, name):
    X, y = table(500, 3)
    model = seeded(MODELS[name]()).fit(X[:300], y[:300])
    cert = certify_model(model, X[300:], y[300:], rows="unseen", delta=0.01)
    errors = (model.predict(X[300:]) != y[300:]).sum()
    assert cert.bound == pytest.approx(scipy.stats.beta.isf(0.01, errors + 1, 200 - errors))
    votes, weights = model_votes(model, X[300:], y[300:], rows="unseen")
    ab.verify(cert, votes)
    np.testing.assert_array_equal(predict_vote(model, X, cert.weights), model.predict(X))
    # The members' vote has its own certificate, in which ties are errors.
    scores = model.predict_proba(X[300:])
    right = scores[np.arange(200), y[300:]]
    errors = ((scores >= right[:, None] - 1e-12).sum(1) > 1).sum()
    of_vote = ab.certify(votes, prior=weights, delta=0.01)
    assert of_vote.bound == pytest.approx(scipy.stats.beta.isf(0.01, errors + 1, 200 - errors))
    ab.verify(of_vote, votes)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", ["boosting", "histogram", "xgboost", "xgboost dart", "lightgbm"])
def test_boosted_margins_are_the_scores_over_one_constant(table, name, n_classes):
    X, y = table(400, n_classes)
    model = seeded(MODELS[name]()).fit(X[:300], y[:300])
    votes, weights = model_votes(model, X[300:], np.ones(100, int), rows="unseen")
    logs = np.log(model.predict_proba(X[300:]).astype(float))
    expected = logs[:, 1] - logs.mean(1)
    found = (votes.margins(weights) + 1) / 2 - 1 / n_classes
    np.testing.assert_allclose(
        found * (expected @ expected) / (found @ expected), expected, atol=1e-5
    )
    assert votes.n_voters == 8 + 1  # A voter a round, however many classes.


@pytest.mark.parametrize("name", ["boosting", "pruned xgboost"])
def test_a_boosted_tree_is_scaled_by_its_largest_leaf(table, name):
    X, y = table(3000)
    model = seeded(MODELS[name]()).fit(X[:300], y[:300])
    votes, weights = model_votes(model, X[300:], y[300:], rows="unseen")
    np.testing.assert_allclose(abs(votes.outputs()).max(0)[weights > 0], 1)
    few = model_votes(model, X[300:303], y[300:303], rows="unseen")
    np.testing.assert_array_equal(few.weights, weights)
    np.testing.assert_array_equal(few.votes.outputs(), votes.outputs()[:3])


def test_adaboost_that_stopped_early(table):
    X, _ = table(200)
    y = X[:, 0] > 0
    model = sk.AdaBoostClassifier(n_estimators=30).fit(X[:100], y[:100])
    assert len(model.estimators_) == 1
    assert model_votes(model, X[100:], y[100:], rows="unseen").weights.tolist() == [1]


def stopped(library, X, y):
    """A model whose rounds were chosen on rows 200 to 300."""
    if library == "xgboost":
        model = xgb(n_estimators=50, early_stopping_rounds=3)
        return model.fit(X[:200], y[:200], eval_set=[(X[200:300], y[200:300])], verbose=False)
    lightgbm = pytest.importorskip("lightgbm")
    task = {"objective": "multiclass", "num_class": 3} if y.max() > 1 else {"objective": "binary"}
    return lightgbm.train(
        task | {"learning_rate": 0.4, "verbose": -1, "num_threads": 1},
        lightgbm.Dataset(X[:200], y[:200]),
        valid_sets=[lightgbm.Dataset(X[200:300], y[200:300])],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
    )


def most_likely(chances):
    return chances.argmax(1) if chances.ndim == 2 else (chances > 0.5).astype(int)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_early_stopping_and_native_boosters(table, n_classes):
    X, y = table(600, n_classes)
    model, booster = stopped("xgboost", X, y), stopped("lightgbm", X, y)
    for seen in (model, booster):
        with pytest.raises(ValueError, match="stopped it early"):
            certify_model(seen, X[200:300], y[200:300], rows="unseen")
    X, y, matrix = X[300:], y[300:], pytest.importorskip("xgboost").DMatrix(X[300:])
    assert assert_same_vote(model, X, y) == 0
    assert assert_same_vote(booster, X, y, most_likely(booster.predict(X))) == 0
    whole = model.get_booster()
    assert assert_same_vote(whole, X, y, most_likely(whole.predict(matrix))) == 0
    sizes = [len(model_votes(m, X, y, rows="unseen").weights) for m in (model, whole)]
    assert sizes == [model.best_iteration + 2, model.best_iteration + 5]
    assert assert_same_vote(whole, matrix, y, most_likely(whole.predict(matrix))) == 0


@pytest.mark.parametrize(
    ("make", "n_classes"),
    [
        (lambda: xgb(objective="binary:hinge"), 2),
        (lambda: xgb(objective="multi:softmax"), 3),
        (lambda: xgb(base_score=0.9, scale_pos_weight=3), 2),
        (lambda: lgb(objective="multiclassova"), 3),
        (one_against_all_in_a_soft_vote, 4),
        (lambda: sk.GradientBoostingClassifier(loss="exponential", n_estimators=5), 2),
    ],
)
def test_other_objectives(table, make, n_classes):
    X, y = table(400, n_classes)
    assert assert_same_vote(seeded(make()).fit(X[:300], y[:300]), X[300:], y[300:]) == 0


def encoded_forest():
    encoder = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    return make_pipeline(encoder, sk.RandomForestClassifier(5, random_state=0))


@pytest.mark.parametrize(
    "make", [MODELS["histogram"], lambda: xgb(enable_categorical=True), lgb, encoded_forest]
)
def test_frames_with_categories_and_gaps(table, make, monkeypatch):
    X, y = table(500, 3)
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(500)[::-1])
    frame.insert(2, "colour", pd.Categorical(NAMES[np.where(X[:, 4] > 0.5, 3, y)]))
    frame.loc[frame["d"] > 1, "a"] = np.nan
    y = pd.Series(y, frame.index)
    model = make().fit(frame[:350], y[:350])
    monkeypatch.setattr(_rows, "_BATCH_ENTRIES", 1000)
    assert assert_same_vote(model, frame[350:], y[350:]) < 0.1
    with pytest.raises(ValueError, match="saw these rows"):
        certify_model(model, frame[:350], y[:350], rows="unseen")


@pytest.mark.parametrize("name", ["forest", "bagging", "adaboost", "boosting", "xgboost", "tree"])
@pytest.mark.parametrize("form", [scipy.sparse.csc_matrix, pd.DataFrame, np.ndarray.tolist])
def test_other_forms_of_x(table, name, form):
    X, y = table(300)
    if form is pd.DataFrame:
        form = lambda values: pd.DataFrame(values, columns=list("abcde"))  # noqa: E731
    model = seeded(MODELS[name]()).fit(form(X[:200]), y[:200])
    assert assert_same_vote(model, form(X[200:]), y[200:]) < 0.4


def test_pipelines_searches_and_frozen_models(table):
    X, y = table(300)
    inner = Pipeline([("nothing", "passthrough"), ("model", seeded(MODELS["boosting"]()))])
    search = GridSearchCV(make_pipeline(StandardScaler(), inner), {}, cv=2).fit(X[:200], y[:200])
    assert assert_same_vote(FrozenEstimator(search), X[200:], y[200:]) == 0


@pytest.mark.parametrize("name", ["forest", "adaboost", "histogram"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_rows_that_lack_classes(table, name, n_classes):
    X, y = table(500, n_classes)
    model = seeded(MODELS[name]()).fit(X[:300], NAMES[y[:300]])
    for only in (0, 1):
        rows = 300 + np.flatnonzero(y[300:] == only)
        assert assert_same_vote(model, X[rows], NAMES[y[rows]]) < 0.4


@pytest.mark.parametrize(
    ("make", "variant"),
    [
        (lambda: xgb(booster="gblinear"), "gblinear"),
        (lambda: xgb(objective="binary:logitraw"), "logitraw"),
        (
            lambda: xgb(
                multi_strategy="multi_output_tree", objective="multi:softprob", num_class=2
            ),
            "multi_output_tree",
        ),
        (lambda: lgb(linear_tree=True), "linear_tree"),
        (lambda: sk.GradientBoostingClassifier(n_estimators=2, init=GaussianNB()), "GaussianNB"),
        (lambda: voting("hard", [1, 1, -1, 1]), "negative weights"),
    ],
)
def test_variants_that_are_no_vote_are_one_voter_and_a_note_names_them(table, make, variant):
    X, y = table(200)
    model, X, y = make().fit(X[:100], y[:100]), X[100:], y[100:]
    cert = certify_model(model, X, y, rows="unseen")
    predicted = model.predict(X)
    assert cert.sample_error == np.mean(
        (predicted if predicted.ndim == 1 else predicted[:, 1]) != y
    )
    assert variant in str(cert)
    with pytest.warns(UserWarning, match=f"one voter.*{variant}"):
        votes, weights = model_votes(model, X, y, rows="unseen")
    assert weights.tolist() == [1]
    ab.verify(cert, votes)


def test_several_outputs_are_refused(table):
    X, y = table(200, 3)
    for make in (MODELS["forest"], MODELS["tree"], xgb):
        with pytest.raises(ValueError, match="several outputs"):
            certify_model(make().fit(X, X[:, :2] > 0), X, y, rows="unseen")


def test_a_predict_that_is_not_the_vote_is_certified_but_not_reweighted(table):
    class Cautious(sk.RandomForestClassifier):
        def predict(self, X):
            return (self.predict_proba(X)[:, 1] > 0.7).astype(int)

    X, y = table(300)
    model = Cautious(5, random_state=0).fit(X[:200], y[:200])
    cert = certify_model(model, X[200:], y[200:], rows="unseen")
    assert cert.sample_error == np.mean(model.predict(X[200:]) != y[200:])
    with pytest.raises(ValueError, match="differs from its predict"):
        model_votes(model, X[200:], y[200:], rows="unseen")


def test_bad_arguments(table):
    X, y = table(100)
    model = sk.RandomForestClassifier(2, random_state=0).fit(*table(100, seed=1))
    for arguments, options, error, cause in [
        ((model, X, y), {}, TypeError, "rows"),
        ((model, X, y), {"rows": "test"}, ValueError, "rows must be"),
        ((model, X, y), {"rows": "unseen", "delta": 5}, ValueError, "delta"),
        ((model, X, y + 1), {"rows": "unseen"}, ValueError, r"does not know \(2\)"),
        ((model, X, y.astype(str)), {"rows": "unseen"}, ValueError, r"know \('0', '1'\)"),
        ((model, X, np.where(y, np.nan, 0)), {"rows": "unseen"}, ValueError, "missing"),
        ((model, X, y[:50]), {"rows": "unseen"}, ValueError, "100 rows, but y has 50"),
        ((model, X[:0], y[:0]), {"rows": "unseen"}, ValueError, "one row or more"),
        ((sk.AdaBoostClassifier(), X, y), {"rows": "unseen"}, NotFittedError, "not fitted"),
        ((X, X, y), {"rows": "unseen"}, TypeError, "must have a predict method"),
        ((sk.RandomForestRegressor(), X, y), {"rows": "unseen"}, TypeError, "Regressor is not"),
    ]:
        with pytest.raises(error, match=cause):
            certify_model(*arguments, **options)


def test_other_weights_predict_as_the_votes_count_them(table):
    X, y = table(400, 3)
    model = seeded(MODELS["boosting"]()).fit(X[:200], y[:200])
    votes, own = model_votes(model, X[200:], y[200:], rows="unseen")
    weights = np.eye(len(own))[-2] + 0.1 * own
    error = np.mean(predict_vote(model, X[200:], weights) != y[200:])
    assert error == votes.error(weights) != votes.error(own)
