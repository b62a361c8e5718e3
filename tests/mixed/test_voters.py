"""Each kind of voter, against an independent computation."""

import hashlib
import math

import numpy as np
import pytest
from scipy import optimize
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.tree import ExtraTreeRegressor

from avgbound_jax.tables.mixed import kernel_machine as kernels
from avgbound_jax.tables.mixed import kernel_machine as metric
from avgbound_jax.tables.mixed import stacking as linear
from avgbound_jax.tables.mixed import trees
from avgbound_jax.tables.mixed.encoding import LabelledRows, encode, fit_encoding, stratified_folds
from avgbound_jax.tables.mixed.stacking import FITTERS, STEADY_FITTERS
from avgbound_jax.tables.mixed.vote import FourierVoter, TreeVoter

INPUTS = np.random.default_rng(0).normal(size=(1200, 6))


@pytest.mark.parametrize("fitter", FITTERS + STEADY_FITTERS)
@pytest.mark.slow
def test_out_of_fold_scores_know_nothing_of_their_own_labels(fitter, task):
    rng = np.random.default_rng(1)
    labels = rng.integers(2, size=120)
    noise = task(180 * rng.normal(size=(120, 60)), labels)
    scores = fitter(noise)[1]
    assert np.mean(scores.argmax(1) != labels[np.concatenate(noise.folds)]) > 0.27


@pytest.mark.parametrize("mix", [False, True])
def test_the_gradient_of_the_leave_one_out_loss(mix):
    rng = np.random.default_rng(0)
    inputs, targets = INPUTS[:15, :3], np.eye(3)[np.arange(15) % 3]

    def loss_gradient(flat):
        point = metric.Parameters(flat[:4], flat[4:7], flat[7:].reshape(-1, 3))
        return metric.loss_gradient(point, inputs, targets)

    flat = 0.3 * rng.normal(size=7 + 9 * mix)
    expected = optimize.approx_fprime(flat, lambda point: loss_gradient(point)[0], 1e-7)
    found = np.concatenate([group.ravel() for group in loss_gradient(flat)[1]])
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("exact", [True, False])
def test_the_kernel_machine_minimises_the_squared_hinge_loss_without_the_rows_left_out(exact):
    moved, left_out = INPUTS[:60, :2].astype(np.float32), np.arange(50, 60)
    targets = np.sign(moved[:, :1] + 0.3 * moved[:, 1:]) / 2
    kernel = np.exp(-(cdist(moved, moved[:50]) ** 1.2))

    def objective(alphas):
        fitted = kernel[:50] @ alphas
        shortfall = np.maximum(0.5 - 2 * targets[:50, 0] * fitted, 0)
        return shortfall @ shortfall + 0.3 * alphas @ fitted

    expected = kernel[50:] @ optimize.minimize(objective, np.zeros(50)).x
    targets[left_out] *= -1
    arguments = moved, targets, metric.Settings(np.ones(2), 1.2, 0.3)
    solve = kernels._exact(*arguments) if exact else kernels._nystrom(*arguments, 50)
    np.testing.assert_allclose(solve(left_out)[1][:, 0], expected, atol=2e-3)


@pytest.mark.slow
def test_a_kernel_on_few_centres_finds_the_inputs_that_matter(task, monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_EXACT_ROWS", 100)
    labels = (INPUTS[:, 0] * INPUTS[:, 1] > 0).astype(int)
    voter = kernels.fit_kernel(task(180 * INPUTS[:200], labels[:200]), kind="scaled")[0]
    assert len(voter.centres) == 100
    assert voter.metric[:2].min() > 3 * voter.metric[2:].max()
    assert np.mean(voter.scores(np.rint(180 * INPUTS[200:])).argmax(1) != labels[200:]) < 0.08


@pytest.mark.parametrize(("width", "error"), [(2, 0.12), (20, 0.2)])
def test_random_centres_score_as_the_kernel_machine_does(task, width, error):
    inputs = np.rint(180 * np.random.default_rng(1).normal(size=(900, width)))
    radii = np.linalg.norm(inputs[:300], axis=1)
    spent = task(inputs[:300], (radii > np.median(radii)).astype(int))
    machine = kernels.fit_kernel(spent._replace(folds=spent.folds[:1]), kind="scaled")[0]
    voter = kernels.without_rows(machine, spent.inputs, spent.rng)
    expected = machine.scores(inputs[300:])
    assert np.abs(voter.scores(inputs[300:]) - expected).mean() < error * expected.std()


def test_saved_waves_follow_their_definition_which_must_never_change():
    rates, coefficients = [2**31, 12345, 7], np.arange(6)[:, None] - 2
    voter = FourierVoter("", 1.0, (0.0,), 7, np.array([512, 256]), np.array(rates), coefficients)
    stream = hashlib.shake_256(b"waves 7").digest(24)
    directions = [sum(stream[start : start + 4]) - 510 for start in range(0, 24, 4)]
    for a, b in np.random.default_rng(0).integers(-(2**18), 2**18, (50, 2)).tolist():
        expected = 0
        for j, rate in enumerate(rates):
            step = (2 * a * directions[j] + b * directions[3 + j]) * rate // 2**30 % 1024
            for k, wave in enumerate((math.cos, math.sin)):
                expected += coefficients[2 * j + k, 0] * round(1024 * wave(math.tau * step / 1024))
        assert voter.scores(np.array([[a, b]], np.float32)) == expected
    # No entry of the table is so near a half that another machine's cosine would round it apart.
    assert np.abs(1024 * np.cos(np.arange(1024) * np.pi / 512) % 1 - 0.5).min() > 1e-6


def test_saved_trees_lead_where_scikit_learn_does():
    inputs = np.rint(4 * INPUTS).astype(np.float32)
    models = [
        ExtraTreeRegressor(max_leaf_nodes=size, random_state=0).fit(inputs[:n], INPUTS[:n, 0])
        for n, size in [(300, None), (1, None), (300, 9)]
    ]
    columns, thresholds, leaves = trees._by_level([trees._nodes(m.tree_) for m in models])
    values = np.concatenate([np.rint(1e6 * m.tree_.value[:, 0]) for m in models]).astype(int)
    voter = TreeVoter("trees", 1e-6, (0.0,), columns, thresholds, leaves, values)
    assert voter.is_sound(6)
    expected = sum(model.predict(inputs) for model in models)
    np.testing.assert_allclose(voter.scores(inputs)[:, 0], expected, atol=1e-5)


def test_boosting_with_many_classes_and_one_fold(task):
    labels = (INPUTS[:, :3] > 0) @ [1, 2, 4]
    whole = task(180 * INPUTS[:200], labels[:200])
    voter, scores = trees.fit_boosted_trees(whole._replace(folds=whole.folds[:1]))
    assert scores.shape == (50, 8)
    assert np.mean(voter.scores(np.rint(180 * INPUTS[200:])).argmax(1) != labels[200:]) < 0.06


def test_logistic_regression_agrees_with_scikit_learn():
    inputs, labels = INPUTS[:200, :3], (INPUTS[:200, :3] + INPUTS[:200, 3:]).argmax(1)
    design = np.c_[inputs, np.ones(200)].astype(np.float32)
    found = linear._logistic(design, np.eye(3)[labels], 2.0, np.zeros((4, 3)))
    expected = LogisticRegression(C=0.5).fit(inputs, labels)
    np.testing.assert_allclose(found, np.r_[expected.coef_.T, [expected.intercept_]], atol=0.02)


def encoded(values, labels, categorical=False):
    rows = LabelledRows(np.c_[values].astype(float), np.array([categorical]), labels)
    return encode(fit_encoding(rows), rows.features)


def test_an_outlier_does_not_squash_the_other_values():
    values = np.append(np.linspace(0, 1, 199), 1e12)
    levels = encoded(values, np.arange(200) % 2)[:, 0]
    assert (np.diff(levels) >= 0).all()
    assert levels[190] - levels[0] > 500


def test_bell_shaped_values_keep_their_shape_unless_a_code_stands_far_off():
    values, labels = INPUTS[:, 0], np.arange(1200) % 2
    inner = values.clip(*np.sort(values)[[2, -3]])
    assert np.corrcoef(encoded(values, labels)[:, 0], inner)[0, 1] > 0.99999
    assert encoded(np.where(labels, values, -999), labels)[1::2].std() > 10


def test_many_common_categories_become_class_rates():
    codes = np.arange(4000) % 50
    labels = (codes % 3 == 0).astype(int)
    inputs = encoded(np.where(codes == 9, np.nan, codes), labels, categorical=True)
    assert inputs.shape[1] < 20
    assert abs(np.corrcoef(inputs[:, -1], labels)[0, 1]) > 0.999


@pytest.mark.parametrize("n_rows", [1, 3, 2000, 4000, 10**5])
def test_folds_are_disjoint_and_not_empty(n_rows):
    folds = stratified_folds(np.arange(n_rows) % 3)
    assert min(map(len, folds)) > 0
    assert len(np.unique(np.concatenate(folds))) == sum(map(len, folds)) >= min(n_rows, 2000)
