import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import beta
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import check_classifiers_train, parametrize_with_checks

import avgbound_jax as ab
from avgbound_jax.models import CertifiedVoteClassifier
from avgbound_jax.tables.fitting import pipeline as plan


def quick(pool="stumps", **options):
    """One voter is chosen without compiling a search."""
    method = "single_voter" if pool in ("stumps", "trees") else None
    return CertifiedVoteClassifier(pool, n_trees=5, method=method, random_state=0, **options)


@pytest.fixture
def one_split(monkeypatch):
    """The same split for every table of one length."""
    monkeypatch.setattr(
        plan, "split_order", lambda source, _: np.random.default_rng(0).permutation(source.n_units)
    )


def customers(n_rows, seed=0):
    """A frame of every kind of column. The label follows the city and the date of joining."""
    random = np.random.default_rng(seed)
    joined = pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(700, size=n_rows), "D")
    frame = pd.DataFrame(
        {
            "customer_id": random.permutation(n_rows),
            "city": random.choice(np.array(["Oslo", "Lima", "Pune", None]), n_rows),
            "plan": pd.Categorical(random.choice([10, 20], n_rows)),
            "joined": joined,
            "member": random.random(n_rows) < 0.5,
            "visits": pd.array(random.choice([1, 2, 3, None], n_rows), dtype="Int64"),
            "spend": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
        },
        index=random.permutation(n_rows),
    )
    return frame, np.where((frame.city == "Oslo") | (frame.joined > "2023-05-01"), "stay", "go")


@pytest.mark.filterwarnings("ignore:.*that the vote knows")
@parametrize_with_checks([quick(), quick("trees")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*that the vote knows")
@parametrize_with_checks([quick("mixed", pool_fraction=0.5), quick([LogisticRegression()])])
def test_estimator_checks_of_averages(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_the_default_search_meets_the_checks_on_accuracy():
    check_classifiers_train("stumps", CertifiedVoteClassifier("stumps", random_state=0))


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["stumps", "trees"])
def test_predict_is_the_certified_vote(table, pool):
    X, y = table(5600, 3)
    y = np.array(["c", "a", "b"])[y]
    model = CertifiedVoteClassifier(pool, n_cuts=3, n_trees=20, random_state=0)
    pipeline = make_pipeline(FunctionTransformer(np.tanh), model).fit(X[:600], y[:600])
    cert, rows = model.certificate_, model.certified_rows_
    votes = model.votes(np.tanh(X[:600]), y[:600])
    ab.verify(cert, votes)
    assert cert.n_rows == len(rows) == {"stumps": 500, "trees": 240}[pool]
    shares = np.sort(pipeline.predict_proba(X[rows]), 1)
    wrong = (pipeline.predict(X[rows]) != y[rows]) | (shares[:, -1] - shares[:, -2] < 1e-12)
    assert wrong.mean() == votes.error(cert.weights)
    assert 1 - pipeline.score(X[600:], y[600:]) < cert.bound < 0.6


@pytest.mark.parametrize("pool", ["stumps", "trees", "mixed", GaussianNB()])
@pytest.mark.usefixtures("one_split")
def test_the_certified_rows_do_not_shape_the_voters(table, pool):
    X, y = table(300)
    model = quick(pool).fit(X, y)
    rows = model.certified_rows_
    X2, y2 = X.copy(), y.copy()
    X2[rows], y2[rows] = 7 * X[rows] + 3, np.arange(len(rows)) % 4
    other = clone(model).fit(X2, y2)
    np.testing.assert_array_equal(other.certified_rows_, rows)
    np.testing.assert_array_equal(other.votes(X, y).outputs(), model.votes(X, y).outputs())
    np.testing.assert_array_equal(other.pool_classes_, [0, 1])
    assert other.classes_.tolist() == [0, 1, 2, 3]


@pytest.mark.usefixtures("one_split")
def test_a_class_of_the_counted_rows_alone_leaves_the_stumps_as_they_were(table):
    X, y = table(200)
    model = quick().fit(X, y)
    y[model.certified_rows_[0]] = -1
    assert quick().fit(X, y).pool_ == model.pool_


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
        {"pool": []},
        {"pool": LinearRegression()},
        {"keep": ["age"]},
        {"pool_fraction": 1},
        {"delta": 0},
        {"waive": "everything"},
        {"n_trees": 0},
        {"n_cuts": 0, "pool": "trees"},
        {"method": "best", "pool": "stumps"},
        {"prior_fraction": 2, "pool": "stumps"},
        {"target": 0.1, "pool": "stumps"},
    ]:
        with pytest.raises(ValueError, match=next(iter(options))):
            CertifiedVoteClassifier(**options).fit(X, y)
    with pytest.raises(ValueError, match="given to fit"):
        quick().fit(X, y).votes(X[:9], y[:9])


BY_NAME = make_pipeline(
    make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["city"])),
    LogisticRegression(class_weight={"stay": 1, "go": 1.1}),
)
SCALED = make_pipeline(StandardScaler(), LinearSVC())


@pytest.mark.parametrize("pool", ["mixed", [BY_NAME, SCALED, RandomForestClassifier(5)]])
def test_an_average_takes_any_column_and_predicts_what_it_certified(pool):
    (X, y), (X_new, y_new) = customers(300), customers(1000, seed=1)
    model = quick(pool).fit(X, y)
    cert, rows = model.certificate_, model.certified_rows_
    ab.verify(cert, model.votes(X, y))
    n_errors = np.sum(model.predict(X.iloc[rows]) != y[rows])
    assert cert.bound == pytest.approx(beta.ppf(0.95, n_errors + 1, len(rows) - n_errors))
    assert 1 - model.score(X_new, y_new) < cert.bound < 0.15
    assert model.notes_ == ["left out 'customer_id', which identifies the rows (`keep` keeps it)"]
    np.testing.assert_allclose(model.predict_proba(X_new).sum(1), 1)
    as_text = X_new.assign(joined=X_new.joined.dt.strftime("%d %b %Y"), member=1 * X_new.member)
    np.testing.assert_array_equal(model.predict(as_text), model.predict(X_new))


def test_the_user_s_estimator_is_copied_and_seeded(table):
    X, y = table(100)
    forest = RandomForestClassifier(3)
    first, second = (quick(forest).fit(X, y) for _ in range(2))
    assert not hasattr(forest, "estimators_")
    assert len(first.pool_[0].estimators_) == 3
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


class OnlyIndices(SVC):
    def fit(self, X, y):
        if set(y) != {0, 1}:
            raise ValueError("the labels must be 0 and 1")
        return super().fit(X, y)


@pytest.mark.parametrize("estimator", [SVC(), OnlyIndices()])
def test_an_estimator_gets_dates_and_labels_that_it_can_use(estimator):
    X, _ = customers(150)
    y = np.where(X.city == "Oslo", "stay", "go")
    assert quick(estimator).fit(X[["city", "joined", "spend"]], y).certificate_.bound < 0.1


def test_doubts_about_a_frame_are_warnings():
    X, y = customers(200)
    model = quick("trees").fit(X, y)
    with pytest.warns(UserWarning, match="values under 'city'"):
        model.predict(X.assign(city=X.city.str.upper()))
    with pytest.raises(ValueError, match="row 0: 'lots' under 'spend'"):
        model.predict(X.assign(spend="lots"))
    with pytest.raises(ValueError, match=r"row [0-9]+: 'few' under 'spend'.*astype"):
        quick("trees").fit(X.assign(spend=["few", 1, 2, 3] * 50), y)
    with pytest.raises(ValueError, match="same index in different orders"):
        quick("trees").fit(X, pd.Series(y, X.index).sort_index())
    assert quick("trees", keep=["customer_id"]).fit(X, y).notes_ == []


def test_ids_in_the_index_are_refused_until_grouped_or_waived(table):
    X, y = table(120)
    X = pd.DataFrame(X, index=pd.Index(np.arange(120) // 3, name="patient_id"))
    assert quick().fit(X, y).certificate_.waived == ()
    y = y[X.index]
    assert quick(keep="patient_id").fit(X, y).certificate_.waived == ("repeated_ids",)
    with pytest.raises(ValueError, match="groups='patient_id'"):
        quick().fit(X, y)
    assert quick().fit(X, y, groups="patient_id").certificate_.n_groups == 30
    assert quick(waive="repeated_ids").fit(X, y).certificate_.waived == ("repeated_ids",)


def test_the_rows_key_the_split_whatever_the_seed(table):
    X, y = table(60)
    first, backwards, other = (
        quick(n_cuts=2).fit(*data).certified_rows_.tolist()
        for data in ((X, y), (X[::-1], y[::-1]), table(60, seed=1))
    )
    assert first == backwards != other


def noisy(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2))
    return X, np.where(X[:, 0] + 0.4 * rng.normal(size=n_rows) > 0, "up", "down")


@pytest.mark.parametrize("risk", [None, ab.risks.false_discovery("up")])
def test_a_classifier_that_met_no_target_is_unfitted(risk):
    X, y = noisy(600)
    model = quick(GaussianNB(), pool_fraction=0.3, risk=risk, target=0.2).fit(X, y)
    with pytest.raises(ValueError, match=r"no threshold guarantees a rate of 0\.001"):
        model.set_params(target=0.001).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_an_abstention_scores_as_a_wrong_answer():
    X, y = noisy(300)
    model = quick(GaussianNB(), pool_fraction=0.3, risk=ab.risks.selective_error(0.8)).fit(X, y)
    said, weights = model.predict(X), np.arange(300)
    right = (said == y).filled(False)
    assert 0.2 < said.mask.mean() < 0.8
    assert model.score(X, y) == pytest.approx(right.mean())
    assert model.score(X, y, weights) == pytest.approx(weights @ right / weights.sum())
    assert model.score(X[said.mask], y[said.mask]) == 0


@pytest.mark.filterwarnings("ignore:(?s).*(fits failed|non-finite)")
def test_a_search_prefers_the_setting_that_met_its_target():
    model = quick(GaussianNB(), pool_fraction=0.3)
    search = GridSearchCV(model, {"target": [0.001, 0.15]}, cv=2)
    assert search.fit(*noisy(1200)).best_params_ == {"target": 0.15}


def test_a_search_routes_groups_to_the_classifier():
    search = GridSearchCV(quick(GaussianNB()), {"pool_fraction": [0.25]}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(*noisy(200), groups=np.arange(200) // 5)
    assert search.best_estimator_.certificate_.n_groups == 30
