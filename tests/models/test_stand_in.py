"""A model or a vote that saw every labelled row, certified through a stand-in."""

import dataclasses
import json
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn import ensemble as sk
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import avgbound_jax as ab
from avgbound_jax.models import DeepEnsemble, certify_model, model_votes
from avgbound_jax.tables import saved


def clopper_pearson(wrong, delta):
    return scipy.stats.beta.isf(delta, wrong.sum() + 1, (~wrong).sum())


def counted(cert):
    return np.delete(np.arange(cert.n_rows), cert.evidence.prior_rows)


def on_training_rows(model, X, y, unlabelled, **options):
    return certify_model(model, X, y, rows="training", unlabelled=unlabelled, **options)


def test_the_bound_is_the_sum_of_two_clopper_pearson_bounds(table):
    (X, y), (new, _) = table(300, 3), table(500, seed=1)
    X, new, y = pd.DataFrame(X), pd.DataFrame(new), np.array(["b", "c", "a"])[y]
    model = make_pipeline(sk.RandomForestClassifier(5)).fit(X, y)
    cert = on_training_rows(model, X, y, new, delta=0.1)
    spent, rest = cert.evidence.prior_rows, counted(cert)
    copy = sk.RandomForestClassifier(5, random_state=0).fit(X.iloc[spent], y[spent])
    errors, differ = copy.predict(X.iloc[rest]) != y[rest], copy.predict(new) != model.predict(new)
    assert cert.bound == pytest.approx(
        clopper_pearson(errors, 0.06) + clopper_pearson(differ, 0.04)
    )
    assert (len(spent), cert.sample_error) == (180, np.mean(model.predict(X) != y))
    assert f"disagree on {differ.sum()} of 500 unlabelled rows" in str(cert)
    assert "settings and columns were not tuned on the labelled rows" in str(cert)
    votes, weights = model_votes(model, X, y, rows="training", unlabelled=new)
    ab.verify(cert, votes)
    assert ab.certify(votes, weights).bound == 1  # No labelled row is held out from the model.


def test_a_stand_in_with_no_seed_of_its_own_repeats_itself(table):
    (X, y), (new, _) = table(100), table(200, seed=1)
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 7]}, cv=ShuffleSplit(1))
    model, draw = search.fit(X, y), np.random.get_state()[1:3]  # noqa: NPY002
    cert = on_training_rows(model, X, y, new)
    np.testing.assert_equal(np.random.get_state()[1:3], draw)  # noqa: NPY002
    for _ in range(3):
        model.fit(X, y).best_estimator_.set_params(n_neighbors=1)
        again = on_training_rows(model, X, y, new)
        assert again.evidence.loss == cert.evidence.loss


def test_catboost_with_categories_is_fitted_again(table):
    options = {"cat_features": [0], "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    X, y = table(300)
    X = pd.DataFrame((2 * X).astype(int) + 9)
    model = pytest.importorskip("catboost").CatBoostClassifier(5, **options).fit(X[:99], y[:99])
    with warnings.catch_warnings(action="ignore"):  # A discrete table repeats rows.
        cert = on_training_rows(model, X[:99], y[:99], X[99:])
    assert 1 - model.score(X[99:], y[99:]) < cert.bound < 1


def test_the_fitter_gets_the_spent_rows_alone_whatever_the_others_hold(table):
    (X, y), given = table(100), []
    model = LogisticRegression().fit(X, y)

    def refit(X, y):
        given.append(np.c_[X, y])
        return LogisticRegression().fit(X, y)

    cert = on_training_rows(model, X, y, table(50, seed=1)[0], refit=refit)
    spent, rest, other = cert.evidence.prior_rows, counted(cert), y.copy()
    other[rest] = y[rest[::-1]]
    on_training_rows(model, X, other, table(70, seed=2)[0], refit=refit)
    np.testing.assert_array_equal(given, [np.c_[X, y][spent]] * 2)


def test_the_split_ignores_the_order_of_the_rows_and_differs_between_samples(table):
    (X, y), (new, _) = table(100), table(50, seed=1)
    model = LogisticRegression().fit(X, y)
    samples = [(X, y), (X[::-1], y[::-1]), table(100, seed=2)]
    keys = [on_training_rows(model, *sample, new).evidence.key for sample in samples]
    assert keys[0] == keys[1] != keys[2]


def test_a_model_that_memorised_coin_flips_is_not_certified(table):
    X, y = table(500)[0], np.random.default_rng(1).integers(2, size=500)
    cert = on_training_rows(KNeighborsClassifier(1).fit(X, y), X, y, table(3000, seed=2)[0])
    assert cert.sample_error == 0
    assert cert.bound > 0.6


def test_a_good_stand_in_does_not_cover_for_a_bad_model(table):
    X, new = table(300)[0], table(1000, seed=1)[0]
    y, seen = X[:, 0] > 0, set(X[:, 0])
    model = SimpleNamespace(predict=lambda X: [(x > 0) == (x in seen) for x in X[:, 0]])
    cert = on_training_rows(model, X, y, new, refit=LogisticRegression().fit)
    assert (cert.sample_error, cert.bound) == (0, 1)
    assert cert.evidence.loss < 0.05


def test_calls_that_are_void_or_cannot_refit_are_refused(table):
    (X, y), (new, _) = table(60), table(40, seed=1)
    model = KNeighborsClassifier(1).fit(X, y)
    opaque = SimpleNamespace(predict=model.predict)
    for given, options, error, cause in [
        (model, {"unlabelled": None}, ValueError, "needs unlabelled"),
        (model, {"rows": "unseen"}, ValueError, 'go with rows="training"'),
        (model, {"unlabelled": X[::-1]}, ValueError, "holds the rows of X"),
        (model, {"unlabelled": new[:0]}, ValueError, "no rows"),
        (FrozenEstimator(model), {}, ValueError, "keep the classifier in its FrozenEstimator"),
        (model, {"refit": lambda X, y: opaque}, ValueError, "whatever labels"),
        (opaque, {}, TypeError, "cannot be cloned: give refit"),
        (KNeighborsClassifier(1).fit(X, y).set_params(leaf_size=0), {}, ValueError, "a copy"),
        (DeepEnsemble("logits"), {}, ValueError, "cannot be fitted again"),
    ]:
        with pytest.raises(error, match=cause):
            certify_model(given, X, y, **{"rows": "training", "unlabelled": new} | options)


def test_samples_of_one_bit_may_be_equal_by_chance():
    X = np.arange(100)[:, None] % 2
    cert = on_training_rows(LogisticRegression().fit(X, X[:, 0]), X, X[:, 0], X[::-1])
    assert cert.bound == pytest.approx(2 - 0.03 ** (1 / 40) - 0.02 ** (1 / 100))


def test_a_refit_that_overwrites_the_model_is_refused(table):
    X, y = table(60)
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="a new model"):
        on_training_rows(model, X, y, table(40, seed=1)[0], refit=model.fit)


def test_copies_across_the_split_or_among_the_unlabelled_rows_are_counted(table):
    (X, y), (new, _) = table(60), table(40, seed=1)
    model = LogisticRegression().fit(X, y)
    with pytest.raises(ValueError, match="25 of the 65 rows of unlabelled"):
        on_training_rows(model, X, y, np.r_[new, X[:25]])
    cert = on_training_rows(model, X, y, np.r_[new, X[:3], new[:2]])
    assert cert.copies.unlabelled.tolist() == [40, 41, 42, 43, 44]
    assert len(on_training_rows(model, np.r_[X, X], np.r_[y, y], new).copies.rows) == 60


def outputs(kind, n_rows, seed):
    """Twelve voters of which each sees one twelfth of what decides the label."""
    h = np.random.default_rng(seed).uniform(-1, 1, (n_rows, 12))
    labels = (np.sign(h) @ np.arange(12.5, 24) > 0).astype(int)
    h = np.sign(h) * (1 - abs(h) / 9)
    forms = {"real": h, "hard": (h > 0).astype(int), "soft": np.stack([1 - h, 1 + h], 2) / 2}
    return forms[kind], labels


def leads(kind, values, weights):
    h = {"real": values, "hard": 2 * values - 1, "soft": 2 * values[..., -1] - 1}[kind]
    return h @ weights


WEIGHTS = np.arange(12.5, 24) ** 2
MAKE = {"hard": ab.hard_votes, "soft": ab.soft_votes, "real": ab.real_votes}


@pytest.fixture(scope="module")
def certified():
    votes, (new, _) = ab.hard_votes(*outputs("hard", 500, 0)), outputs("hard", 900, 1)
    return ab.certify(votes, WEIGHTS, unlabelled=new), votes, new


@pytest.mark.parametrize("kind", ["hard", "soft", pytest.param("real", marks=pytest.mark.slow)])
def test_certify_adds_the_stand_ins_error_and_the_disagreement(kind):
    (values, y), (new, _) = outputs(kind, 500, 0), outputs(kind, 900, 1)
    votes = MAKE[kind](values, y)
    if kind != "hard":
        new[:9] = 0.5 * (kind == "soft")  # Both votes tie here, which counts as a disagreement.
    cert = ab.certify(votes, WEIGHTS, unlabelled=new)
    stand_in, rest = cert.evidence.stand_in, counted(cert)
    errors = leads(kind, values[rest], stand_in) * (2 * y[rest] - 1) <= 0
    differ = leads(kind, new, stand_in) * leads(kind, new, WEIGHTS) <= 0
    expected = clopper_pearson(errors, 0.05 * 86 / 160) + clopper_pearson(differ, 0.05 * 58 / 160)
    assert cert.bound == pytest.approx(expected)
    assert cert.bound < 0.8 * ab.certify(votes, WEIGHTS).bound
    assert "voters and the prior were not fitted or tuned" in str(cert)
    ab.verify(cert, votes, unlabelled=new)
    ab.verify(cert, votes, unlabelled=MAKE[kind](new, np.ones(900, int)))


def test_neither_the_unlabelled_nor_the_counted_rows_shape_the_stand_in(certified):
    cert, (values, y) = certified[0], outputs("hard", 500, 0)
    swapped = counted(cert)[:12]
    y[swapped] = y[swapped[::-1]]  # The digest that keys the split does not see this.
    new = outputs("hard", 4000, 2)[0]
    other = ab.certify(ab.hard_votes(values, y), WEIGHTS, unlabelled=new)
    np.testing.assert_array_equal(other.evidence.stand_in, cert.evidence.stand_in)
    assert other.evidence.loss > cert.evidence.loss


@pytest.mark.slow
def test_many_classes_named_by_text():
    random, names = np.random.default_rng(0), np.array(["x", "z", "y"])
    y = random.integers(3, size=1400)
    said = np.where(
        random.random((1400, 12)) < 0.35, y[:, None], random.integers(3, size=(1400, 12))
    )
    votes, weights = ab.hard_votes(names[said[:500]], names[y[:500]]), np.arange(12) % 2 + 1.0
    cert = ab.certify(votes, weights, prior=np.arange(1, 13) ** 2, unlabelled=names[said[500:]])

    def choices(weights):
        totals = np.stack([(said[500:] == c) @ weights for c in range(3)], 1)
        return np.where((totals == totals.max(1)[:, None]).sum(1) > 1, np.nan, totals.argmax(1))

    assert np.isnan(choices(weights)).any()
    differ = choices(weights) != choices(cert.evidence.stand_in)
    assert cert.evidence.n_disagreements == differ.sum()
    ab.verify(cert, votes, unlabelled=names[said[500:]])


def test_a_vote_that_needs_no_stand_in_keeps_a_direct_bound(certified):
    _, votes, new = certified
    cert = ab.certify(votes, WEIGHTS, prior=WEIGHTS, unlabelled=new)
    assert cert.bound == pytest.approx(ab.certify(votes, WEIGHTS, prior=WEIGHTS, delta=0.005).bound)
    ab.verify(cert, votes)
    assert ab.certify(votes, unlabelled=new) == ab.certify(votes)


def test_verify_refuses_a_changed_certificate(certified):
    cert, votes, new = certified
    terms = cert.evidence
    fewer = clopper_pearson(np.arange(900) < terms.n_disagreements - 1, 0.05 * 58 / 160)
    own = clopper_pearson(np.arange(200) < round(200 * terms.loss), terms.share)
    for bound, changes, cause in [
        (own, {}, "its bound is"),
        (own + fewer + 1e-9, {"n_disagreements": terms.n_disagreements - 1}, "disagreements"),
        (cert.bound, {"n_unlabelled": 9000}, "not the unlabelled votes"),
        (cert.bound, {"stand_in": cert.weights}, "disagreements"),
        (cert.bound, {"stand_in": None}, "stand-in is no vote"),
        (cert.bound, {"prior_rows": None}, "no rows were spent"),
        (cert.bound, {"prior_rows": np.arange(300)}, "sets other rows aside"),
        (cert.bound, {"share": 0.05}, "share of delta"),
    ]:
        changed = dataclasses.replace(
            cert, bound=bound, evidence=dataclasses.replace(terms, **changes)
        )
        with pytest.raises(ab.VerificationError, match=cause):
            ab.verify(changed, votes, unlabelled=new)
    with pytest.raises(ab.VerificationError, match="not the unlabelled votes"):
        ab.verify(cert, votes, unlabelled=1 - new)
    with pytest.raises(ValueError, match="give their votes as unlabelled"):
        ab.verify(cert, votes)


def test_verify_refuses_the_model_as_its_own_stand_in(table):
    (X, y), (new, _) = table(60), table(40, seed=1)
    model = KNeighborsClassifier(1).fit(X, y)
    cert = on_training_rows(model, X, y, new)
    evidence = dataclasses.replace(cert.evidence, stand_in=cert.weights)
    votes, _ = model_votes(model, X, y, rows="training", unlabelled=new)
    with pytest.raises(ab.VerificationError, match="stand-in saw rows that it counts"):
        ab.verify(dataclasses.replace(cert, evidence=evidence), votes)


def test_it_saves_in_a_format_that_the_first_release_refuses(certified, table, tmp_path):
    (X, y), (new, _) = table(60), table(40, seed=1)
    model = LogisticRegression().fit(X, y)
    noted = certify_model(model, *table(40, seed=2), rows="unseen")
    for cert in (certified[0], on_training_rows(model, X, y, new), noted):
        ab.save_certificate(cert, tmp_path / "c.json")
        assert ab.load_certificate(tmp_path / "c.json") == cert
        saved.load(tmp_path / "c.json")  # The command line also checks the terms.
        assert json.loads((tmp_path / "c.json").read_text())["version"] == 4


def test_bad_unlabelled_votes(certified):
    _, votes, new = certified
    values, y = outputs("hard", 500, 0)
    out_of_bag = ab.hard_votes(values, y, heldout=np.ones((500, 12), bool))
    for labelled, unlabelled, cause in [
        (votes, new.T, r"shape \(rows, 12\)"),
        (votes, new[:0], "one row or more"),
        (votes, ab.real_votes(*outputs("real", 9, 1)), "must be hard votes"),
        (votes, values, "holds the labelled rows"),
        (votes, np.r_[new, values], "holds the labelled rows"),
        ([votes], new, "in one piece"),
        (out_of_bag, new, "no heldout mask"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ab.certify(labelled, WEIGHTS, unlabelled=unlabelled)
