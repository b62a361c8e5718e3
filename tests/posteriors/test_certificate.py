"""The checked certificate of a drawn or annealed network."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import avgbound_jax as ab
import oracles
from avgbound_jax import posteriors, risks
from avgbound_jax.models import certify_network, network_votes

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
INPUTS = RNG.normal(size=(600, 3)).astype(np.float32)
LABELS = (INPUTS + 0.2 * RNG.normal(size=INPUTS.shape)).argmax(1)
POSTERIOR = posteriors.Normal(3 * np.eye(3, dtype="f"), 0.2)
PRIOR = posteriors.Normal(np.zeros((3, 3), "f"), 1.0)


def linear(weights, inputs):
    return inputs @ weights


ROWS = linear, INPUTS, LABELS


@pytest.fixture(scope="module")
def found():
    return posteriors.drawn_bound(KEY, linear, POSTERIOR, PRIOR, INPUTS, LABELS, 0.01, n_draws=7)


def test_it_is_the_pure_bound_and_survives_saving(found, tmp_path):
    cert = certify_network(found, *ROWS)
    wrong = (INPUTS @ np.asarray(found.params)).argmax(1) != LABELS
    nats = float(found.divergence) + np.log(7 * oracles.xi(600) / 0.01)
    assert cert.bound == pytest.approx(oracles.kl_inverse(wrong.mean(), nats / 600))
    assert (cert.bound, cert.delta) == (pytest.approx(float(found.bound), rel=1e-5), 0.01)
    assert "this network errs on at most" in str(cert)
    assert "the best of 7, are taken as recorded" in str(cert)
    ab.save_certificate(cert, tmp_path / "network.json")
    loaded = ab.load_certificate(tmp_path / "network.json")
    assert loaded == cert
    ab.verify(loaded, network_votes(linear, found.params, INPUTS, LABELS))


def test_verify_recounts_and_recomputes(found):
    cert, votes = certify_network(found, *ROWS), network_votes(linear, found.params, INPUTS, LABELS)
    with pytest.raises(ab.VerificationError, match="not the votes it was made for"):
        ab.verify(cert, network_votes(linear, POSTERIOR.mean, INPUTS, LABELS))
    for change, reason in (({"divergence": 0.0}, "its bound"), ({"n_trials": 1}, "its share")):
        edited = dataclasses.replace(cert, evidence=dataclasses.replace(cert.evidence, **change))
        with pytest.raises(ab.VerificationError, match=reason):
            ab.verify(edited, votes)


@pytest.mark.parametrize("groups", [None, np.arange(600) // 3])
@pytest.mark.parametrize(
    "risk", [[risks.class_error(1), risks.false_discovery(2)], [risks.selective_error(0.5)]]
)
def test_risks_and_groups_pay_the_divergence(found, risk, groups):
    options = {"risk": risk, "groups": groups}
    votes = network_votes(linear, found.params, INPUTS, LABELS, **options)
    certificates = certify_network(found, *ROWS, **options)
    unseen = network_votes(linear, found.params, INPUTS, LABELS, rows="unseen", **options)
    held_out = ab.certify(unseen, risk=risk, delta=0.01)
    for cert, fixed in zip(certificates, held_out, strict=True):
        assert fixed.bound < cert.bound <= 1
        assert {part.evidence.divergence for part in cert.parts} == {float(found.divergence)}
        ab.verify(cert, votes)
    if groups is None and len(risk) == 2:
        part, m = certificates[0].parts[0], np.sum(LABELS == 1)
        nats = float(found.divergence) + np.log(2 * 7 * oracles.xi(m) / 0.01)
        assert part.bound == pytest.approx(oracles.kl_inverse(part.sample_rate, nats / m))


def test_repeated_rows_count_once(found):
    once, twice = certify_network(found, *ROWS), (np.tile(INPUTS, (2, 1)), np.tile(LABELS, 2))
    bound = ab.pac_bayes_kl_bound(found.error, found.divergence, 1200, 0.01 / 7)
    doubled = found._replace(n_rows=jnp.int32(1200), bound=bound)
    assert certify_network(doubled, linear, *twice).bound == pytest.approx(once.bound)
    grouped = certify_network(doubled, linear, *twice, groups=np.arange(1200) % 600)
    assert grouped.bound == pytest.approx(once.bound)
    assert certify_network(doubled, linear, *twice, waive="copies").bound < once.bound


def test_given_the_posterior_and_the_prior_verify_recomputes_the_divergence(found):
    pair = {"posterior": POSTERIOR, "prior": PRIOR}
    cert = certify_network(found, *ROWS)
    lower = found.divergence - 1
    bound = ab.pac_bayes_kl_bound(found.error, lower, 600, 0.01 / 7)
    understated = certify_network(found._replace(divergence=lower, bound=bound), *ROWS)
    ab.verify(understated, network_votes(linear, found.params, INPUTS, LABELS))
    for noise in (None, found.noise):
        votes = network_votes(linear, found.params, INPUTS, LABELS, **pair, noise=noise)
        ab.verify(cert, votes)
        with pytest.raises(ab.VerificationError, match="its divergence is"):
            ab.verify(understated, votes)
    with pytest.raises(ValueError, match="not the posterior's draw"):
        network_votes(linear, found.params, INPUTS, LABELS, **pair, noise=0 * found.noise)


@pytest.mark.slow
def test_a_fit_from_the_default_prior_is_certified_and_verified():
    params = {"weights": jnp.ones((3, 3)), "order": jnp.arange(3), "key": KEY}
    prior = posteriors.default_prior(params)

    def apply(params, inputs):
        return inputs[:, params["order"]] @ params["weights"]

    posterior = posteriors.fit(KEY, apply, prior, INPUTS, LABELS, n_steps=300)
    found = posteriors.drawn_bound(KEY, apply, posterior, prior, INPUTS, LABELS, n_draws=3)
    risk = [risks.class_error(0), risks.class_error(1)]
    given = {"posterior": posterior, "prior": prior, "risk": risk}
    votes = network_votes(apply, found.params, INPUTS, LABELS, **given, noise=found.noise)
    assert found.bound < 0.33
    ab.verify(certify_network(found, apply, INPUTS, LABELS, risk=risk)[0], votes)
    with pytest.raises(TypeError, match=r"found\.noise"):
        network_votes(apply, found.params, INPUTS, LABELS, **given)


def test_an_annealed_network_says_so(found):
    cert = certify_network(posteriors.AnnealedBound(*found), *ROWS)
    assert "annealing run" in str(cert)
    ab.verify(cert, network_votes(linear, found.params, INPUTS, LABELS))


def test_what_is_no_result_for_these_rows_is_refused(found):
    for bad, message in [
        (found._replace(params=-found.params), "pass the apply and the rows behind it"),
        (found._replace(divergence=jnp.inf), "diverged"),
        (found._replace(divergence=found.divergence / 2), "its other fields give"),
        (found._replace(has_loss=True), "a loss of your own"),
        (found._replace(n_draws=1), "its other fields give"),
        (jax.tree.map(lambda x: x[None], found), "found is a batch"),
        (POSTERIOR, "must come from drawn_bound or anneal"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            certify_network(bad, *ROWS)


def test_a_tie_is_a_false_discovery():
    inputs = np.where(np.arange(600)[:, None] < 400, 0, INPUTS)
    found = posteriors.drawn_bound(KEY, linear, POSTERIOR, PRIOR, inputs, LABELS, n_draws=2)
    cert = certify_network(
        found, linear, inputs, LABELS, risk=risks.false_discovery(0), waive="copies"
    )
    assert cert.bound > np.mean(LABELS[(inputs @ found.params).argmax(1) == 0] != 0) > 0.5


def test_other_parameters_do_not_verify_though_they_predict_alike(found):
    cert = certify_network(found, *ROWS)
    with pytest.raises(ab.VerificationError, match="other parameters"):
        ab.verify(cert, network_votes(linear, 2 * found.params, INPUTS, LABELS))
    classes = posteriors.predict(linear, found.params, INPUTS)[:, None]
    with pytest.raises(ab.VerificationError, match="give its network_votes"):
        ab.verify(cert, ab.hard_votes(classes, LABELS))
    ab.verify(cert, network_votes(linear, np.asarray(found.params, float), INPUTS, LABELS))


def test_a_network_is_a_voter_only_on_rows_stated_to_be_unseen(found):
    votes = network_votes(linear, found.params, INPUTS, LABELS)
    for call in (ab.certify, ab.compare, lambda x: ab.learn(0, x), lambda x: ab.certify([x])):
        with pytest.raises((TypeError, ValueError), match='rows="unseen"'):
            call(votes)
    cert = ab.certify(network_votes(linear, found.params, INPUTS, LABELS, rows="unseen"))
    assert cert.bound == pytest.approx(ab.clopper_pearson_bound(round(600 * votes.error()), 600))
    assert "this network errs" in str(cert)
    assert "the network never saw them" in str(cert)
    ab.verify(cert, votes)


def test_the_label_for_a_tie_is_no_label(found):
    with pytest.raises(ValueError, match="labels must be whole numbers from 0 to 2"):
        network_votes(linear, found.params, 0 * INPUTS, LABELS - 1)


@pytest.mark.parametrize("n_columns", [3, 300])
def test_a_prior_round_trained_weights_stops_until_it_is_said_to_come_from_other_rows(n_columns):
    inputs = np.random.default_rng(1).normal(size=(200, n_columns)).astype("f")
    labels = inputs[:, :3].argmax(1)
    near = posteriors.Normal((np.linalg.pinv(inputs) @ np.eye(3)[labels]).astype("f"), 1e-3)
    found = posteriors.drawn_bound(KEY, linear, near, near, inputs, labels, n_draws=2)
    with pytest.raises(ValueError, match="the prior's centre already gets"):
        certify_network(found, linear, inputs, labels)
    cert = certify_network(found, linear, inputs, labels, waive="trained_start")
    assert "came from other rows" in str(cert)


def test_a_random_centre_that_is_lucky_passes(found):
    centres = np.random.default_rng(2).normal(size=(30, 3, 3)).astype("f")
    accuracies = ((INPUTS @ centres).argmax(2) == LABELS).mean(1)
    assert accuracies.max() > 0.5
    certify_network(found._replace(centre=centres[accuracies.argmax()]), *ROWS)
