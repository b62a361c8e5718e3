import jax
import jax.numpy as jnp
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


def test_a_series_is_matched_to_the_voters_by_name():
    frame, labels = pd.DataFrame({"good": [1, 0] * 20, "bad": [0, 1] * 20}), [1, 0] * 20
    weights, votes = pd.Series({"bad": 0.1, "good": 0.9}), ab.hard_votes(frame, labels)
    assert votes.error(weights) == ab.real_votes(2 * frame - 1, labels).error(weights) == 0
    assert ab.certify(votes, weights) == ab.certify(votes, [0.9, 0.1])
    assert ab.certify(votes, prior=weights) == ab.certify(votes, prior=[0.9, 0.1])
    assert ab.certify_path(votes, weights.to_frame().T).certificate.sample_error == 0
    assert ab.majority_vote(frame, weights).tolist() == labels
    unnamed = ab.hard_votes(frame.to_numpy(), labels)
    for each in (votes, unnamed):
        assert each.error(pd.Series([0.9, 0.1])) == each.error(pd.Series([0.9, 0.1])[::-1]) == 0
    with pytest.raises(ValueError, match="different voters, such as 'ugly'"):
        votes.error(pd.Series({"good": 0.9, "ugly": 0.1}))
    with pytest.warns(UserWarning, match="order cannot be checked"):
        unnamed.error(weights)
    with pytest.raises(ValueError, match="same columns"):
        ab.certify([votes, ab.hard_votes(frame[["bad", "good"]], labels)])


def test_rows_with_the_same_index_in_another_order_are_refused():
    frame, labels = pd.DataFrame(SAID), pd.Series(LABELS)
    with pytest.raises(ValueError, match=r"labels\.loc\[predictions\.index\]"):
        ab.hard_votes(frame, labels[::-1])
    with pytest.raises(ValueError, match="heldout"):
        ab.hard_votes(frame, labels, heldout=(frame > 0)[::-1])
    mask = (frame > 0).iloc[:, ::-1]
    np.testing.assert_array_equal(ab.hard_votes(frame, labels, heldout=mask).heldout, SAID > 0)
    other_index = labels.set_axis(labels.index + 1000)
    assert ab.hard_votes(frame, other_index).error() == ab.hard_votes(SAID, LABELS).error()


def test_likely_mistakes_are_warned_of():
    said, labels = pools.predictions()
    with pytest.warns(UserWarning, match="2p - 1"):
        ab.real_votes(0.1 + 0.8 * said, labels)
    with pytest.warns(UserWarning, match="code both alike"):
        ab.hard_votes(said, 2 * labels - 1)
    ab.hard_votes(said, 2 * labels - 1, classes=[-1, 0, 1])


def test_a_softmax_in_bfloat16_is_accepted_and_scaled():
    chances = jax.nn.softmax(
        jnp.asarray(2 * np.random.default_rng(0).normal(size=(300, 12, 10)), jnp.bfloat16)
    )
    wide = np.asarray(chances, np.float64)
    assert abs(wide.sum(2) - 1).max() > 0.005
    scaled = ab.soft_votes(wide / wide.sum(2, keepdims=True), LABELS)
    np.testing.assert_allclose(
        ab.soft_votes(chances, LABELS).margins(), scaled.margins(), atol=1e-12
    )


def test_too_many_voters_for_pairs_are_refused_with_a_remedy():
    said = np.ones((4, 20_000), np.int8)
    votes = ab.hard_votes(said, [1] * 4, heldout=said > 0)
    with pytest.raises(ValueError, match="at most 10,000 voters"):
        ab.certify(votes)
    ab.verify(ab.certify(votes, prior=np.arange(20_000) < 9), votes)
    ab.verify(ab.learn(jax.random.key(0), votes, method="single_voter"), votes)
