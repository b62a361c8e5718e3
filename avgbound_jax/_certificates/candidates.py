"""A vote with one bound on it, and the certificate that the best such pair becomes."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from avgbound_jax._certificates import limits
from avgbound_jax._certificates.certificate import Evidence, Floats


class Candidate(NamedTuple):
    bound: float
    method: str
    weights: Floats
    evidence: Evidence


def best(candidates: Iterable[Candidate]) -> Candidate:
    """The lowest bound, or the first of equals. Their shares of δ must come from one plan."""
    return min(candidates, key=lambda candidate: candidate.bound)


def by_counting(
    method: str,
    weights: Floats,
    errors: int,
    n_rows: int,
    *,
    share: float,
    divergence: float = 0.0,
    **terms: Any,
) -> Candidate:
    """The Clopper-Pearson limit for a loss whose prior chance is e^(−divergence)."""
    bound = limits.clopper_pearson(errors, n_rows, math.log(share) - divergence)
    loss = errors / n_rows if n_rows else 1.0
    evidence = Evidence(loss=float(loss), divergence=divergence, share=share, **terms)
    return Candidate(limits.rounded_up(bound), method, weights, evidence)
