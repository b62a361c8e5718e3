"""The doubts about a table, through the estimator and through `certify_model`."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import avgbound_jax as ab
from avgbound_jax.models import CertifiedVoteClassifier, certify_model, model_votes

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(400, 3)), RANDOM.integers(2, size=400)
FRESH = RANDOM.normal(size=(400, 3))
PEOPLE = np.repeat(np.arange(80), 5)
VISITS = np.random.default_rng(1).integers(100, size=400)
SORTED = np.arange(400) >= 200
START = pd.Timestamp("2024-03-01")


def tree():
    return DecisionTreeClassifier(random_state=0)


def fitted(table, labels, pool=None, groups=None, **options):
    model = CertifiedVoteClassifier(pool or tree(), pool_fraction=0.5, random_state=0, **options)
    return model.fit(table, labels, groups=groups)


def through(rows, table, labels, **options):
    """The certificate of a model that memorises, and the votes behind it."""
    if rows == "out_of_bag":
        model = RandomForestClassifier(7, random_state=0).fit(table, labels)
    else:
        model = KNeighborsClassifier(1).fit(table, labels)
    cert = certify_model(model, table, labels, rows=rows, **options)
    return cert, model_votes(model, table, labels, rows=rows, **options).votes


def framed(**columns):
    return pd.DataFrame(X, columns=list("abc")).assign(**columns)


@pytest.mark.parametrize(
    "table",
    [
        framed(patient_id=PEOPLE),
        framed(PatientID=[f"p{n}" for n in PEOPLE]),
        framed(subject=pd.Categorical(PEOPLE)),
        framed(user_id=PEOPLE).set_index("user_id"),
        np.c_[X, PEOPLE],
    ],
)
def test_the_estimator_refuses_repeated_ids_unless_they_are_the_groups(table):
    with pytest.raises(ValueError, match=r"80 values in 400 rows.*groups="):
        fitted(table, Y[PEOPLE])
    assert fitted(table, Y[PEOPLE], groups=PEOPLE).certificate_.bound > 0.5


@pytest.mark.parametrize(("name", "n_values"), [("MRN", 2), ("case_no", 5), ("idPatient", 100)])
def test_a_name_stops_nothing_and_no_number_of_values_exempts_a_column(name, n_values):
    people = VISITS % n_values
    assert fitted(framed(**{name: people}), Y).certificate_.waived == ()
    with pytest.raises(ValueError, match=f"'{name}' looks like an id.*their labels"):
        fitted(framed(**{name: people}), np.where(FRESH[:, 0] > 0.5, Y, people % 2))
    with pytest.raises(ValueError, match="their features"):
        fitted(framed(**{name: people}, d=FRESH[:, 0] + 3 * (people % 2)), Y)


@pytest.mark.parametrize("ids", [VISITS, [f"p{n}" for n in VISITS]])
@pytest.mark.parametrize("labels", [Y[VISITS], VISITS >= 50])
def test_an_id_of_any_name_is_known_by_its_clusters_of_unequal_sizes(ids, labels):
    visits = pd.DataFrame(X[VISITS] + FRESH / 4, columns=list("abc")).assign(who=ids)
    with pytest.raises(ValueError, match="'who' looks like an id"):
        fitted(visits, labels)
    assert fitted(visits, labels, groups="who").certificate_.n_groups


def test_a_telling_category_or_quantity_is_no_id():
    assert fitted(framed(town=VISITS // 12), Y[VISITS // 12]).certificate_.bound < 0.1
    item = RANDOM.permutation(100)[VISITS]
    assert fitted(framed(item=item, price=VISITS), VISITS >= 50).certificate_.bound < 0.1
    age = framed(age=VISITS, height=VISITS + X[:, 0], weight=VISITS + X[:, 1])
    assert fitted(age[["age", "height", "weight"]], VISITS >= 50).certificate_.bound < 0.1


@pytest.mark.parametrize("n_values", [4, 20])
def test_a_few_subjects_of_any_name_are_known_by_their_clusters(n_values):
    who = VISITS % n_values
    with pytest.raises(ValueError, match=r"'column 3' looks like an id.*groups=.*`keep`"):
        fitted(np.c_[X[who] + FRESH / 20, who], who < n_values / 2)


@pytest.mark.parametrize("rows", ["unseen", "out_of_bag", "training"])
def test_every_kind_of_rows_refuses_repeated_ids(rows):
    table = framed(patient_id=PEOPLE, d=FRESH[PEOPLE, 0] + FRESH[:, 1])
    options = {"unlabelled": table + 100} if rows == "training" else {}
    with pytest.raises(ValueError, match=r"'patient_id'.*waive=\"repeated_ids\""):
        through(rows, table, Y, **options)
    waived = ("repeated_ids", "leaks")
    assert through(rows, table, Y, waive=waived, **options)[0].waived == waived


def test_older_overrides_are_recorded_as_waivers():
    kept = fitted(framed(shop_id=PEOPLE), Y[PEOPLE], keep=["shop_id"])
    assert kept.certificate_.waived == ("repeated_ids",)
    assert through("unseen", X, Y, check_leaks=False)[0].waived == ("leaks",)
    with pytest.raises(ValueError, match="groups that share them"):
        fitted(framed(patient_id=PEOPLE), Y[PEOPLE], groups=np.arange(400) // 2)


@pytest.mark.parametrize(
    "counter",
    [
        np.arange(400.0)[::-1] * 10,
        np.arange(400) / 7,
        np.arange(400) + 5000 * SORTED,
        RANDOM.integers(1, 900, 400).cumsum(),
        RANDOM.integers(0, 9, 400).cumsum()[np.r_[1, 0, 2:400]],
        1.7e9 + RANDOM.integers(2, size=400).cumsum(),
        RANDOM.exponential(size=400).cumsum() + RANDOM.normal(size=400),
    ],
)
def test_a_counter_of_a_sorted_table_is_refused(counter):
    with pytest.raises(ValueError, match="'column 3' numbers the rows"):
        fitted(np.c_[X, counter], SORTED)
    with pytest.raises(ValueError, match="'column 3' numbers the rows"):
        through("out_of_bag", np.c_[X, counter], SORTED)
    assert fitted(np.c_[X, counter], Y).certificate_.bound > 0.45


@pytest.mark.parametrize("form", [pd.Series, lambda times: times.astype(str)])
def test_a_time_stamp_counts_the_rows_and_a_calendar_day_does_not(form):
    written = form(START + pd.to_timedelta(RANDOM.integers(1, 9000, 400).cumsum(), "ms"))
    with pytest.raises(ValueError, match="'written' numbers the rows"):
        fitted(framed(written=written), SORTED)
    assert fitted(framed(written=written), Y).certificate_.bound > 0.45
    days = form(pd.date_range(START, periods=400))
    assert fitted(framed(day=days), SORTED).certificate_.bound < 0.05


@pytest.mark.parametrize(
    "stamps",
    [
        pd.date_range(START, periods=400),
        START + pd.to_timedelta(RANDOM.integers(10**8, size=400), "s"),
        [f"ticket {n:x}" for n in RANDOM.integers(2**40, size=400)],
    ],
)
def test_a_stamp_on_each_row_does_not_hide_copies(stamps):
    table = pd.DataFrame(X[VISITS], columns=list("abc")).assign(stamp=stamps)
    cert = fitted(table, Y[VISITS], "trees").certificate_
    assert cert.bound > 0.5 > cert.copies.counts[0].bound


def test_a_counter_matters_only_if_it_is_read():
    table = framed(n=np.arange(400)).sample(frac=1, random_state=0)
    without = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), tree())
    assert fitted(table, table.n >= 200, without).certificate_.bound > 0.45
    with pytest.raises(ValueError, match="'n' numbers the rows"):
        fitted(table, table.n >= 200, make_pipeline(FunctionTransformer(), tree()))
    by_feature = X[X[:, 0].argsort()]
    assert fitted(by_feature, by_feature[:, 0] > 0).certificate_.bound < 0.05


def test_copies_give_the_bound_of_the_distinct_rows_that_were_not_spent():
    picks = RANDOM.integers(200, size=500)
    model = fitted(X[picks], Y[picks])
    counted = model.certified_rows_
    fresh = np.setdiff1d(picks[counted], np.delete(picks, counted))
    errors = np.sum(model.predict(X[fresh]) != Y[fresh])
    expected = stats.beta.ppf(0.95, errors + 1, len(fresh) - errors)
    assert model.certificate_.bound == pytest.approx(expected, 1e-5)
    ab.verify(model.certificate_, model.votes(X[picks], Y[picks]))


@pytest.mark.parametrize("risk", [None, ab.risks.class_error(1)])
def test_copies_raise_the_bound_across_groups_and_not_within_them(risk):
    within = fitted(X[PEOPLE], Y[PEOPLE], groups=PEOPLE, risk=risk)
    assert within.certificate_.copies is None
    across = fitted(X[PEOPLE], Y[PEOPLE], groups=np.arange(400) // 2, risk=risk)
    assert across.certificate_.bound > 0.5 > across.certificate_.copies.counts[0].bound
    ab.verify(across.certificate_, across.votes(X[PEOPLE], Y[PEOPLE]))


@pytest.mark.parametrize("rows", ["out_of_bag", "training"])
@pytest.mark.parametrize("picks", [PEOPLE, np.r_[:200, :200:2], np.repeat(np.arange(12), 30)])
def test_a_model_gains_nothing_from_copies_among_its_training_rows(rows, picks):
    options = {"unlabelled": np.tile(FRESH, (2, 1))} if rows == "training" else {}
    cert, votes = through(rows, X[picks], Y[picks], **options)
    assert cert.bound > 0.5
    assert cert.copies is not None
    ab.verify(cert, votes)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda x: np.tile(x, 100)])
def test_unseen_rows_count_once(form):
    model = LogisticRegression().fit(form(FRESH), FRESH[:, 0] > 1)
    once, many = (
        certify_model(model, form(X[rows]), X[rows, 0] > 0.5, rows="unseen")
        for rows in (np.arange(80), PEOPLE)
    )
    assert many.bound == once.bound


def test_unlabelled_rows_that_are_mostly_the_training_rows_are_refused():
    with pytest.raises(ValueError, match="300 of the 350 rows of unlabelled"):
        through("training", X, Y, unlabelled=RANDOM.permutation(np.r_[X[:300], FRESH[:50]]))


def test_a_pool_must_treat_each_row_alone():
    pool = make_pipeline(FunctionTransformer(lambda x: x - x.mean(0)), LogisticRegression())
    with pytest.raises(ValueError, match=r"depends on the other rows.*StandardScaler"):
        fitted(X, Y, pool)
    assert fitted(X, Y, pool, waive="row_mixing").certificate_.waived == ("row_mixing",)


def test_a_frozen_pool_is_refused_unless_a_test_clears_it():
    names = np.array(["no", "yes"])[Y]
    for model in (tree(), KNeighborsClassifier(1)):
        with pytest.raises(ValueError, match=r"these rows.*give the pool unfitted"):
            fitted(X, names, FrozenEstimator(model.fit(X, names)))
    assert fitted(X, names, FrozenEstimator(tree().fit(FRESH, names))).certificate_.bound > 0.45


@pytest.mark.parametrize(
    "columns",
    [
        {"t": 7 - 2.5 * (VISITS % 3)},
        {"t": np.array(["x", "y", "z"])[VISITS % 3]},
        {"t": np.where(Y & (VISITS < 30), np.nan, VISITS % 3)},
        {"t": VISITS % 3 == 0, "u": VISITS % 3 == 1},
    ],
)
def test_the_label_among_the_features_is_refused_in_any_coding(columns):
    with pytest.raises(ValueError, match=r"'t' copies the label.*`keep`"):
        fitted(framed(**columns), VISITS % 3)
    assert fitted(framed(**columns), VISITS % 3, keep=[*columns]).certificate_.waived == ("leaks",)


def test_a_flag_of_one_class_or_a_label_that_is_not_read_is_no_leak():
    assert fitted(framed(t=VISITS % 3 == 0), VISITS % 3).certificate_.waived == ()
    without = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), tree())
    assert fitted(framed(t=Y), Y, without).certificate_.bound > 0.45
