"""Public names of the certificates layer."""

from avgbound_jax._bounds.objective import averaging_objective
from avgbound_jax._certificates.ballots import Votes
from avgbound_jax._certificates.certificate import Certificate, Evidence
from avgbound_jax._certificates.certify import certify
from avgbound_jax._certificates.errors import VerificationError
from avgbound_jax._certificates.learn import learn
from avgbound_jax._certificates.verify import verify
from avgbound_jax._certificates.votes import hard_votes, majority_vote, real_votes, soft_votes

__all__ = [
    "Certificate",
    "Evidence",
    "VerificationError",
    "Votes",
    "averaging_objective",
    "certify",
    "hard_votes",
    "learn",
    "majority_vote",
    "real_votes",
    "soft_votes",
    "verify",
]
