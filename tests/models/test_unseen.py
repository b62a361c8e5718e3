"""Training rows passed as unseen are caught, and fresh rows never are."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble as sk
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from avgbound_jax.models import certify_model
from avgbound_jax.models.independence import leak_tests

FAMILIES = {
    "forest": lambda: sk.RandomForestClassifier(20),
    "extra trees": lambda: sk.ExtraTreesClassifier(10),
    "bagging": lambda: sk.BaggingClassifier(n_estimators=15, max_features=0.8),
    "adaboost": lambda: sk.AdaBoostClassifier(n_estimators=15),
    "boosting": lambda: sk.GradientBoostingClassifier(n_estimators=10),
    "histogram": lambda: sk.HistGradientBoostingClassifier(max_iter=20),
    "xgboost": lambda: pytest.importorskip("xgboost").XGBClassifier(n_estimators=10, n_jobs=1),
    "lightgbm": lambda: pytest.importorskip("lightgbm").LGBMClassifier(
        n_estimators=20, n_jobs=1, verbose=-1
    ),
}


def fitted(name, X, y, **options):
    return FAMILIES[name]().set_params(random_state=0, **options).fit(X, y)


def assert_caught(model, X, y, cause="saw these rows"):
    with pytest.raises(ValueError, match=cause):
        certify_model(model, X, y, rows="unseen")


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_training_rows_in_any_order(table, name, discrete):
    X, y = table(400, 3)
    X = X.round() if discrete else X
    model = fitted(name, X, y)
    assert_caught(model, X, y)
    assert_caught(model, X[::-1], y[::-1])


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"adaboost", "boosting"}))
def test_a_split_made_after_fitting_and_a_table_that_holds_the_training_rows(table, name):
    X, y = table(900)
    model = fitted(name, X[:600], y[:600])
    assert_caught(model, X[300:600], y[300:600])
    assert_caught(model, X, y)


@pytest.mark.parametrize("name", ["forest", "histogram", "xgboost", "lightgbm"])
def test_training_rows_mixed_with_fresh_ones(table, name):
    X, y = table(900)
    assert_caught(fitted(name, X[:600], y[:600]), X[250:750], y[250:750], "thresholds")


STORING = {
    "neighbours": KNeighborsClassifier,
    "machine": lambda: SVC(C=100),
    "scaled": lambda: make_pipeline(StandardScaler(with_mean=False), SVC()),
    "calibrated": lambda: CalibratedClassifierCV(SVC(), cv=2),
    "one against the rest": lambda: OneVsRestClassifier(KNeighborsClassifier()),
}


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_matrix])
@pytest.mark.parametrize("name", STORING)
def test_the_rows_that_a_model_stores(table, name, form):
    X, y = table(900, 3)
    model = STORING[name]().fit(form(X[:600]), y[:600])
    assert_caught(model, form(X[400:]), y[400:], "it stores")
    assert certify_model(model, form(X[600:]), y[600:], rows="unseen").caveats == ()


@pytest.mark.parametrize("n_bits", [5, 9, 13])
@pytest.mark.parametrize("name", ["neighbours", "machine"])
def test_fresh_discrete_rows_may_equal_stored_ones(name, n_bits):
    X = np.random.default_rng(0).integers(2, size=(2400, n_bits))
    y = X[:, :3].sum(1) % 2
    model = STORING[name]().fit(X[:2000], y[:2000])
    assert certify_model(model, X[2000:], y[2000:], rows="unseen").caveats == ()


def test_a_shallow_forest_by_its_bags(table):
    X, y = table(300)
    X = X.round()
    assert_caught(fitted("forest", X, y, max_depth=2), X, y, "fill the leaves")


def test_a_member_of_a_voting_model(table):
    X, y = table(200)
    members = [("lr", LogisticRegression()), ("rf", make_pipeline(FAMILIES["boosting"]()))]
    assert_caught(sk.VotingClassifier(members).fit(X, y), X, y)


def test_a_scaler_fitted_on_the_rows(table):
    X, y = table(400)
    scaler = StandardScaler().fit(X[200:])
    model = make_pipeline(scaler, fitted("adaboost", scaler.transform(X[:200]), y[:200]))
    assert_caught(model, X[200:], y[200:], "StandardScaler")
    assert certify_model(model, X[201:], y[201:], rows="unseen").bound < 0.5


def separable_and_sorted(random, n_rows):
    y = np.arange(n_rows) * 2 // n_rows
    return random.normal(size=(n_rows, 2)) + 10 * y[:, None], y


def one_bit(random, n_rows):
    y = np.arange(n_rows) % 2
    return (y ^ (random.random(n_rows) < 0.05))[:, None].astype(float), y


def rounded(random, n_rows):
    X = random.lognormal(size=(n_rows, 3)).round(2)
    return X, (X[:, 0] * random.lognormal(size=n_rows) > 1).astype(int)


def small_population(random, n_rows):
    """Fresh rows that often equal training rows, as independent draws from a list do."""
    population = np.random.default_rng(0).normal(size=(400, 4))
    rows = population[random.integers(400, size=n_rows)]
    return rows[:, 1:], (rows[:, 0] + rows[:, 1] > 0).astype(int)


@pytest.mark.parametrize("source", [separable_and_sorted, one_bit, rounded, small_population])
@pytest.mark.parametrize("name", FAMILIES)
def test_fresh_rows_that_resemble_the_training_rows_pass(name, source):
    random = np.random.default_rng(1)
    model = fitted(name, *source(random, 200))
    for n_rows in (200, 60, 2):
        X, y = source(random, n_rows)
        assert certify_model(model, X, y, rows="unseen").bound > np.mean(model.predict(X) != y)


def test_the_checks_can_be_overruled_and_the_certificate_says_so(table):
    X, y = table(100)
    model = fitted("forest", X, y)
    assert_caught(model, X, y, "check_leaks=False")
    assert "switched off" in str(certify_model(model, X, y, rows="unseen", check_leaks=False))
    assert certify_model(model, *table(100, seed=1), rows="unseen").caveats == ()


DAY = np.datetime64("2001-01-01")
GRIDS = {
    "row number": lambda at: at,
    "standardised": lambda at: (at - at.mean()) / at.std(),
    "seconds": lambda at: 1.6e9 + 86400 * at,
    "working days": lambda at: np.busday_offset(DAY, at),
    "months": lambda at: (DAY.astype("M8[M]") + at.astype("m8[M]")).astype("M8[D]"),
    "yyyymmdd": lambda at: np.strings.replace((DAY + at.astype("m8[D]")).astype(str), "-", ""),
    "five minutes a day": lambda at: at // 5 * 1440 + at % 5,
    "row number with gaps": lambda at: np.random.default_rng(0).geometric(0.2, len(at)).cumsum(),
}


def least_p_value(name, grid, n_rows, unseen_fraction, seed):
    """After a random split of a table that has one column on a grid and one off it."""
    random, at = np.random.default_rng(seed), np.arange(n_rows)
    X = np.c_[GRIDS[grid](at).astype(float), random.normal(size=n_rows)]
    y = (X[:, 1] / 2 + np.sin(at / 20) > random.normal(size=n_rows)).astype(int)
    unseen = random.random(n_rows) < unseen_fraction
    model = fitted(name, X[~unseen], y[~unseen], **{"n_estimators": 5} if name == "forest" else {})
    return min(test.p_value for test in leak_tests(model, X[unseen], y[unseen]))


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("name", ["forest", "xgboost", "lightgbm"])
def test_row_numbers_and_dates_raise_no_alarm(name, grid):
    assert least_p_value(name, grid, 1500, 0.25, seed=0) > 0.01


@pytest.mark.slow
def test_the_p_values_are_conservative_on_row_numbers_and_dates():
    names = ["forest", "histogram", "xgboost", "lightgbm"]
    cases = itertools.product(names, GRIDS, [300, 2000], [0.05, 0.25, 0.5])
    p_values = np.array([least_p_value(*case, seed) for seed, case in enumerate(cases)])
    assert np.mean(p_values < 0.05) <= 0.05
    assert p_values.min() > 1e-3


def test_a_row_number_does_not_hide_training_rows(table):
    X, y = table(900)
    X[:, 4] = np.random.default_rng(0).permutation(900)
    assert_caught(fitted("lightgbm", X[:600], y[:600]), X[250:750], y[250:750], "thresholds")
