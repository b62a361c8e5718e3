"""Certificates: checked input, float64 on the host, and every rounding upward.

`certified_bound` and `learn_vote` give the same bounds inside `jit`.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .audit.definitions import VerificationError as VerificationError
    from .audit.verification import verify as verify
    from .certificate import Certificate as Certificate
    from .comparison import compare as compare
    from .comparison import compare_bounds as compare_bounds
    from .control import bound_difference as bound_difference
    from .control import find_threshold as find_threshold
    from .control import rows_needed as rows_needed
    from .curve import selective_curve as selective_curve
    from .evidence import Evidence as Evidence
    from .given import certify as certify
    from .given import certify_path as certify_path
    from .learning import certify_learned as certify_learned
    from .learning import learn as learn
    from .methods.linear import LinearVotes as LinearVotes
    from .methods.linear import linear_predict as linear_predict
    from .methods.linear import linear_votes as linear_votes
    from .refutation import check_bound as check_bound
    from .traced import certified_bound as certified_bound
    from .traced import learn_vote as learn_vote
    from .votes.answers import answer_votes as answer_votes
    from .votes.answers import majority_answer as majority_answer
    from .votes.ballots import Votes as Votes
    from .votes.kinds import hard_votes as hard_votes
    from .votes.kinds import majority_vote as majority_vote
    from .votes.kinds import real_votes as real_votes
    from .votes.kinds import soft_votes as soft_votes
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={
        "audit.definitions": ["VerificationError"],
        "audit.verification": ["verify"],
        "certificate": ["Certificate"],
        "comparison": ["compare", "compare_bounds"],
        "control": ["bound_difference", "find_threshold", "rows_needed"],
        "curve": ["selective_curve"],
        "evidence": ["Evidence"],
        "given": ["certify", "certify_path"],
        "learning": ["certify_learned", "learn"],
        "methods.linear": ["LinearVotes", "linear_predict", "linear_votes"],
        "refutation": ["check_bound"],
        "traced": ["certified_bound", "learn_vote"],
        "votes.answers": ["answer_votes", "majority_answer"],
        "votes.ballots": ["Votes"],
        "votes.kinds": ["hard_votes", "majority_vote", "real_votes", "soft_votes"],
    })  # fmt: skip
