"""Risks and groups in `certify_model` and the classifier."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier

import avgbound_jax as ab
from avgbound_jax import risks
from avgbound_jax.models import CertifiedVoteClassifier, DeepEnsemble, certify_model, model_votes
from avgbound_jax.tables.fitting import builders as voters
from avgbound_jax.tables.fitting import pipeline as plan

RNG = np.random.default_rng(0)
Y = np.where(RNG.random(1500) < 0.15, "yes", "no")
X = RNG.normal(size=(1500, 2)) + (Y == "yes")[:, None]
NEW = X[500:], Y[500:]
LINEAR = LogisticRegression().fit(X[:500], Y[:500])


def upper(wrong, delta=0.05):
    bound = stats.beta.ppf(1 - delta, wrong.sum() + 1, (~wrong).sum())
    return pytest.approx(bound, rel=1e-6)


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(5, random_state=0).fit(X[:500], Y[:500])


def test_a_models_risks_are_those_of_its_predictions(forest):
    said, truth = forest.predict(NEW[0]), NEW[1]
    top = forest.predict_proba(NEW[0]).max(1)
    asked = [risks.class_error("yes"), risks.false_discovery("yes"), risks.selective_error(0.6)]
    for risk, rows, delta in zip(
        asked, [truth == "yes", said == "yes", top > 0.7], [0.05, 0.05, 0.025], strict=True
    ):
        cert = certify_model(forest, *NEW, rows="unseen", risk=risk)
        assert cert.bound == upper((said != truth)[rows], delta)
        ab.verify(cert, model_votes(forest, *NEW, rows="unseen", risk=risk).votes)
    first, _ = certify_model(forest, *NEW, rows="unseen", risk=asked[:2])
    assert first.bound == upper((said != truth)[truth == "yes"], 0.025)


def test_a_balanced_error_takes_the_models_classes():
    rows = NEW[1] == "no"
    options = {"rows": "unseen", "risk": risks.balanced_error()}
    cert = certify_model(LINEAR, NEW[0][rows], NEW[1][rows], **options)
    assert cert.risk.classes == ("no", "yes")
    assert cert.bound > 0.5


def test_groups_and_class_risks_reach_every_kind_of_vote(forest):
    stack = np.stack([LINEAR.predict_proba(NEW[0])] * 2, 1)
    groups = {"rows": "unseen", "groups": np.arange(1000) // 10}
    for model, table, labels, options in [
        (forest, *NEW, groups),
        (DeepEnsemble("probabilities", classes=["no", "yes"]), stack, NEW[1], groups),
        (forest, X[:500], Y[:500], {"rows": "out_of_bag"}),
    ]:
        cert = certify_model(model, table, labels, risk=risks.class_error("yes"), **options)
        assert cert.n_groups == (100 if options is groups else None)
        assert cert.bound > 0.5
        ab.verify(cert, model_votes(model, table, labels, **options).votes)


def test_a_models_threshold_meets_the_target():
    cert = certify_model(LINEAR, *NEW, rows="unseen", target=0.1)
    answered = 2 * LINEAR.predict_proba(NEW[0]).max(1) - 1 >= cert.risk.lead
    assert upper((LINEAR.predict(NEW[0]) != NEW[1])[answered]).expected <= cert.bound == 0.1
    ab.verify(cert, model_votes(LINEAR, *NEW, rows="unseen", target=0.1).votes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "training", "unlabelled": X, "risk": risks.class_error("no")}, "allows no risk"),
        ({"rows": "training", "unlabelled": X, "groups": np.arange(500)}, "or groups"),
        ({"rows": "out_of_bag", "groups": np.arange(500)}, "not held out by group"),
        ({"rows": "out_of_bag", "risk": risks.false_discovery("no")}, "false_discovery"),
        ({"rows": "out_of_bag", "target": 0.1}, "no target"),
    ],
)
def test_what_no_argument_covers_is_refused(forest, options, message):
    with pytest.raises(ValueError, match=message):
        certify_model(forest, X[:500], Y[:500], **options)


def test_a_threshold_needs_the_probabilities_behind_predict(monkeypatch):
    with pytest.raises(TypeError, match="needs predict_proba"):
        certify_model(RidgeClassifier().fit(X, Y), *NEW, rows="unseen", target=0.1)
    monkeypatch.setattr(LINEAR, "predict", lambda X: np.where(X[:, 0] > 0, "yes", "no"))
    with pytest.raises(ValueError, match="predict gives another"):
        certify_model(LINEAR, *NEW, rows="unseen", target=0.1)


@pytest.mark.parametrize("pool", ["mixed", KNeighborsClassifier(1)])
def test_groups_stay_whole_inside_the_spent_rows_too(pool):
    """Groups of identical rows with coin-flip labels flatter any split that breaks a group."""
    rng, group = np.random.default_rng(1), np.tile(np.arange(70), 4)
    frame = pd.DataFrame(rng.normal(size=(70, 3))[group]).add_prefix("x").assign(who=group)
    labels = rng.integers(2, size=70)[group]
    model = CertifiedVoteClassifier(pool, random_state=0).fit(frame, labels, groups="who")
    assert set(np.bincount(group[model.certified_rows_])) == {0, 4}
    assert model.certificate_.n_groups == 35
    assert model.certificate_.bound >= 0.5
    assert model._voters.estimate.error > 0.25
    assert [feature.name for feature in model._features] == ["x0", "x1", "x2"]
    ab.verify(model.certificate_, model.votes(frame, labels))


@pytest.fixture
def fixed_split(monkeypatch):
    """A split with no digest in it, so that a test can rewrite the counted rows."""

    def order(source, seed):
        return np.random.default_rng(seed).permutation(source.n_units)

    monkeypatch.setattr(plan, "split_order", order)


def test_counted_rows_change_neither_the_vote_nor_the_split(fixed_split):
    """Not their labels, their features or, with groups, their number."""
    group, options = np.arange(1500) // 3, {"risk": risks.balanced_error(), "random_state": 0}
    model = CertifiedVoteClassifier(LogisticRegression(), **options).fit(X, Y, groups=group)
    table, labels, counted = X.copy(), Y.copy(), model.certified_rows_
    table[counted], labels[counted[::2]] = 9 - X[counted], "yes"
    kept = np.delete(np.arange(1500), counted[::3])
    other = CertifiedVoteClassifier(LogisticRegression(), **options)
    other.fit(table[kept], labels[kept], groups=group[kept])
    assert set(group[kept][other.certified_rows_]) == set(group[counted])
    assert np.array_equal(other.predict_proba(X), model.predict_proba(X))


def test_the_classifier_aims_at_its_risk():
    def recall(risk):
        model = CertifiedVoteClassifier(LogisticRegression(), risk=risk, random_state=0).fit(X, Y)
        ab.verify(model.certificate_, model.votes(X, Y))
        return np.mean(model.predict(X[Y == "yes"]) == "yes")

    costly = risks.cost({"yes": 5, "no": 1})
    found = [recall(risk) for risk in (None, risks.balanced_error(), costly)]
    assert found[0] + 0.2 < found[1] < found[2] - 0.1
    assert 0.6 < recall(risks.class_error("yes")) < 1


def test_the_classifier_masks_its_abstentions():
    model = CertifiedVoteClassifier(LogisticRegression(), risk=risks.selective_error(0.6))
    said = model.set_params(random_state=0).fit(X, Y).predict(X[model.certified_rows_])
    assert 0.05 < said.mask.mean() < 0.5
    wrong = (said != Y[model.certified_rows_]).compressed()
    assert model.certificate_.bound == upper(wrong, 0.025)
    with pytest.raises(ValueError, match="no threshold guarantees"):
        model.set_params(risk=None, target=1e-4).fit(X, Y)


def test_a_class_that_no_spent_row_has_is_not_left_out_in_silence(fixed_split):
    model = CertifiedVoteClassifier(LogisticRegression(), pool_fraction=0.5, random_state=0)
    labels = Y.astype(object)
    labels[model.fit(X, Y).certified_rows_[:5]] = "rare"
    with pytest.warns(UserWarning, match="'rare', so the balanced error leaves that out"):
        model.set_params(risk=risks.balanced_error()).fit(X, labels)
    assert model.certificate_.risk.classes == ("no", "yes")
    with pytest.raises(ValueError, match="risk names 'maybe'"):
        model.set_params(risk=risks.class_error("maybe")).fit(X, Y)


def test_the_classifier_gives_its_rules():
    frame = pd.DataFrame({"size": np.arange(400) % 2})
    model = CertifiedVoteClassifier("stumps", method="single_voter", random_state=0, keep="size")
    model.fit(frame, np.where(frame["size"], "big", "small"))
    assert isinstance(model._voters, voters.Stumps)
    assert model.rules() == [("big if size > 0.5 else small", 1.0)]
