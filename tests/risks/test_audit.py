"""Edited certificates with a risk or groups are caught, and saved ones keep verifying."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import avgbound_jax as ab
import pools
from avgbound_jax import risks
from avgbound_jax.certificates.audit.verification import check_terms

VOTES = pools.votes("two")
GROUPED = VOTES.having(groups=np.arange(300) // 2)
COST = ab.certify(VOTES, pools.WEIGHTS, risk=risks.cost({0: 1, 1: 5}))
FIXED = ab.certify(VOTES, risk=risks.selective_error(0.3))
FITTED = ab.certify(VOTES, pools.WEIGHTS, risk=risks.selective_error(0.3))
FOLDER = Path(__file__).parents[1] / "files" / "version_2" / "risks"


def with_part(cert, **changes):
    return replace(cert, parts=(cert.parts[0], replace(cert.parts[1], **changes)))


@pytest.mark.parametrize(
    "edited",
    [
        replace(COST, bound=COST.bound * 0.9999),
        replace(COST, risk=None),
        replace(COST, parts=None),
        replace(COST, risk=None, parts=None),
        replace(COST, parts=COST.parts[:1]),
        replace(COST, parts=()),
        replace(COST, risk=risks.cost({0: 1, 1: 6})),
        replace(COST, risk=risks.cost({1: 1, 0: 5})),
        replace(COST, risk=risks.balanced_error([0, 1])),
        replace(COST, delta=0.025),
        replace(COST, method="prior"),
        replace(COST, answered=0.9),
        with_part(COST, n_units=300),
        with_part(COST, method="no_rows"),
        replace(with_part(COST, bound=0.01), bound=COST.parts[0].bound + 0.05),
        replace(FIXED, answered=FIXED.answered + 1e-4),
        replace(FIXED, answered=None),
        replace(FIXED, plan="learn"),
        replace(FIXED, n_groups=150),
        replace(FITTED, risk=risks.selective_error(0.2)),
        replace(FITTED, risk=risks.false_discovery(1), answered=None),
        replace(ab.certify(GROUPED), n_groups=None),
    ],
)
def test_an_edit_is_caught_with_and_without_the_votes(edited):
    with pytest.raises(ab.VerificationError):
        check_terms(edited)
    with pytest.raises(ab.VerificationError):
        ab.verify(edited, VOTES)


def test_another_lead_class_or_sample_rate_is_caught_on_the_rows():
    discoveries = ab.certify(VOTES, risk=risks.false_discovery(0))
    one = ab.certify(VOTES, risk=risks.class_error(0))
    for edited in (
        replace(FIXED, risk=risks.selective_error(0.1)),
        replace(discoveries, risk=risks.false_discovery(1)),
        replace(one, risk=risks.class_error(1), parts=(replace(one.parts[0], label=1),)),
        replace(one, risk=replace(risks.balanced_error([0]), from_rows=True)),
        with_part(COST, sample_rate=0.0),
    ):
        with pytest.raises(ab.VerificationError):
            ab.verify(edited, VOTES)


def test_unedited_terms_pass():
    for cert in (COST, FIXED, FITTED, ab.certify(GROUPED, pools.WEIGHTS)):
        check_terms(cert)


@pytest.mark.parametrize(
    "name",
    [
        "class_error",
        "balanced_error",
        "cost",
        "false_discovery",
        "selective_error",
        "every_lead",
        "one_of_two",
        "groups",
        "groups_learned_prior",
    ],
)
def test_saved_files_verify(name):
    path = FOLDER / f"{name}.json"
    assert json.loads(path.read_text())["version"] == 2
    with np.load(FOLDER / "votes.npz") as arrays:
        groups = arrays["groups"] if name.startswith("groups") else None
        votes = ab.hard_votes(arrays["predictions"], arrays["labels"], groups=groups)
    cert = ab.load_certificate(path)
    assert cert.parts
    check_terms(cert)
    ab.verify(cert, votes)


def test_a_plain_certificate_saves_none_of_the_new_fields(tmp_path):
    ab.save_certificate(ab.certify(VOTES), tmp_path / "plain.json")
    entries = json.loads((tmp_path / "plain.json").read_text())
    assert not {"risk", "parts", "answered", "n_groups", "n_risks"} & set(entries)
