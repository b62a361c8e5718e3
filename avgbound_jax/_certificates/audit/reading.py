"""`verify`'s one pass over the votes."""

from collections.abc import Iterable, Sequence

import numpy as np

from avgbound_jax._bounds.shares import ShareTable
from avgbound_jax._certificates import draws
from avgbound_jax._certificates.audit.errors import require
from avgbound_jax._certificates.audit.recount import Recount, unit_weights
from avgbound_jax._certificates.audit.rederive import AUDITS
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._certificates.votes.batches import batches
from avgbound_jax._certificates.votes.fingerprint import Fingerprint
from avgbound_jax._certificates.votes.tally import Sums, add
from avgbound_jax._types import Floats, Integers


def read(
    cert: Certificate,
    pieces: Sequence[Certificate],
    votes: Votes | Iterable[Votes],
    table: ShareTable,
    copies: Integers | None = None,
) -> list[Sums]:
    """Counts all rows but `copies` for each piece, and checks that they are the certified ones."""
    totals: list[Sums] = [{} for _ in pieces]
    fingerprint, start, kept, labels = Fingerprint(), 0, None, set()
    for batch in batches(votes):
        _check_form(cert, batch)
        if kept is None:
            kept = _kept_rows(cert, batch)
            kept[[] if copies is None else copies] = 0
        part, start = kept[start : start + batch.n_rows], start + batch.n_rows
        require(len(part) == batch.n_rows, f"it is for {cert.n_rows} rows, and the votes have more")
        batch._add_to(fingerprint)
        labels |= {*np.array(batch._spelled, object)[np.unique(batch._labels)]}
        for place, piece in enumerate(pieces):
            weights = unit_weights(piece, batch, part)
            for rows in batch._blocks():
                sums = _count(Recount(piece, batch, rows, weights[rows]), table)
                totals[place] = add([totals[place], sums])
    require(start == cert.n_rows, f"it is for {cert.n_rows} rows, and the votes have {start}")
    cause = "these are not the votes it was made for (batches must be given the same `classes`)"
    require(fingerprint.hexdigest() == cert.fingerprint, cause)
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
    out_of_bag = votes.heldout is not None
    require(cert.evidence.out_of_bag == out_of_bag, "it and the votes disagree on a held-out mask")
    stated, found = cert.n_groups or "no", votes.n_groups or "none"
    require(cert.n_groups == votes.n_groups, f"it has {stated} groups, and the votes have {found}")


def _kept_rows(cert: Certificate, first: Votes) -> Floats:
    """1 for each row that the key did not set aside. With groups, it sets whole ones aside."""
    spent = cert.evidence.prior_rows
    if spent is None:
        return np.ones(cert.n_rows)
    unit = np.arange(cert.n_rows) if first._groups is None else first._groups
    count = len(np.unique(unit[np.isin(np.arange(len(unit)), spent)]))
    aside = np.isin(unit, draws.some_rows(str(cert.evidence.key), unit.max() + 1, count))
    require(np.array_equal(spent, np.flatnonzero(aside)), "its key sets other rows aside")
    return (~aside).astype(float)
