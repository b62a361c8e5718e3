"""`learn` minimises the risk that it is asked for."""

import jax
import numpy as np
import pytest

import avgbound_jax as ab
import pools
from avgbound_jax import risks
from avgbound_jax.certificates.audit.verification import check_terms
from avgbound_jax.certificates.search import sample as search

KEY = jax.random.key(0)


def thresholds(seed=0, n_rows=1000):
    """Stumps and their negations on five noisy features, where one row in ten is positive."""
    rng = np.random.default_rng(seed)
    labels = rng.random(n_rows) < 0.1
    features = rng.normal(size=(n_rows, 5, 1)) + 1.3 * labels[:, None, None]
    above = (features > np.linspace(-1, 3, 12)).reshape(n_rows, -1)
    return ab.hard_votes(np.c_[above, ~above], labels)


VOTES = thresholds()


@pytest.mark.parametrize(
    "risk",
    [risks.balanced_error(), pytest.param(risks.false_discovery(True), marks=pytest.mark.slow)],
)
def test_the_vote_is_better_for_its_risk_than_the_vote_with_the_least_error(risk):
    cert, plain = ab.learn(KEY, VOTES, risk=risk), ab.learn(KEY, VOTES)
    ab.verify(cert, VOTES)
    check_terms(cert)
    assert cert.bound < ab.certify(VOTES, plain.weights, risk=risk).bound
    on_new_rows = ab.certify(thresholds(1, 5000), prior=cert.weights, risk=risk)
    assert on_new_rows.sample_risk < cert.bound


@pytest.mark.slow
def test_one_vote_is_learned_for_several_risks():
    asked = [risks.class_error(True), risks.class_error(False), risks.selective_error(0.1)]
    certs = ab.learn(KEY, VOTES, risk=asked)
    assert [cert.risk for cert in certs] == asked
    for cert in certs:
        assert np.array_equal(cert.weights, certs[0].weights)
        assert cert.bound < 0.6
        ab.verify(cert, VOTES)


@pytest.mark.slow
def test_several_searches_draw_votes_only_once(monkeypatch):
    """The drawn bound pays for R draws in all."""
    calls, draw = [], search.HostSearch.draw
    monkeypatch.setattr(search.HostSearch, "draw", lambda self: calls.append(1) or draw(self))
    ab.learn(KEY, VOTES, risk=risks.false_discovery(True))
    assert len(calls) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["prior", "single_voter", "occam", "drawn", "averaging", "tandem"]
)
def test_every_method_verifies_on_groups(method):
    votes = VOTES.having(groups=np.arange(1000) // 2)
    asked = [risks.error(), risks.balanced_error([False, True]), risks.selective_error(0.1)]
    for cert in ab.learn(KEY, votes, method=method, risk=asked[: 2 + (method != "tandem")]):
        assert cert.method == method
        ab.verify(cert, votes)
        check_terms(cert)


@pytest.mark.slow
def test_a_learned_prior_knows_nothing_of_the_counted_labels():
    said, labels = pools.predictions()
    options = {"prior_fraction": 0.3, "method": "prior", "risk": risks.balanced_error()}
    cert = ab.learn(KEY, ab.hard_votes(said, labels), **options)
    spent = np.isin(np.arange(300), cert.evidence.prior_rows)
    # The split depends on each column's values, so the counted labels change only their order.
    labels[~spent] = np.sort(labels[~spent])
    other = ab.hard_votes(said, labels)
    assert np.array_equal(ab.learn(KEY, other, **options).prior, cert.prior)


def test_a_method_that_cannot_bound_the_risk_is_refused():
    with pytest.raises(ValueError, match='"averaging" cannot bound false_discovery'):
        ab.learn(KEY, VOTES, method="averaging", risk=risks.false_discovery(True))


@pytest.mark.slow
def test_a_vote_learned_out_of_bag_is_not_certified_without_its_mask():
    outputs, labels = np.ones((4000, 2)), np.ones(4000)
    heldout = np.arange(8000).reshape(4000, 2) % 4 < 2
    learned = ab.learn_vote(KEY, outputs, labels, heldout=heldout, method="single_voter")
    with pytest.raises(ValueError, match="votes has none"):
        ab.certify_learned(ab.hard_votes(outputs, labels), learned)
