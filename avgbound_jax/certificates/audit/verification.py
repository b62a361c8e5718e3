"""A second opinion on a certificate, and on the choice of its threshold."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._types import Floats, Integers
from avgbound_jax.bounds import shares
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates import replay
from avgbound_jax.certificates.audit import definitions
from avgbound_jax.certificates.audit.definitions import require, require_close
from avgbound_jax.certificates.audit.linear_voters import verify_linear
from avgbound_jax.certificates.audit.recount import Recount, check_disagreements, unit_weights
from avgbound_jax.certificates.audit.rederive import AUDITS, STAND_INS, pieces
from avgbound_jax.certificates.certificate import METHOD, Certificate, ThresholdSearch
from avgbound_jax.certificates.evidence import Copies, Part
from avgbound_jax.certificates.replay import Fingerprint, digest
from avgbound_jax.certificates.votes import ballots
from avgbound_jax.certificates.votes.ballots import AnyVotes, Rows, Sums, Votes
from avgbound_jax.risks import LEAD_SLACK, Risk


def read(
    cert: Certificate,
    pieces: Sequence[Certificate],
    votes: AnyVotes | Iterable[Votes],
    table: ShareTable,
    copies: Integers | None = None,
) -> list[Sums]:
    """Counts all rows but `copies` for each piece, and checks that they are the certified ones."""
    totals: list[Sums] = [{} for _ in pieces]
    fingerprint, start, kept, labels = Fingerprint(), 0, None, set()
    for batch in ballots.batches(votes):
        _check_form(cert, batch)
        if kept is None:
            kept = _kept_rows(cert, batch)
            kept[[] if copies is None else copies] = 0
        part, start = kept[start : start + batch.n_rows], start + batch.n_rows
        require(len(part) == batch.n_rows, f"it is for {cert.n_rows} rows, and the votes have more")
        batch.add_to(fingerprint)
        labels |= {*np.array(batch.classes, object)[np.unique(batch.labels)]}
        for place, piece in enumerate(pieces):
            weights = unit_weights(piece, batch, part)
            # The first piece also counts the sample error. Another skips rows that add nothing.
            blocks: list[Rows] = list(batch.blocks())
            if place and len(own := np.flatnonzero(weights)):
                blocks = [own[block] for block in blocks if len(own[block])]
            for rows in blocks:
                sums = _count(Recount(piece, batch, rows, weights[rows]), table)
                totals[place] = ballots.add([totals[place], sums])
    require(start == cert.n_rows, f"it is for {cert.n_rows} rows, and the votes have {start}")
    cause = "these are not the votes it was made for (batches must be given the same `classes`)"
    require(fingerprint.hexdigest() == cert.fingerprint, cause)
    if cert.evidence.parameters is not None:
        require(batch.parameters, "it is for a trained model, so give its network_votes")
        require(batch.parameters == cert.evidence.parameters, "it is for other parameters")
    if (ratio := batch.divergence) is not None:
        stated = min(piece.evidence.divergence or 0 for piece in pieces)
        cause = f"its divergence is {stated:.6g}, and this posterior and prior give {ratio:.6g}"
        require(stated >= ratio - 0.01 - 1e-5 * abs(ratio), cause)
    if cert.risk and cert.risk.from_rows:
        require(labels == {*cert.risk.classes}, "its classes are not those of the rows")
    return totals


def _count(block: Recount, table: ShareTable) -> Sums:
    piece = block.cert
    sums = {"errors": block.n_errors()}
    if piece.parts:
        counted = block.total(*block.rate())
        sums |= {"rate": counted["loss"], "units": counted["rows"]}
    return sums | (AUDITS[piece.method].count(block, table) if piece.method in AUDITS else {})


def _check_form(cert: Certificate, votes: Votes) -> None:
    require(votes.n_voters == len(cert.weights), f"it is for {len(cert.weights)} voters")
    whole = cert.evidence.picked is None or votes.n_rows == cert.n_rows
    require(whole, f"it is for {cert.n_rows} rows in one piece")
    out_of_bag = votes.heldout is not None
    require(cert.evidence.out_of_bag == out_of_bag, "it and the votes disagree on a held-out mask")
    stated, found = cert.n_groups or "no", votes.n_groups or "none"
    require(cert.n_groups == votes.n_groups, f"it has {stated} groups, and the votes have {found}")


def _kept_rows(cert: Certificate, first: Votes) -> Floats:
    """1 for each row that the key did not set aside. With groups, it sets whole ones aside."""
    spent = cert.evidence.prior_rows
    if spent is None:
        return np.ones(cert.n_rows)
    unit = np.arange(cert.n_rows) if first.groups is None else first.groups
    count = len(np.unique(unit[np.isin(np.arange(len(unit)), spent)]))
    aside = np.isin(unit, replay.some_rows(str(cert.evidence.key), unit.max() + 1, count))
    require(np.array_equal(spent, np.flatnonzero(aside)), "its key sets other rows aside")
    return (~aside).astype(float)


_ROUNDING = 1e-9


def check_search(cert: Certificate) -> tuple[ThresholdSearch, Risk]:
    """Checks all that can be checked without the votes."""
    search, risk, terms = cert.search, cert.risk, cert.evidence
    require(risk and risk.selects, "its risk has no threshold")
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
    blocks = [_outcomes(Recount(cert, votes, rows, np.ones(0)), risk) for rows in votes.blocks()]
    row_leads, errs = np.concatenate(blocks, 1)
    kept: list[Floats] = [np.ones(cert.n_rows)]
    if cert.copies is not None:
        kept.append(np.where(np.isin(np.arange(cert.n_rows), cert.copies.rows), 0.0, 1.0))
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
            {x: float(each @ (rows * (row_leads >= x - LEAD_SLACK))) for x in search.leads}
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
            return definitions.hoeffding_bound(mean, -math.log(level), self.n_units)
        return definitions.binomial_bound(round(total), round(count), -math.log(level))


def _outcomes(block: Recount, risk: Risk) -> Floats:
    """(2, rows): the lead that the threshold is applied to, and 1 for an error if selected."""
    totals = np.pad(block.class_weights(block.cert.weights), ((0, 0), (0, 1)))
    if not risk.classes:
        ranked = np.sort(totals, axis=1)
        return np.stack([ranked[:, -1] - ranked[:, -2], block.errs(block.cert.weights)])
    named = np.array([*(name == risk.classes[0] for name in block.votes.classes), False])
    own = np.pad(named[block.columns], ((0, 0), (0, 1)))
    return np.stack([(totals * own).sum(1) - (totals * ~own).max(1), ~named[block.labels]])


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


_OWN_AUDITS: dict[str, Callable[..., None]] = {"linear": verify_linear}
"""The kinds of voter whose rows are not counted as a pool's are. Each has a plan of its name."""


def verify(
    cert: Certificate,
    votes: AnyVotes | Iterable[Votes],
    *,
    unlabelled: ArrayLike | Votes | None = None,
) -> None:
    """Recomputes a certificate from the votes, and raises `VerificationError` unless it agrees.

    It uses plain NumPy and SciPy, and shares no numerics with `certify` or `learn`. It looks up the
    share of δ, recomputes the divergence and replays any draw. It checks arithmetic, and cannot
    check that the voters and the prior never saw the rows. Where copies raised the bound, it
    recomputes both counts, and takes the list of copies from the certificate.

    Args:
        cert: the certificate.
        votes: the votes that it was made for, whole or in batches.
        unlabelled: what `certify` was given, if the certificate rests on a stand-in. Votes from
            `model_votes` bring their own.

    >>> from avgbound_jax import certify, hard_votes
    >>> votes = hard_votes([[1, 1, 0]] * 90 + [[0, 0, 1]] * 10, [1] * 100)
    >>> verify(certify(votes, [2, 2, 1]), votes)
    """
    if not isinstance(cert, Certificate):
        raise TypeError(f"cert must be a Certificate, got {type(cert).__name__}")
    if isinstance(votes, AnyVotes) and votes.kind in _OWN_AUDITS:
        for count, copies in _counts(cert):
            _OWN_AUDITS[votes.kind](count, votes, _table(cert), copies.rows)
        return None
    if predicted := getattr(votes, "predicted", None):
        # A model's certificate is for its predict, and one from `learn` is for its members.
        votes = predicted if cert.fingerprint == predicted.fingerprint() else votes
    if cert.search is not None:
        plain = dataclasses.replace(cert, parts=None)
        _counts(cert)
        _check_masses(cert)
        errors = read(cert, [plain], ballots.one_batch(votes), _table(cert))[0]["errors"]
        require_close("sample error", cert.sample_error, float(errors) / cert.n_rows)
        return verify_search(cert, ballots.one_batch(votes))
    if cert.copies is not None and not isinstance(votes, AnyVotes):
        ballots.one_batch(votes)  # Raises, since the rows must be counted twice.
    for count, copies in _counts(cert):
        _verify_count(count, copies, votes, unlabelled)
    return None


def _verify_count(
    cert: Certificate,
    copies: Copies,
    votes: AnyVotes | Iterable[Votes],
    unlabelled: ArrayLike | Votes | None,
) -> None:
    parts = _checked_pieces(cert)
    totals = read(cert, parts, votes, _table(cert), copies.rows)
    if cert.method in STAND_INS:
        if not isinstance(votes, Votes):
            raise TypeError("a certificate with a stand-in needs its votes in one piece")
        check_disagreements(cert, votes, unlabelled, copies.unlabelled)
    require_close("sample error", cert.sample_error, float(totals[0]["errors"]) / cert.n_rows)
    for piece, sums in zip(parts, totals, strict=True):
        for part in piece.parts or ():
            n_units = round(sums["units"])
            require(part.n_units == n_units, f"it counts {part.n_units} units, not {n_units}")
            require_close("sample rate", part.sample_rate, sums["rate"] / n_units if n_units else 1)
        _check_figures(piece, sums)


def check_terms(cert: Certificate) -> None:
    """Checks all that can be checked without the votes, taking the stated loss on trust.

    The Gibbs and tandem risks and the numbers of held-out rows are not recorded, so a bound that
    rests on them is only required to be no lower than its loss.
    """
    if cert.plan in _OWN_AUDITS and cert.prior is None:
        return
    if cert.search is not None:
        _table(cert)
        _check_masses(cert)
        check_search(cert)
        return
    for piece, copies in ((p, c) for count, c in _counts(cert) for p in _checked_pieces(count)):
        terms = piece.evidence
        require(0 <= terms.loss <= piece.bound <= 1, "its bound is not between its loss and 1")
        spent = np.empty(0) if terms.prior_rows is None else terms.prior_rows
        n_rows = piece.n_rows - len(np.union1d(spent, copies.rows))
        n_rows = piece.parts[0].n_units if piece.parts else n_rows
        if _is_empty(piece):
            continue
        recorded = not terms.out_of_bag and not AUDITS[piece.method].events[0].endswith("_risk")
        recorded = (recorded or piece.method == "stand_in") and terms.representatives is None
        _check_figures(piece, {"loss": terms.loss * n_rows, "rows": n_rows} if recorded else None)


def _counts(cert: Certificate) -> list[tuple[Certificate, Copies]]:
    """Each count behind the certificate, as one of its own, with the rows that it leaves out.

    The count without copies is no bound by itself, so the certificate must have the worse figures.
    """
    copies, none = cert.copies, Copies(rows=np.empty(0, np.int64))
    if copies is None:
        return [(cert, none)]
    for rows in (copies.rows, none.rows if copies.unlabelled is None else copies.unlabelled):
        require(rows.ndim == 1 and (np.diff(rows, prepend=-1) > 0).all(), "its copies do not rise")
    require(copies.rows < cert.n_rows, "its copies are not among its rows")
    require(len(copies.counts) == (0 if cert.search else 2), "its copies lack their two counts")
    if not (both := copies.counts):
        return []
    worse = max(both, key=lambda count: count.bound)
    require(cert.bound == worse.bound, "its bound is not the larger of its two counts")
    pairs = zip(*(count.parts or () for count in both), strict=False)
    parts = tuple(max(pair, key=lambda part: part.bound) for pair in pairs) or None
    answered = min((count.answered for count in both if count.answered is not None), default=None)
    stated = cert.method, cert.evidence, cert.parts, cert.answered
    require(stated == (worse.method, worse.evidence, parts, answered), "it is not its worse count")
    found = [dataclasses.replace(cert, copies=None, **vars(count)) for count in both]
    # A count of no rows gives the bound 1, which needs no argument.
    is_empty = found[1].method == "no_rows" and found[1].parts is None and found[1].bound == 1
    return [(found[0], none)] + [(found[1], copies)] * (not is_empty)


def _checked_pieces(cert: Certificate) -> list[Certificate]:
    _table(cert)
    parts = pieces(cert)
    for piece in parts:
        _check_vote(piece)
    return parts


def _is_empty(piece: Certificate) -> bool:
    """Whether this is the bound 1 on no unit, which needs no argument."""
    return piece.parts is not None and piece.method == "no_rows"


_ANYTIME_PLANS = "prior", "certify", "certify_counts", "averaging", "linear"


def _table(cert: Certificate) -> shares.ShareTable:
    require(cert.table in shares.TABLES, f"table {cert.table} of shares needs a newer release")
    require(0 < cert.delta < 1, "its delta is outside (0, 1)")
    require(cert.n_rows > 0, "it has no rows")
    if not cert.anytime:
        return shares.TABLES[cert.table]
    terms = cert.evidence
    require(cert.plan in _ANYTIME_PLANS, f"plan {cert.plan!r} does not hold at any time")
    unsplit = terms.prior_rows is None and not terms.out_of_bag and cert.search is None
    require(unsplit, "an anytime bound allows no split, heldout mask or search for a threshold")
    require(not (cert.risk and cert.risk.from_rows), "an anytime bound must state its classes")
    return shares.TABLES[cert.table].anytime


def _check_vote(cert: Certificate) -> None:
    events = _table(cert).plans.get(cert.plan, {})
    if not _is_empty(cert):
        require(cert.method in AUDITS, f"these votes allow no method {cert.method!r}")
        audit = AUDITS[cert.method]
        require(set(audit.events) <= set(events), f"plan {cert.plan!r} gives its method no share")
        allowed = audit.out_of_bag or not cert.evidence.out_of_bag
        require(allowed, "its method counts rows that the voters saw")
    _check_masses(cert)


def _check_masses(cert: Certificate) -> None:
    for name, masses in (("weights", cert.weights), ("prior", cert.prior)):
        require(_is_distribution(masses), f"{name} must sum to 1")
    assert cert.prior is not None
    require(cert.weights.shape == cert.prior.shape, "its weights and prior differ in length")
    require(cert.prior[cert.weights > 0] > 0, "it has weight where its prior has none")
    require(cert.evidence.digest in (None, digest(cert.weights)), "its weights were changed")
    require(cert.method in STAND_INS or cert.evidence.stand_in is None, "it has a stray stand-in")
    if cert.method in STAND_INS:
        stand_in = np.asarray(cert.evidence.stand_in)
        is_vote = stand_in.shape == cert.weights.shape and _is_distribution(stand_in)
        require(is_vote, "its stand-in is no vote")
    if cert.method == "stand_in":
        require(cert.evidence.prior_rows is not None, "no rows were spent on its stand-in")


def _check_figures(cert: Certificate, sums: Sums | None) -> None:
    """Without `sums`, only the figures that do not depend on the rows are checked."""
    if _is_empty(cert):
        return
    table, audit = _table(cert), AUDITS[cert.method]
    parts = [table.shares(cert.plan, cert.delta)[event] for event in audit.events]
    found = audit.rederive(cert, table, sums or {"loss": 0, "rows": 0}, *parts)
    require_close("share of delta", cert.evidence.share, found.share, 0)
    require_close("divergence", cert.evidence.divergence, found.divergence, 1e-4)
    if sums:
        require_close("loss", cert.evidence.loss, min(found.loss, 1))
        definitions.require_bound(cert.bound, found.bound)


def _is_distribution(masses: Floats | None) -> bool:
    if not isinstance(masses, np.ndarray) or masses.ndim != 1:
        return False
    return bool((masses >= 0).all() and abs(masses.sum() - 1) < 1e-13)
