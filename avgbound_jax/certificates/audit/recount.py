"""What `verify` counts on the rows, from the raw votes and by its own arithmetic."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates.audit.definitions import require
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.votes.answers import ABSTAINS, NO_SAMPLE
from avgbound_jax.certificates.votes.ballots import Rows, Sums, Votes
from avgbound_jax.certificates.votes.unlabelled import unlabelled_votes, without_rows
from avgbound_jax.risks import ERROR, LEAD_SLACK

_OTHER_CLASSES = {"in_class_and_wrong": 0.0, "not_in_class_and_right": 0.5}
"""In a joint rate of one class, the rows of the others are all right, or all tied."""


class Recount:
    """A block of rows, each of which adds `kept` units to the bound's count.

    A vote is laid out with a column for each class. Where the classes outnumber a row's entries,
    `columns` holds that row's own classes, and −1 for a column that is not used.
    """

    def __init__(self, cert: Certificate, votes: Votes, rows: Rows, kept: Floats) -> None:
        self.cert, self.votes, self.rows, self.kept = cert, votes, rows, kept
        self.values, self.labels = votes.read(rows), votes.labels[rows]
        if votes.kind == "answer":  # The padding may be for a long list on another row.
            self.values = self.values[..., : np.count_nonzero(self.values.max((0, 1)) > NO_SAMPLE)]
        self.prior, shape = np.asarray(cert.prior), self.values.shape[:2]
        self.unseen = np.ones(shape) if votes.heldout is None else 1.0 * votes.heldout[rows]
        n_columns = min(votes.n_classes, self.values[0].size + 1)
        self.columns = np.tile(np.arange(n_columns), (shape[0], 1))
        self.shares: Floats | None = None  # What each of a voter's named classes weighs.
        if votes.kind == "real":
            self.values = np.stack([1 - self.values, 1 + self.values], 2)
        if votes.kind in ("real", "soft"):
            self.values = self.values / self.values.sum(2, keepdims=True)
            return
        samples = np.atleast_3d(self.values).astype(np.int64)
        self.shares = (samples > ABSTAINS) / (samples > NO_SAMPLE).sum(2, keepdims=True)
        self.values, size = samples.clip(0), votes.n_classes
        self.cells = (np.arange(shape[0])[:, None, None] * size + self.values).ravel()
        if size > self.columns.shape[1]:
            ranked = np.sort(np.column_stack([self.values.reshape(shape[0], -1), self.labels]))
            self.columns = np.where(np.diff(ranked, prepend=-1) > 0, ranked, -1)
            present = (np.arange(shape[0])[:, None] * size + ranked).ravel()
            self.cells = present.searchsorted(self.cells)

    def class_weights(self, weights: Floats) -> Floats:
        """(rows, columns): each class's weight in the vote. An abstention goes to none."""
        if self.shares is None:
            return np.einsum("ijc,j->ic", self.values, weights)
        masses = (self.shares * weights[:, None]).ravel()
        totals = np.bincount(self.cells, masses, self.columns.size)
        return np.asarray(totals, float).reshape(self.columns.shape)

    def split(self, weights: Floats) -> tuple[Floats, Floats]:
        """The true class's weight in the vote, and (rows, columns) the rivals' weights."""
        totals, true = self.class_weights(weights), self.columns == self.labels[:, None]
        own, rivals = totals[true], np.where(true, 0, totals)
        if (wrong := _OTHER_CLASSES.get(rate_name(self.cert))) is not None:
            others = self.of_other_classes()
            own[others], rivals[others] = 1 - wrong, 0
            rivals[others, 0] = wrong
        return own, rivals

    def of_other_classes(self) -> Mask:
        return ~_is_of_class(self.cert, self.votes)[self.labels]

    def errs(self, weights: Floats, radius: float = 0) -> Floats:
        own, rivals = self.split(weights)
        return 1.0 * (own - rivals.max(1) <= radius + self.votes.tolerance)

    def n_errors(self) -> float:
        """How many rows the vote gets wrong, whatever rate the certificate is about."""
        totals, true = self.class_weights(self.cert.weights), self.columns == self.labels[:, None]
        return (totals[true] - np.where(true, 0, totals).max(1) <= self.votes.tolerance).sum()

    def rate(self) -> tuple[Floats, Floats | float]:
        """The rows' losses under the certificate's one part, and which rows meet its condition."""
        wrong, name = self.errs(self.cert.weights), rate_name(self.cert)
        if name == "error" or name in _OTHER_CLASSES:
            return wrong, 1
        selected = self._selected()
        if name == "error_if_selected":
            return wrong, selected
        if name == "selected_and_wrong":
            return selected * wrong, 1
        return 1 - selected * (1 if name == "not_selected" else 1 - wrong), 1

    def _selected(self) -> Floats:
        totals, risk = self.class_weights(self.cert.weights), self.cert.risk or ERROR
        ranked = np.sort(np.pad(totals, ((0, 0), (1, 0))), axis=1)
        if risk.lead is not None:
            return (ranked[:, -1] - ranked[:, -2] >= risk.lead - LEAD_SLACK).astype(float)
        names, label = self.votes.classes, risk.classes[0]
        named = [name == label or (name is None and label not in names) for name in names]
        leading = totals >= ranked[:, -1:] - self.votes.tolerance
        return np.any(np.array([*named, False])[self.columns] & leading, 1).astype(float)

    def total(self, losses: Floats, counted: Floats | float = 1) -> Sums:
        return {"loss": (self.kept * counted) @ losses, "rows": (self.kept * counted).sum()}


def rate_name(cert: Certificate) -> str:
    return cert.parts[0].rate if cert.parts else "error"


def averaging_terms(cert: Certificate, table: ShareTable) -> tuple[ShareTable, float]:
    """The table with the certificate's events, and the least loss on a row that its rate counts."""
    n, k, lead = cert.evidence.n_draws or 0, cert.evidence.n_wrong or 0, (cert.risk or ERROR).lead
    wrong = 0.5
    if lead is not None:
        table, selected = table.abstaining, rate_name(cert) == "selected_and_wrong"
        wrong += lead / 2 - LEAD_SLACK if selected else -lead / 2
    require((n, k) in table.events, f"the table has no share for its (N, k), {n, k}")
    return table, max(scipy.stats.binom.sf(k - 1, n, wrong), 1e-30)


def unit_weights(cert: Certificate, votes: Votes, kept: Floats) -> Floats:
    """What each row adds to the count: 1 for a kept row that counts, or for a group of them."""
    if cert.parts and cert.parts[0].label is not None and rate_name(cert) == "error":
        kept = kept * _is_of_class(cert, votes)[votes.labels]
    if votes.groups is None:
        return kept
    return kept / np.bincount(votes.groups, kept).clip(1)[votes.groups]


def _is_of_class(cert: Certificate, votes: Votes) -> Mask:
    """(classes,): which class the certificate's one part is about."""
    assert cert.parts
    return np.arange(votes.n_classes) == votes.codes.get(cert.parts[0].label, -1)


def errors(block: Recount, table: ShareTable) -> Sums:
    return block.total(*block.rate())


def narrow_leads(block: Recount, table: ShareTable) -> Sums:
    return block.total(block.errs(block.prior, block.cert.evidence.radius or 0))


def leader_errors(block: Recount, table: ShareTable) -> Sums:
    weights = block.cert.weights
    by_majority = block.votes.kind == "hard" and block.cert.answered is None
    leads = by_majority or np.count_nonzero(weights) == 1
    require(leads, "its vote does not follow one voter")
    losses, counted = block.rate()
    return block.total(losses, counted * block.unseen[:, weights.argmax()])


def stand_in_errors(block: Recount, table: ShareTable) -> Sums:
    weights = np.asarray(block.cert.evidence.stand_in)
    unseen = block.unseen[block.kept > 0][:, weights > 0]
    require(unseen, "its stand-in saw rows that it counts")
    return block.total(block.errs(weights))


def kept_rows(block: Recount, table: ShareTable) -> Sums:
    """K and m of a learner that picked its rows. With groups, only one row of each is counted."""
    terms, rows = block.cert.evidence, np.arange(block.votes.n_rows)[block.rows]
    require(terms.picked is not None, "it does not say which rows were picked")
    lost = block.rate()[0] if terms.stand_in is None else block.errs(terms.stand_in)
    counted = block.kept > 0
    if block.votes.groups is not None:
        chosen = np.asarray([] if terms.representatives is None else terms.representatives, int)
        require((chosen >= 0) & (chosen < block.votes.n_rows), "it counts rows that are not there")
        sizes = np.bincount(block.votes.groups[chosen], minlength=block.votes.n_groups or 0)
        require(sizes == 1, "it does not count one row of each group")
        counted &= np.isin(rows, chosen)
    kept = np.isin(rows, np.asarray(terms.picked)) | (lost > 0)
    return {"loss": np.sum(kept & counted), "rows": counted.sum()}


def tails(block: Recount, table: ShareTable) -> Sums:
    """The loss of the averaging bound, divided by its least value on a row that the rate counts."""
    n, k = block.cert.evidence.n_draws or 0, block.cert.evidence.n_wrong or 0
    table, least = averaging_terms(block.cert, table)

    def tail(wrong: Floats) -> Floats:
        binned = np.ceil((wrong + block.votes.tolerance) * table.bins) / table.bins
        return scipy.stats.binom.sf(k - 1, n, np.minimum(binned, 1)) / least

    own, rivals = block.split(block.cert.weights)
    pairs = (tail((1 - own[:, None] + rivals) / 2) * (rivals > 0)).sum(1)
    whole = tail((1 - own + rivals.sum(1)) / 2)  # What abstains counts half.
    return block.total(np.where(rivals.any(1), np.minimum(whole, pairs), whole))


def pairs(block: Recount, table: ShareTable) -> Sums:
    """Each voter's and each pair's losses on their held-out rows, within the prior's support."""
    values, labels = block.values, block.labels
    if block.shares is None:
        right = values[np.arange(len(labels)), :, labels]
    else:
        right = (1 + (block.shares * np.where(values == labels[:, None, None], 1, -1)).sum(2)) / 2
    if (wrong := _OTHER_CLASSES.get(rate_name(block.cert))) is not None:
        right = np.where(block.of_other_classes()[:, None], 1 - wrong, right)
    unseen, kept = block.unseen[:, block.prior > 0], block.kept
    lost = (1 - right[:, block.prior > 0]) * unseen
    return {"single": kept @ lost, "joint": kept * lost.T @ lost, "pairs": kept * unseen.T @ unseen}


def check_disagreements(
    cert: Certificate, like: Votes, given: ArrayLike | Votes | None, copies: Integers | None
) -> None:
    """Requires the certificate's count of disagreements to be that of the rows but `copies`."""
    given = like.unlabelled if given is None else given
    if given is None:
        raise ValueError(
            "this certificate rests on unlabelled rows: give their votes as unlabelled"
        )
    votes, terms, count = unlabelled_votes(given, like), cert.evidence, 0
    if copies is not None:
        require(len(copies) < votes.n_rows > copies.max(), "its copies are not unlabelled rows")
        votes = without_rows(votes, copies)
    same = (votes.n_rows, votes.fingerprint()) == (terms.n_unlabelled, terms.unlabelled_fingerprint)
    require(same, "these are not the unlabelled votes it was made for")
    for rows in votes.blocks():
        block = Recount(cert, votes, rows, np.ones(0))
        own, other = _choices(block, cert.weights), _choices(block, np.asarray(terms.stand_in))
        count += int(np.sum((own != other) | (own < 0)))
    stated = terms.n_disagreements
    require(count == stated, f"it counts {stated} disagreements, but there are {count}")


def _choices(block: Recount, weights: Floats) -> Integers:
    """The class that a vote chooses on each row, or −1 for a tie."""
    totals = block.class_weights(weights)
    n_leaders = (totals >= totals.max(1, keepdims=True) - block.votes.tolerance).sum(1)
    return np.where(n_leaders == 1, block.columns[np.arange(len(totals)), totals.argmax(1)], -1)
