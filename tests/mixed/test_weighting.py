"""Weights from out-of-fold probabilities, for the mixed vote and for the user's estimators."""

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import ExtraTreeClassifier

from avgbound_jax.models.pool import build_estimators, classifiers_in
from avgbound_jax.tables.columns import columns_of
from avgbound_jax.tables.features import Feature, read_frame
from avgbound_jax.tables.fitting.builders import Spent
from avgbound_jax.tables.mixed.weighting import calibrate, weigh

X = np.random.default_rng(0).normal(size=(200, 8))
LABELS = (X[:, 0] > 0).astype(int)
FRAME = read_frame([Feature(f"column {j}", "number") for j in range(8)], columns_of(X))


def draw(probabilities):
    return (np.random.default_rng(1).random(len(probabilities)) < probabilities[:, 1]).astype(int)


def test_the_weights_of_a_true_mixture_are_found():
    voters = np.random.default_rng(0).dirichlet([0.3, 0.3], (5000, 3))
    labels = draw(np.array([0.7, 0.3, 0]) @ voters)
    weights, estimate = weigh(voters, labels)
    np.testing.assert_allclose(weights, [0.7, 0.3, 0], atol=0.03)
    assert weights[2] == 0
    assert estimate.error == np.mean((weights @ voters).argmax(1) != labels)
    assert weigh(np.full((5000, 1, 2), 0.5), labels)[1].loss == pytest.approx(1, abs=0.01)


def test_calibration_finds_the_true_factor():
    scores = np.random.default_rng(0).normal(size=(5000, 2))
    labels = draw(special.softmax(3 * scores, axis=1))
    assert calibrate(scores, labels)[0] == pytest.approx(3, rel=0.1)


def built(pool, labels, seed=0):
    spent = Spent(FRAME.take(slice(len(labels))), np.array(labels), np.unique(labels))
    return build_estimators(spent, estimators=pool, seed=seed)


def test_an_estimator_that_memorises_gains_no_weight_by_it():
    pool = [KNeighborsClassifier(1), RidgeClassifier()]
    average = built(pool, LABELS)
    assert average.pool.weights[1] > 0.8
    assert 0 < average.estimate.error < 0.1
    assert average.pool.probabilities(FRAME.take(slice(5))).shape == (5, 2, 2)
    assert not hasattr(pool[1], "coef_")


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2], [0, 0, 1], [1, 0, 2, 2, 2, 2]])
def test_classes_too_rare_for_the_folds(labels):
    choices = built([ExtraTreeClassifier()], labels).choices(FRAME.take(slice(len(labels))))
    assert choices[:, 0].tolist() == labels


def test_the_seed_fills_only_what_the_user_left_unset():
    vote = built([ExtraTreeClassifier(), ExtraTreeClassifier(random_state=5)], LABELS, seed=9).pool
    assert [member.estimator.random_state for member in vote.members] == [9, 5]


def test_a_regressor_is_refused():
    with pytest.raises(ValueError, match="a classifier or a list of them"):
        classifiers_in([LinearRegression()])
