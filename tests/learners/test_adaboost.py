import jax
import jax.numpy as jnp
import numpy as np
import pytest

import avgbound_jax as ab
from avgbound_jax.learners.boosting import WIDE_POOL

pytestmark = pytest.mark.usefixtures("strict")

ROUNDS = 40


def plain_adaboost(outputs, labels, rounds):
    """The textbook loop in float64, in terms of edges rather than errors."""
    agreement = np.float64(labels)[:, None] * outputs
    rows, voters, steps = np.full(len(labels), 1 / len(labels)), [], []
    for _ in range(rounds):
        edges = rows @ agreement
        voters.append(np.argmax(edges >= edges.max() - 1e-14))
        steps.append(np.arctanh(edges[voters[-1]]))
        rows *= np.exp(-steps[-1] * agreement[:, voters[-1]])
        rows /= rows.sum()
    return np.array(voters), np.array(steps)


def sample(seed, n_voters, *, real=False, right=0.65, n_rows=61, dtype=np.float32):
    rng = np.random.default_rng(seed)
    labels = rng.choice([-1, 1], n_rows)
    outputs = labels[:, None] * np.where(rng.random((n_rows, n_voters)) < right, 1, -1)
    return (outputs * (rng.random(outputs.shape) if real else 1)).astype(dtype), labels


@pytest.fixture(params=[50, WIDE_POOL], ids=["narrow", "wide"])
def n_voters(request):
    return request.param


@pytest.mark.parametrize("real", [False, True])
def test_matches_the_plain_algorithm(n_voters, real, dtype):
    for seed in range(3):
        outputs, labels = sample(seed, n_voters, real=real, dtype=dtype)
        vote = ab.adaboost(outputs, labels, ROUNDS)
        voters, steps = plain_adaboost(outputs, labels, ROUNDS)
        tolerance = 300 * np.finfo(dtype).eps
        np.testing.assert_array_equal(vote.voters, voters)
        np.testing.assert_allclose(vote.steps, steps, atol=tolerance)
        weights = np.bincount(voters, steps, n_voters) / steps.sum()
        np.testing.assert_allclose(vote.weights, weights, atol=tolerance)
        assert vote.weights.dtype == vote.steps.dtype == dtype
        assert vote.n_rounds == ROUNDS


@pytest.mark.parametrize("right", [0.5, 0.75])
@pytest.mark.slow
def test_float32_does_not_drift(right):
    """Replays 3,000 rounds in float64: each choice must still be the best, and each step right."""
    outputs, labels = sample(0, WIDE_POOL, right=right, n_rows=100)
    vote = ab.adaboost(outputs, labels, 3000)
    assert vote.n_rounds == 3000
    wrong, voters = np.float64(labels[:, None] != outputs), np.asarray(vote.voters)
    raises = 2 * np.float64(vote.steps)[:, None] * wrong.T[voters]
    scores = raises.cumsum(0) - raises
    rows = np.exp(scores - scores.max(1, keepdims=True))
    errors = rows @ wrong / rows.sum(1, keepdims=True)
    chosen = errors[np.arange(3000), voters]
    np.testing.assert_allclose(chosen, errors.min(1), rtol=2e-5)
    np.testing.assert_allclose(vote.steps, np.log(1 / chosen - 1) / 2, atol=2e-5)


def test_a_pool_of_voters_and_their_negations(dtype):
    half, labels = sample(0, 25, right=0.5, dtype=dtype)
    outputs, mask = np.stack([half, -half], axis=2).reshape(61, 50), np.arange(61) < 45
    vote = ab.adaboost(outputs, labels, ROUNDS, mask=mask)
    voters, steps = plain_adaboost(outputs[:45], labels[:45], ROUNDS)
    np.testing.assert_array_equal(vote.voters, voters)
    np.testing.assert_allclose(vote.steps, steps, atol=1e-5)
    outputs[:, 8], outputs[:, 9] = -labels, labels
    assert ab.adaboost(outputs, labels, ROUNDS, mask=mask).weights.tolist()[9] == 1


def test_a_perfect_voter_takes_the_whole_vote(n_voters):
    outputs, labels = sample(0, n_voters)
    outputs[:, 7] = outputs[:, 9] = labels
    vote = ab.adaboost(outputs, labels, ROUNDS)
    np.testing.assert_array_equal(vote.weights, np.eye(n_voters)[7])
    np.testing.assert_array_equal(vote.steps, np.eye(ROUNDS)[0])
    assert vote.n_rounds == 1


def test_no_voter_better_than_chance_leaves_uniform_weights(n_voters):
    outputs, labels = sample(0, n_voters, right=0.1)
    vote = ab.adaboost(outputs, labels, ROUNDS)
    np.testing.assert_allclose(vote.weights, 1 / n_voters)
    assert vote.n_rounds == 0
    assert not vote.steps.any()


def test_ends_once_its_only_good_voter_is_spent(n_voters):
    outputs, labels = sample(0, n_voters, right=0)
    outputs[:50, 3] = labels[:50]
    vote = ab.adaboost(outputs, labels, ROUNDS)
    np.testing.assert_allclose(vote.steps, np.log(50 / 11) / 2 * np.eye(ROUNDS)[0], rtol=1e-6)
    np.testing.assert_array_equal(vote.weights, np.eye(n_voters)[3])


def test_padding_rows_do_not_count(n_voters):
    outputs, labels = sample(1, n_voters)
    mask = np.arange(61) < 45
    vote = ab.adaboost(outputs * mask[:, None], labels * mask, ROUNDS, mask=mask)
    voters, steps = plain_adaboost(outputs[:45], labels[:45], ROUNDS)
    np.testing.assert_array_equal(vote.voters, voters)
    np.testing.assert_allclose(vote.steps, steps, atol=1e-5)


def test_integer_outputs_and_abstentions():
    outputs, labels = sample(2, WIDE_POOL, dtype=np.int8)
    for pool in outputs, outputs * (np.arange(61) % 5 > 0)[:, None]:
        voters, _ = plain_adaboost(pool, labels, 5)
        np.testing.assert_array_equal(ab.adaboost(pool, labels, 5).voters, voters)


@pytest.mark.usefixtures("nans_allowed")
@pytest.mark.slow
def test_nested_vmap_over_mixed_problems():
    pools = np.stack([sample(0, WIDE_POOL, real=real)[0] for real in (False, True, False)])
    pools[2, 4, 4] = 1.5
    labels, masks = sample(0, 1)[1], np.arange(61) < np.array([[61], [50]])

    def learn(outputs, mask):
        return ab.adaboost(outputs, labels, 10, mask=mask)

    votes = jax.jit(jax.vmap(jax.vmap(learn, (None, 0)), (0, None)))(pools, masks)
    for i, j in np.ndindex(2, 2):
        voters, _ = plain_adaboost(pools[i][masks[j]], labels[masks[j]], 10)
        np.testing.assert_array_equal(votes.voters[i, j], voters)
    assert np.isnan(votes.weights[2]).all()


@pytest.mark.usefixtures("nans_allowed")
def test_traced_bad_labels_or_an_empty_mask_give_nan():
    outputs, labels = sample(0, 50)
    learn = jax.jit(lambda labels, mask: ab.adaboost(outputs, labels, ROUNDS, mask=mask).weights)
    assert np.isfinite(learn(labels, np.ones(61, bool))).all()
    assert np.isnan(learn(labels.clip(0), np.ones(61, bool))).all()
    assert np.isnan(learn(labels, np.zeros(61, bool))).all()


def test_a_gradient_treats_the_weights_as_constant():
    outputs, labels = sample(0, 50, real=True)
    gradient = jax.grad(lambda x: (x @ ab.adaboost(x, labels, ROUNDS).weights).sum())(outputs)
    np.testing.assert_allclose(gradient[0], ab.adaboost(outputs, labels, ROUNDS).weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rounds": 0}, "rounds"),
        ({"rounds": 2.5}, "rounds"),
        ({"labels": np.array([0, 1])}, "labels"),
        ({"labels": np.array([0, 1]), "mask": np.array([True, False])}, "labels"),
        ({"outputs": np.full((2, 3), 2.0)}, "outputs"),
        ({"outputs": np.ones((3, 2))}, "first axis"),
        ({"mask": np.zeros(2, bool)}, "mask"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        ab.adaboost(**{"outputs": np.ones((2, 3)), "labels": np.ones(2), **change})


def test_traced_rounds_name_the_remedy():
    with pytest.raises(TypeError, match="static_argnames"):
        jax.jit(ab.adaboost)(jnp.ones((2, 3)), jnp.ones(2), 5)
