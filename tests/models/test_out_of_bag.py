"""Out-of-bag certificates, and every way in which such rows are not held out."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import sklearn
from sklearn import ensemble as sk
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import avgbound_jax as ab
from avgbound_jax.models import certify_model, model_votes
from avgbound_jax.models import ensemble as _rows


def forest(**options):
    return sk.RandomForestClassifier(**{"n_estimators": 8, "random_state": 0} | options)


def bagging(member=None, **options):
    return sk.BaggingClassifier(member, **{"n_estimators": 4, "random_state": 0} | options)


VALID = {
    "forest": forest(),
    "balanced by bag": forest(class_weight="balanced_subsample", max_depth=3, max_samples=0.5),
    "pruned": forest(ccp_alpha=0.01),
    "extra trees": sk.ExtraTreesClassifier(4, bootstrap=True, random_state=0),
    "bagged trees": bagging(max_features=3),
    "fixed class weights": bagging(DecisionTreeClassifier(class_weight={0: 3}, max_depth=3)),
    "pasting": bagging(bootstrap=False, max_samples=0.5),
    "logistic": bagging(LogisticRegression()),
    "neighbours": bagging(KNeighborsClassifier()),
    "pipelines": bagging(make_pipeline(StandardScaler(), SVC())),
}


@pytest.mark.parametrize("name", VALID)
def test_held_out_rows_do_not_change_a_voter(table, name):
    X, y = table(200, 3)
    model = clone(VALID[name]).fit(X, y)
    votes, weights = model_votes(model, X, y, rows="out_of_bag")
    np.testing.assert_allclose(weights, 1 / len(model))
    unseen = votes.heldout[:, 0]
    assert 0.25 < unseen.mean() < 0.7
    other = clone(model).fit(np.where(unseen[:, None], 9 * X + 5, X), np.where(unseen, 0, y))
    columns = getattr(model, "estimators_features_", [slice(None)])[0]
    method = "predict_proba" if votes.kind == "soft" else "predict"
    first, second = (getattr(m[0], method)(X[:, columns]) for m in (model, other))
    np.testing.assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize("name", VALID)
def test_other_rows_are_refused(table, name):
    X, y = table(200, 3)
    model = clone(VALID[name]).fit(X, y)
    for rows in [(X[::-1], y[::-1]), (X[:-1], y[:-1]), (X, np.roll(y, 1)), table(200, 3, seed=1)]:
        with pytest.raises(ValueError, match="training rows, in the same order"):
            certify_model(model, *rows, rows="out_of_bag")


def test_the_bound_counts_only_held_out_rows(table):
    X, y = table(1500)
    y = np.where(X[:, 2] > 2, y, X[:, 0] > 0)
    X[::7, 3] = np.nan
    model = forest().fit(X, y)
    cert = certify_model(model, X, y, rows="out_of_bag")
    unseen = np.array([~np.isin(np.arange(1500), bag) for bag in model.estimators_samples_])
    gibbs = np.mean([np.mean(t.predict(X[u]) != y[u]) for t, u in zip(model, unseen, strict=True)])
    n = unseen.sum(1).min()

    def first_order(delta):
        def excess(p):
            kl = scipy.special.rel_entr([gibbs, 1 - gibbs], [p, 1 - p]).sum()
            return n * kl - np.log(2 * np.sqrt(n) / delta)

        return 2 * scipy.optimize.brentq(excess, gibbs, 0.5)

    assert cert.evidence.out_of_bag
    assert 2 * gibbs < cert.bound <= first_order(0.025) + 1e-9
    ab.verify(cert, model_votes(model, X, y, rows="out_of_bag").votes)


def test_a_forest_that_memorised_noise_is_not_certified(table):
    X, _ = table(300)
    y = np.random.default_rng(1).integers(2, size=300)
    model = forest(n_estimators=25).fit(X, y)
    assert model.score(X, y) > 0.98
    assert certify_model(model, X, y, rows="out_of_bag").bound == 1


class Subclass(sk.RandomForestClassifier):
    pass


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (sk.AdaBoostClassifier(n_estimators=2), "AdaBoostClassifier: it was not fitted by bagging"),
        (sk.GradientBoostingClassifier(n_estimators=2, subsample=0.5), "not fitted by bagging"),
        (sk.ExtraTreesClassifier(2), "bootstrap=False"),
        (forest(class_weight="balanced"), "class_weight"),
        (forest(class_weight={0: 2}), "class_weight"),
        (forest(warm_start=True), "warm_start"),
        (Subclass(2), "subclass"),
        (bagging(SVC()), "SVC gets every row"),
        (bagging(GaussianNB()), "zero-weight rows"),
        (bagging(LogisticRegression(solver="sag", tol=0.1)), "zero-weight rows"),
        (bagging(DecisionTreeClassifier(class_weight="balanced")), "balanced"),
        (make_pipeline(StandardScaler(), forest()), "StandardScaler was fitted on the same rows"),
        (GridSearchCV(forest(), {"max_depth": [2]}, cv=2), "chose its parameters"),
    ],
)
def test_rows_that_are_not_held_out_are_refused_by_cause(table, model, cause):
    X, y = table(100)
    with pytest.raises(ValueError, match=cause):
        certify_model(model.fit(X, y), X, y, rows="out_of_bag")


@pytest.mark.parametrize("make", [forest, bagging])
def test_sample_weights_are_refused(table, make):
    X, y = table(100)
    with pytest.raises(ValueError, match=r"sample_weight|training rows"):
        certify_model(make().fit(X, y, sample_weight=1.0 + y), X, y, rows="out_of_bag")


@pytest.mark.parametrize(("make", "cause"), [(forest, "member 0"), (bagging, "warm_start")])
def test_a_warm_start_that_was_switched_off_again(table, make, cause):
    X, y = table(100)
    model = make(n_estimators=2, warm_start=True).fit(*table(100, seed=1))
    model.set_params(n_estimators=4).fit(X, y).set_params(warm_start=False)
    with pytest.raises(ValueError, match=cause):
        certify_model(model, X, y, rows="out_of_bag")


def test_weights_routed_through_a_pipeline_member(table):
    X, y = table(100)
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        member = make_pipeline(scaler, LogisticRegression().set_fit_request(sample_weight=True))
        model = bagging(member).fit(X, y)
    with pytest.raises(ValueError, match="metadata routing"):
        certify_model(model, X, y, rows="out_of_bag")


@pytest.mark.parametrize("member", [KNeighborsClassifier(1), DecisionTreeClassifier()])
def test_any_member_that_was_not_fitted_on_its_bag_is_refused(table, member):
    X, y = table(100)
    model = bagging(member, n_estimators=7).fit(X, y)
    model[-1].fit(X, y)
    with pytest.raises(ValueError, match="member 6 was not fitted on just"):
        certify_model(model, X, y, rows="out_of_bag")


def test_members_that_were_fitted_beforehand_are_refused(table):
    X, y = table(100)
    memoriser = KNeighborsClassifier(1).fit(X, y)

    class Pretrained(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.classes_ = np.unique(y)
            return self

        def predict(self, X):
            return memoriser.predict(X)

    for member, cause in [
        (FrozenEstimator(memoriser), "FrozenEstimator was not fitted on its bag"),
        (make_pipeline(FixedThresholdClassifier(FrozenEstimator(memoriser))), "FrozenEstimator"),
        (Pretrained(), "whatever labels"),
    ]:
        with pytest.raises(ValueError, match=cause):
            certify_model(bagging(member).fit(X, y), X, y, rows="out_of_bag")


def test_rows_with_copies_are_left_out_of_a_second_count(table):
    X, y = table(100)
    X, y = np.r_[X, X[:30]], np.r_[y, y[:30]]
    cert = certify_model(forest().fit(X, y), X, y, rows="out_of_bag")
    assert cert.copies.rows.tolist() == [*range(30), *range(100, 130)]


def test_batches_give_the_same_certificate(table, monkeypatch):
    X, y = table(200)
    model = forest().fit(X, y)
    whole = certify_model(model, X, y, rows="out_of_bag")
    monkeypatch.setattr(_rows, "_BATCH_ENTRIES", 1000)
    batched = certify_model(model, X, y, rows="out_of_bag")
    assert (batched.fingerprint, batched.bound) == (whole.fingerprint, pytest.approx(whole.bound))


def test_steps_that_learn_nothing_from_the_rows_are_allowed(table):
    X, y = table(200)
    frozen = FrozenEstimator(StandardScaler().fit(table(50, seed=1)[0]))
    columns = make_column_transformer((FunctionTransformer(np.tanh), [0]), ("passthrough", [1]))
    model = make_pipeline(frozen, columns, forest()).fit(X, y)
    alone = certify_model(model[-1], model[:-1].transform(X), y, rows="out_of_bag")
    assert certify_model(model, X, y, rows="out_of_bag") == alone
