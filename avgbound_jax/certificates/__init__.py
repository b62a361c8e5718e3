"""Certificates: checked input, float64 on the host, and every rounding upward.

`certified_bound` and `learn_vote` give the same bounds inside `jit`.
"""

from typing import TYPE_CHECKING

from avgbound_jax._support import lazy_exports

__all__ = [
    "Certificate", "Evidence", "LinearVotes", "VerificationError", "Votes", "answer_votes",
    "bound_difference", "certified_bound", "certify", "certify_learned", "certify_path",
    "check_bound", "compare", "compare_bounds", "find_threshold", "hard_votes", "learn",
    "learn_vote", "linear_predict", "linear_votes", "majority_answer", "majority_vote",
    "real_votes", "rows_needed", "selective_curve", "soft_votes", "verify",
]  # fmt: skip

if TYPE_CHECKING:
    from avgbound_jax.certificates.audit.definitions import VerificationError
    from avgbound_jax.certificates.audit.verification import verify
    from avgbound_jax.certificates.certificate import Certificate
    from avgbound_jax.certificates.comparison import compare, compare_bounds
    from avgbound_jax.certificates.control import bound_difference, find_threshold, rows_needed
    from avgbound_jax.certificates.curve import selective_curve
    from avgbound_jax.certificates.evidence import Evidence
    from avgbound_jax.certificates.given import certify, certify_path
    from avgbound_jax.certificates.learning import certify_learned, learn
    from avgbound_jax.certificates.methods.linear import LinearVotes, linear_predict, linear_votes
    from avgbound_jax.certificates.refutation import check_bound
    from avgbound_jax.certificates.traced import certified_bound, learn_vote
    from avgbound_jax.certificates.votes.answers import answer_votes, majority_answer
    from avgbound_jax.certificates.votes.ballots import Votes
    from avgbound_jax.certificates.votes.kinds import (
        hard_votes,
        majority_vote,
        real_votes,
        soft_votes,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)
