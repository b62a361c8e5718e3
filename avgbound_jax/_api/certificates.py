"""Public names of the certificates layer."""

from avgbound_jax._certificates.ballots import Votes
from avgbound_jax._certificates.certificate import Certificate, Evidence
from avgbound_jax._certificates.certify import certify
from avgbound_jax._certificates.errors import VerificationError
from avgbound_jax._certificates.verify import verify
from avgbound_jax._certificates.votes import hard_votes, majority_vote, real_votes, soft_votes

__all__ = [
    "Certificate",
    "Evidence",
    "VerificationError",
    "Votes",
    "certify",
    "hard_votes",
    "majority_vote",
    "real_votes",
    "soft_votes",
    "verify",
]
