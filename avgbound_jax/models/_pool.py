"""The doubts about a pool of the user's own estimators, as `certify_model` has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from avgbound_jax._doubts import DoubtError
from avgbound_jax._fitting.source import Source
from avgbound_jax.models._ensemble import is_a
from avgbound_jax.models._leaks.check import check_unseen, was_fitted_on
from avgbound_jax.models._row_wise import check_row_wise
from avgbound_jax.models._unwrap import unwrap


def check_pool(pool: Any, source: Source, waived: Sequence[str]) -> list[str]:
    """Refuses an estimator that mixes rows or saw them, and returns notes on what is unchecked."""
    notes = []
    for member in pool.estimators:
        if hasattr(member, "estimator_"):  # Rows of one class fit no estimator.
            table = member._table(source.raw)
            notes += check_row_wise(member.estimator_, table, waived)
            if "leaks" not in waived:
                labels = np.sort(source.named(member.classes))[
                    source.label.as_numbers().astype(int)
                ]
                notes += _check_frozen(member.estimator_, table, labels)
    return list(dict.fromkeys(notes))


def _check_frozen(model: Any, table: Any, labels: np.ndarray) -> list[str]:
    """A frozen part keeps what it learned before, perhaps from the counted rows.

    Only a test of the classifier's own record clears it. A frozen step is stated as an assumption.
    """
    settings = model.get_params() if hasattr(model, "get_params") else {}
    frozen = [x for x in (model, *settings.values()) if is_a(x, "sklearn", "FrozenEstimator")]
    notes = []
    for part in frozen:
        name = type(part.estimator).__name__
        if not hasattr(part, "predict") or not hasattr(part, "classes_"):
            if was_fitted_on(part, table):
                raise DoubtError(
                    "leaks", f"the frozen {name} holds these rows' means and variances"
                )
            notes.append(f"It is assumed that the frozen {name} was not fitted on these rows.")
        elif unwrap(model)[1] is not unwrap(part)[1] or check_unseen(model, table, labels):
            raise DoubtError(
                "leaks",
                f"the frozen {name} may have been fitted on these rows, and no test can tell",
            )
    return notes
