"""`certified_bound` with a risk, against `certify`."""

import jax
import numpy as np
import pytest

import avgbound_jax as ab
import pools
from avgbound_jax import risks

pytestmark = pytest.mark.usefixtures("strict")
slow = pytest.mark.slow
ONE, COUNTS, LEADER = np.eye(12)[11], np.r_[np.zeros(9), 1, 1, 1], np.r_[np.ones(11), 12.3]


@pytest.mark.parametrize("weights", [None, pytest.param(np.ones(400), marks=slow)])
def test_a_lead_below_the_rounding_error_answers_no_tie(weights):
    outputs = np.ones((300, 400), np.float32)
    outputs[:100, ::2] = -1
    found = ab.certified_bound(outputs, np.ones(300), weights, risk=risks.selective_error(2e-6))
    assert 0.3 < found.answered < 2 / 3


@pytest.mark.parametrize(
    ("kind", "out_of_bag", "risk", "votes_of"),
    [
        ("many", False, risks.cost({2: 5, 0: 1}), [None]),
        ("many", False, risks.selective_error(1 / 3), [None]),
        ("soft", False, risks.false_discovery(3), [None]),
        pytest.param("many", False, risks.false_discovery(3), [ONE, COUNTS, LEADER], marks=slow),
        pytest.param("many", False, risks.selective_error(0.25), [pools.WEIGHTS], marks=slow),
        pytest.param("many", False, risks.balanced_error(), [pools.WEIGHTS, ONE], marks=slow),
        pytest.param("many", True, risks.class_error(1), [ONE], marks=slow),
    ],
)
def test_it_is_certify(kind, out_of_bag, risk, votes_of):
    votes = pools.votes(kind, out_of_bag)
    outputs, labels, n_classes = pools.arrays(votes)
    for weights in votes_of:
        found = ab.certified_bound(
            outputs, labels, weights, n_classes, heldout=votes.heldout, risk=risk
        )
        cert = ab.certify(votes, weights, risk=risk)
        assert cert.bound < 1 or risk.costs
        assert float(found.bound) == pytest.approx(cert.bound, rel=2e-3)
        assert float(found.answered) == pytest.approx(cert.answered or 1, rel=2e-3)


def test_under_jit_and_vmap_a_class_with_no_row_has_the_bound_1():
    votes = pools.votes("real")
    outputs, labels, _ = pools.arrays(votes)

    def bound(mask):
        return ab.certified_bound(
            outputs, labels, None, mask=mask, risk=risks.class_error(-1)
        ).bound

    found = jax.jit(jax.vmap(bound))(np.array([labels != 0, labels == 1]))
    expected = ab.certify(votes, risk=risks.class_error(0)).bound
    assert found.tolist() == pytest.approx([expected, 1], rel=1e-4)


def test_bad_risks_are_refused():
    outputs, labels, _ = pools.arrays(pools.votes("real"))
    with pytest.raises(ValueError, match="class 0, and the labels are -1 and 1"):
        ab.certified_bound(outputs, labels, None, risk=risks.class_error(0))
    with pytest.raises(ValueError, match=r"false_discovery.*out of bag"):
        ab.certified_bound(
            outputs, labels, None, heldout=outputs > 0, risk=risks.false_discovery(1)
        )
