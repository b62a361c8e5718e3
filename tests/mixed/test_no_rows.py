"""The ways in which a row could be read back from a saved vote."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from avgbound_jax.tables.mixed import kernel_machine as kernels
from avgbound_jax.tables.mixed import stacking as fit
from avgbound_jax.tables.mixed.encoding import LabelledRows, encode, fit_encoding
from avgbound_jax.tables.mixed.vote import KernelVoter, TreeVoter

FEATURES = np.random.default_rng(0).normal(size=(40, 8))
LABELS = (FEATURES[:, 0] + FEATURES[:, 1] > 0).astype(int)
ROWS = LabelledRows(FEATURES, np.zeros(8, bool), LABELS)


@pytest.fixture(scope="module")
def vote():
    """A vote that keeps every voter."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "weigh", lambda *_: (np.full(7, 1 / 7), None))
        return fit.fit_mixed(ROWS, seed=0)[0]


def test_no_saved_array_holds_a_row(vote):
    rows = np.concatenate([FEATURES, encode(vote.encoding, FEATURES)])
    saved = [np.ravel(entry) for voter in vote.to_dict()["voters"] for entry in voter.values()]
    arrays = [array for array in saved if array.size >= 8]
    runs = np.lib.stride_tricks.sliding_window_view(np.concatenate(arrays), 8)
    assert np.nanmin(cdist(runs, rows, "correlation")) > 1e-4


def test_centres_and_blends_keep_away_from_the_rows(vote):
    inputs = encode(vote.encoding, FEATURES)
    nearest, spacing = kernels._neighbours(inputs), np.median(np.sort(cdist(inputs, inputs))[:, 1])
    blends = kernels._blends(inputs, np.arange(40), nearest, np.random.default_rng(0))
    centres = [voter.centres for voter in vote.voters if isinstance(voter, KernelVoter)]
    assert len(centres) == 3
    assert cdist(np.concatenate([blends, *centres]), inputs).min() > 0.1 * spacing


def test_the_centres_of_a_few_wide_rows_do_not_show_their_span():
    rng = np.random.default_rng(0)
    inputs = np.rint(180 * rng.normal(size=(10, 100))).astype(np.float32)
    centres = kernels._centres(inputs, kernels._neighbours(inputs), 20, rng)
    assert np.linalg.lstsq(inputs.T, centres.T)[1].sum() > 0.5 * np.square(centres).sum()


def test_every_leaf_holds_three_rows(vote):
    forests = [voter for voter in vote.voters if isinstance(voter, TreeVoter)]
    assert len(forests) == 2
    for trees in forests:
        places = np.arange(len(trees.leaves))
        marks = np.eye(len(places), dtype=int)
        counter = TreeVoter(
            "", 1, (0,) * len(places), trees.columns, trees.thresholds, places, marks
        )
        assert counter.scores(encode(vote.encoding, FEATURES)).sum(0).min() >= 3


def test_the_rows_of_a_rare_class_leave_no_trace():
    labels, groups = np.r_[2, 2, LABELS[2:16]], np.arange(16) // 2

    def saved(features):
        rows = LabelledRows(features, ROWS.categorical, labels, groups)
        return fit.fit_mixed(rows, seed=0)[0].to_dict()

    assert saved(FEATURES[:16]) == saved(np.r_[FEATURES[-2:], FEATURES[2:16]])


@pytest.mark.parametrize(
    ("common", "rare", "categorical"),
    [
        pytest.param(np.arange(38.0), [-5, 999], False, id="outliers"),
        pytest.param(np.zeros(38), [1, 1], False, id="a rare word"),
        pytest.param(np.arange(38.0), [np.nan] * 2, False, id="rare gaps"),
        pytest.param(np.full(38, np.nan), [1, 2], False, id="rare values"),
        pytest.param(np.zeros(38), [1, 1], True, id="the rarer of two categories"),
        pytest.param(np.zeros(38), [1, 2], True, id="all that a category leaves out"),
        pytest.param(np.arange(38) % 2, [2, 2], True, id="a rare category"),
        pytest.param(np.arange(900) % 30, [30, 30], True, id="a rare category's class rates"),
    ],
)
def test_no_input_singles_out_two_rows(common, rare, categorical):
    values = np.r_[common, rare][:, None]
    labels = np.r_[np.nan_to_num(common) % 2, 1, 1].astype(int)
    encoding = fit_encoding(LabelledRows(values, np.array([categorical]), labels))
    for levels in encode(encoding, values).T:
        assert levels[-1] == 0 or levels[-1] in levels[:-2]
        assert np.ptp(levels) == 0 or np.ptp(levels[:-2]) == np.ptp(levels)
