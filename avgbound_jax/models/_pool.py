"""The doubts about a pool of the user's own estimators, as `certify_model` has them."""

from collections.abc import Sequence
from typing import Any

from avgbound_jax._fitting.source import Source
from avgbound_jax.models._row_wise import check_row_wise


def check_pool(pool: Any, source: Source, waived: Sequence[str]) -> list[str]:
    """Refuses an estimator that mixes rows, and returns a note on each check that failed to run."""
    members = [member for member in pool.estimators if hasattr(member, "estimator_")]
    if "row_mixing" in waived:
        return []
    return [
        note
        for member in members
        for note in check_row_wise(member.estimator_, member._table(source.raw))
    ]
