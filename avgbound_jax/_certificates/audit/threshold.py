"""The choice of a threshold, made again from bounds where the search used p-values."""

import math
from collections.abc import Callable

import numpy as np

from avgbound_jax._bounds.risk import LEAD_SLACK
from avgbound_jax._certificates.audit.definitions import binomial_bound, hoeffding_bound
from avgbound_jax._certificates.audit.errors import require, require_close
from avgbound_jax._certificates.audit.recount import Recount, unit_weights
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.control.record import METHOD, ThresholdSearch
from avgbound_jax._certificates.evidence import Part
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.fingerprint import digest
from avgbound_jax._types import Floats
from avgbound_jax.risks import Risk

_ROUNDING = 1e-9


def check_search(cert: Certificate) -> tuple[ThresholdSearch, Risk]:
    """Checks all that can be checked without the votes."""
    search, risk, terms = cert.search, cert.risk, cert.evidence
    require(risk and risk._condition in ("lead", "prediction"), "its risk has no threshold")
    assert search is not None
    assert risk is not None
    alone = cert.n_risks is None and terms.prior_rows is None and not terms.out_of_bag
    require(alone and cert.method == METHOD, "its terms are not those of a search for a threshold")
    require(0 < search.target < 1, "its target is outside (0, 1)")
    require(search.leads and all(np.diff(search.leads) > 0), "its list of leads does not rise")
    require(terms.digest == digest(cert.weights), "its weights were changed")
    if risk.lead is None:
        require((cert.bound, cert.answered, cert.parts) == (1, None, None), "it has no threshold")
        return search, risk
    require(cert.weights == cert.prior, "its vote was not fixed in advance")
    require(risk.lead in search.leads, "its threshold is not on its list")
    require(cert.bound == search.target, "its bound is not its target")
    require(cert.answered is not None and cert.parts, "it lacks its fraction answered or its part")
    return search, risk


def verify_search(cert: Certificate, votes: Votes) -> None:
    """The votes must be known to be the certificate's own."""
    search, risk = check_search(cert)
    if search.procedure == "averaging" and risk.lead is None:
        return  # It claims nothing.
    blocks = [_outcomes(Recount(cert, votes, rows, np.ones(0)), risk) for rows in votes._blocks()]
    row_leads, errs = np.concatenate(blocks, 1)
    kept = [np.ones(cert.n_rows)]
    if cert.copies is not None:
        kept.append(1.0 * ~np.isin(np.arange(cert.n_rows), cert.copies.rows))
    counts = [_Count(cert, unit_weights(cert, votes, rows), row_leads, errs) for rows in kept]
    passed = set.intersection(*(_passed(search, cert.delta, count.passes) for count in counts))
    if risk.lead is None:
        require(not passed, "it says that no threshold passes, and one does")
        return
    require(risk.lead in passed, "its threshold does not pass its test")
    selected = counts[0].wrong[risk.lead] + counts[0].right[risk.lead]
    answered = min(count.answered(risk.lead, cert.delta / len(search.leads)) for count in counts)
    require((cert.answered or 0) <= answered, "it answers more than its rows show")
    require_close("fraction answered", cert.answered or 0, answered, _ROUNDING)
    require_close("loss", cert.evidence.loss, counts[0].wrong[risk.lead] / selected)
    part = Part(
        rate="error_if_selected",
        bound=cert.bound,
        sample_rate=cert.evidence.loss,
        n_units=cert.n_groups or round(selected),
        method=METHOD,
        evidence=cert.evidence,
    )
    require(cert.parts == (part,), "its part was changed")


class _Count:
    """The `wrong` and `right` units that each lead selects, where a row adds `each` of a unit."""

    def __init__(self, cert: Certificate, each: Floats, row_leads: Floats, errs: Floats) -> None:
        search, risk = check_search(cert)
        self.grouped, self.n_units = cert.n_groups is not None, round(each.sum())
        self.target = search.target * (1 - _ROUNDING if risk.lead is None else 1 + _ROUNDING)
        self.wrong, self.right = (
            {lead: each @ (rows * (row_leads >= lead - LEAD_SLACK)) for lead in search.leads}
            for rows in (errs, 1 - errs)
        )

    def passes(self, lead: float, level: float) -> bool:
        wrong, right, n = self.wrong[lead], self.right[lead], self.n_units
        if not self.grouped:
            return self._upper(wrong, wrong + right, level) <= self.target
        a = self._upper(wrong, n, level / 2)
        return a / (a + 1 - self._upper(n - right, n, level / 2)) <= self.target

    def answered(self, lead: float, level: float) -> float:
        unselected = self.n_units - self.wrong[lead] - self.right[lead]
        return 1 - self._upper(unselected, self.n_units, level)

    def _upper(self, total: float, count: float, level: float) -> float:
        if self.grouped and count:
            mean = float(np.clip(total / count, 0, 1))
            return hoeffding_bound(mean, -math.log(level), self.n_units)
        return binomial_bound(round(total), round(count), -math.log(level))


def _outcomes(block: Recount, risk: Risk) -> Floats:
    """(2, rows): the lead that the threshold is applied to, and 1 for an error if selected."""
    totals = np.pad(block.class_weights(block.cert.weights), ((0, 0), (0, 1)))
    if not risk.classes:
        ranked = np.sort(totals, axis=1)
        return np.stack([ranked[:, -1] - ranked[:, -2], block.errs(block.cert.weights)])
    named = np.array([*(name == risk.classes[0] for name in block.votes._spelled), False])
    return np.stack([totals[:, named].sum(1) - totals[:, ~named].max(1), ~named[block.labels]])


def _passed(
    search: ThresholdSearch, delta: float, passes: Callable[[float, float], bool]
) -> set[float]:
    """The leads that the procedure passes, where `passes` tests one lead at one level."""
    leads, passed = search.leads, set[float]()
    if search.procedure == "holm":
        while more := {
            x for x in {*leads} - passed if passes(x, delta / (len(leads) - len(passed)))
        }:
            passed |= more
        return passed
    require(search.procedure in ("fallback", "fixed_sequence"), "its procedure is unknown")
    level, own = (0.0, delta / len(leads)) if search.procedure == "fallback" else (delta, 0.0)
    for lead in reversed(leads):
        level += own
        if level and passes(lead, level):
            passed.add(lead)
        else:
            level = 0.0
    return passed
