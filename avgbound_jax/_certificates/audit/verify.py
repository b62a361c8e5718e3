"""A second opinion on a certificate."""

import dataclasses
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._bounds import shares
from avgbound_jax._certificates.audit.errors import require, require_bound, require_close
from avgbound_jax._certificates.audit.parts import pieces
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.evidence import Copies
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.batches import one_batch
from avgbound_jax._certificates.votes.fingerprint import digest
from avgbound_jax._certificates.votes.linear import LinearVotes
from avgbound_jax._certificates.votes.tally import Sums
from avgbound_jax._types import Floats

# The audits are imported when first used, because SciPy's statistics are slow to load.


def verify(
    cert: Certificate,
    votes: Votes | Iterable[Votes] | LinearVotes,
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
    from avgbound_jax._certificates.audit.gaussian import verify_linear
    from avgbound_jax._certificates.audit.reading import read
    from avgbound_jax._certificates.audit.threshold import verify_search

    if not isinstance(cert, Certificate):
        raise TypeError(f"cert must be a Certificate, got {type(cert).__name__}")
    if isinstance(votes, LinearVotes):
        for count, copies in _counts(cert):
            verify_linear(count, votes, _table(cert), copies.rows)
        return None
    if isinstance(votes, Votes) and votes._predicted is not None:
        # A model's certificate is for its predict, and one from `learn` is for its members.
        votes = votes._predicted if cert.fingerprint == votes._predicted.fingerprint() else votes
    if cert.search is not None:
        plain = dataclasses.replace(cert, parts=None)
        _counts(cert)
        _check_masses(cert)
        errors = read(cert, [plain], one_batch(votes), _table(cert))[0]["errors"]
        require_close("sample error", cert.sample_error, float(errors) / cert.n_rows)
        return verify_search(cert, one_batch(votes))
    votes = votes if cert.copies is None else one_batch(votes)
    for count, copies in _counts(cert):
        _verify_count(count, copies, votes, unlabelled)
    return None


def _verify_count(
    cert: Certificate,
    copies: Copies,
    votes: Votes | Iterable[Votes],
    unlabelled: ArrayLike | Votes | None,
) -> None:
    from avgbound_jax._certificates.audit.reading import read
    from avgbound_jax._certificates.audit.unlabelled import check_disagreements

    parts = _checked_pieces(cert)
    totals = read(cert, parts, votes, _table(cert), copies.rows)
    if cert.method == "stand_in":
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
    from avgbound_jax._certificates.audit.rederive import AUDITS
    from avgbound_jax._certificates.audit.threshold import check_search

    if cert.search is not None:
        _table(cert)
        _check_masses(cert)
        check_search(cert)
        return
    for piece, copies in ((p, c) for count, c in _counts(cert) for p in _checked_pieces(count)):
        terms = piece.evidence
        require(0 <= terms.loss <= piece.bound <= 1, "its bound is not between its loss and 1")
        spent = [] if terms.prior_rows is None else terms.prior_rows
        n_rows = piece.n_rows - len(np.union1d(spent, copies.rows))
        n_rows = piece.parts[0].n_units if piece.parts else n_rows
        if _is_empty(piece):
            continue
        recorded = not terms.out_of_bag and not AUDITS[piece.method].events[0].endswith("_risk")
        recorded = recorded or piece.method == "stand_in"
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


def _table(cert: Certificate) -> shares.ShareTable:
    require(cert.table in shares.TABLES, f"table {cert.table} of shares needs a newer release")
    require(0 < cert.delta < 1, "its delta is outside (0, 1)")
    require(cert.n_rows > 0, "it has no rows")
    return shares.TABLES[cert.table]


def _check_vote(cert: Certificate) -> None:
    from avgbound_jax._certificates.audit.rederive import AUDITS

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
    if cert.method == "stand_in":
        stand_in = np.asarray(cert.evidence.stand_in)
        is_vote = stand_in.shape == cert.weights.shape and _is_distribution(stand_in)
        require(is_vote, "its stand-in is no vote")
        require(cert.evidence.prior_rows is not None, "no rows were spent on its stand-in")


def _check_figures(cert: Certificate, sums: Sums | None) -> None:
    """Without `sums`, only the figures that do not depend on the rows are checked."""
    from avgbound_jax._certificates.audit.rederive import AUDITS

    if _is_empty(cert):
        return
    table, audit = _table(cert), AUDITS[cert.method]
    parts = [table.shares(cert.plan, cert.delta)[event] for event in audit.events]
    found = audit.rederive(cert, table, sums or {"loss": 0, "rows": 0}, *parts)
    require_close("share of delta", cert.evidence.share, found.share, 0)
    require_close("divergence", cert.evidence.divergence, found.divergence, 1e-4)
    if sums:
        require_close("loss", cert.evidence.loss, min(found.loss, 1))
        require_bound(cert.bound, found.bound)


def _is_distribution(masses: Floats | None) -> bool:
    if not isinstance(masses, np.ndarray) or masses.ndim != 1:
        return False
    return bool((masses >= 0).all() and abs(masses.sum() - 1) < 1e-13)
