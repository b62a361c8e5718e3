import numpy as np
import pandas as pd
import pytest

import avgbound_jax as ab
import pools

SAID, LABELS = pools.predictions(n_classes=3)
NAMES = np.array(["ant", "bee", "cow"])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: NAMES[x],
        lambda x: NAMES[x].tolist(),
        lambda x: NAMES.astype(object)[x],
        lambda x: x.astype(np.float32),
        lambda x: (100 * x - 100).astype(np.int8),
        lambda x: x.astype(np.uint64) + 2**63,
        lambda x: pd.DataFrame(NAMES[x]).astype("category").squeeze(),
        np.asfortranarray,
    ],
)
def test_labels_of_any_kind(convert):
    plain, other = ab.hard_votes(SAID, LABELS), ab.hard_votes(convert(SAID), convert(LABELS))
    assert ab.certify(other, pools.WEIGHTS) == ab.certify(plain, pools.WEIGHTS)


def test_booleans_and_labels_beyond_the_predictions_dtype():
    assert ab.hard_votes([[True], [True]], [1, 0]).error() == 0.5
    assert ab.hard_votes(np.array([[1], [1]], np.int8), [1, 257]).error() == 0.5


@pytest.mark.parametrize("n_classes", [3, 5, 400])
def test_the_error_is_the_plurality_votes(n_classes):
    said, labels = pools.predictions(n_voters=5, n_classes=n_classes)
    counts = np.array([2, 2, 1, 1, 1])
    tallies = np.einsum("ijc,j->ic", np.eye(n_classes)[said], counts)
    own, best = tallies[np.arange(300), labels], tallies.max(1)
    errs = (own < best) | ((tallies == best[:, None]).sum(1) > 1)
    assert ab.hard_votes(said, labels).error(counts) == errs.mean()
    assert ab.soft_votes(np.eye(n_classes)[said], labels).error(counts) == errs.mean()
    np.testing.assert_allclose(ab.hard_votes(said, labels).margins(counts), 2 * own / 7 - 1)
    assert (tallies[np.arange(300), ab.majority_vote(said, counts)] == best).all()


def test_classes_name_the_last_axis_and_positive_the_sign():
    assert ab.soft_votes([[[0.9, 0.1]]], ["b"], classes=["b", "a"]).error() == 0
    assert ab.real_votes([[-0.1]], ["ham"], positive="spam").error() == 0
    assert ab.real_votes([[0.0]], [True]).error() == 1
    np.testing.assert_allclose(ab.real_votes([[0.2, -0.1]], [-1]).outputs(), [[-0.2, 0.1]])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: ab.hard_votes(SAID.T, LABELS), "transposed"),
        (lambda: ab.hard_votes(SAID, LABELS[:, None]), "one entry a row"),
        (lambda: ab.hard_votes(SAID[:0], LABELS[:0]), "no rows"),
        (lambda: ab.hard_votes(LABELS, LABELS), "rows, voters"),
        (lambda: ab.hard_votes([[1, 0], [1]], [1, 0]), "rectangular"),
        (lambda: ab.hard_votes(SAID, LABELS.astype(str)), r"\('0', '1', '2'\).*no class in common"),
        (lambda: ab.hard_votes([[1.0, np.nan]], [1]), "predictions.*NaN"),
        (lambda: ab.hard_votes([["a", np.nan]], ["a"]), "predictions.*NaN"),
        (lambda: ab.hard_votes([[1], [1]], [1, np.inf]), "labels.*infinite"),
        (lambda: ab.hard_votes([["a"], ["a"]], ["a", pd.NA]), "labels.*missing"),
        (lambda: ab.hard_votes(np.ma.masked_equal(SAID, 1), LABELS), "masked"),
        (lambda: ab.hard_votes(SAID, LABELS, heldout=SAID % 2), "indices"),
        (lambda: ab.hard_votes(SAID, LABELS, heldout=SAID.T > 0), "heldout must have shape"),
        (lambda: ab.real_votes([[1.01]], [1]), "range"),
        (lambda: ab.real_votes([[np.nan]], [1]), "NaN"),
        (lambda: ab.real_votes([["0.5"]], [1]), "real numbers"),
        (lambda: ab.real_votes([[1]], [1], positive="1"), "no class in common"),
        (lambda: ab.real_votes([[1], [1]], ["a", "b"]), "positive must say"),
        (lambda: ab.real_votes(SAID / 2, LABELS, positive=1), "two classes"),
        (lambda: ab.soft_votes([[[0.5, 0.4]]], [0]), "sum to 1"),
        (lambda: ab.soft_votes([[[2, -1]]], [0]), "softmax"),
        (lambda: ab.soft_votes([[[1, 0]]], ["0"], classes=[0, 1]), "no class in common"),
        (lambda: ab.soft_votes([[[1, 0]]] * 2, [0, 2]), r"\(2\) are not among"),
        (lambda: ab.soft_votes([[[1, 0]]], [0], classes=[0, 0]), "once"),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build()
