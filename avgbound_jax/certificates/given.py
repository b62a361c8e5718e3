"""A certificate for a given vote, or for the best of many."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._doubts import run_doubts, waivers
from avgbound_jax._types import Floats
from avgbound_jax.bounds.shares import require_anytime
from avgbound_jax.certificates import assess, inputs
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.evidence import Copies
from avgbound_jax.certificates.methods import paid_for
from avgbound_jax.certificates.methods.method import Claim, Method
from avgbound_jax.certificates.methods.stand_in import StandInRows, with_stand_in, with_unlabelled
from avgbound_jax.certificates.replay import Fingerprint
from avgbound_jax.certificates.votes import ballots
from avgbound_jax.certificates.votes.ballots import AnyVotes, Sums, Votes, one_batch
from avgbound_jax.certificates.votes.doubts import Waive, screen, screen_batches
from avgbound_jax.certificates.votes.units import copied_rows, require_ungrouped, some_columns
from avgbound_jax.certificates.votes.unlabelled import reused_votes, unlabelled_votes, without_rows
from avgbound_jax.risks import ERROR, Rate, Risk, asked_risks, require_error_rate


class _CertifyOptions(TypedDict, total=False):
    prior: ArrayLike | None
    delta: float
    unlabelled: ArrayLike | Votes | None
    waive: Waive
    anytime: bool


@overload
def certify(
    votes: AnyVotes | Iterable[Votes],
    weights: Any = None,
    *,
    risk: Sequence[Risk],
    **options: Unpack[_CertifyOptions],
) -> tuple[Certificate, ...]: ...
@overload
def certify(
    votes: AnyVotes | Iterable[Votes],
    weights: Any = None,
    *,
    risk: Risk | None = None,
    **options: Unpack[_CertifyOptions],
) -> Certificate: ...
def certify(
    votes: AnyVotes | Iterable[Votes],
    weights: Any = None,
    *,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    unlabelled: ArrayLike | Votes | None = None,
    risk: Risk | Sequence[Risk] | None = None,
    waive: Waive = (),
    anytime: bool = False,
) -> Any:
    """A generalization bound on the true error of the vote with exactly these weights.

    The voters and the prior must not have seen the rows; the weights may depend on them in any
    way. One event covers all weights, so you may try many and keep the best.

    Args:
        votes: from `hard_votes`, `soft_votes`, `real_votes` or `answer_votes`, or an iterable of
            such batches of rows, which is read once; or from `linear_votes`.
        weights: (M,) non-negative, normalised for you; a Series is matched to the columns of a
            DataFrame by name. None is the prior's own vote, which was fixed in advance and so
            earns the Clopper-Pearson bound. For linear votes: a (d,) weight vector,
            a `Gaussian` or a `GaussianMixture`.
        prior: (M,) non-negative; None is uniform.
        delta: the confidence parameter, which is the chance that the certificate is wrong.
        unlabelled: the same voters' outputs on further rows from the same source, as an array
            like that of `votes`, or as votes whose labels are ignored. The vote is then also
            bounded by the error of a stand-in plus their disagreement on these rows, which must
            have had no part in choosing the voters or the weights.
        risk: what to bound, from `avgbound_jax.risks`; None is the error rate. A list of risks
            divides `delta` equally, so that their certificates hold together.
        waive: the names of doubts to switch off, such as "inverted_mask" or "copies". The
            certificate records them.
        anytime: make it hold for every number of rows at once, so that you may add rows until it
            is low enough. The voters, the prior, `risk` and `delta` must stay the same meanwhile.

    Returns:
        The certificate of the method with the lowest bound, or a tuple with one for each risk
        in a list.

    References:
        Langford, Seeger and Megiddo (2001), with the PAC-Bayes bounds of Langford and Seeger
        (2001), Maurer (2004) and Catoni (2007). For unlabelled rows, Kääriäinen (2005). For
        `anytime`, Jang et al. (2023).

    >>> from avgbound_jax import hard_votes
    >>> votes = hard_votes([[1, 1, 0]] * 90 + [[0, 0, 1]] * 10, [1] * 100)
    >>> round(certify(votes).bound, 4)
    0.1637
    """
    delta, risks = inputs.fraction("delta", delta), asked_risks(risk)
    if unlabelled is not None:
        if not ballots.is_pool(votes) or one_batch(votes).heldout is not None:
            raise ValueError(
                "unlabelled needs hard, soft or real votes in one piece, with no heldout mask"
            )
        require_error_rate(risks, "with unlabelled rows")
        require_ungrouped(one_batch(votes), "a bound from unlabelled rows")
    if not isinstance(votes, AnyVotes) and any(each.from_rows for each in risks):
        raise ValueError("with batches, balanced_error needs its list of classes")
    stream: Iterator[Any] = (
        iter([screen(votes, waive)])
        if isinstance(votes, AnyVotes)
        else screen_batches(ballots.batches(votes), waive)
    )
    first, further = next(stream), None
    claims = [(x, first.claim(weights, prior, delta, x)) for x in first.checked_risks(risks)]
    if inputs.flag("anytime", anytime):
        _require_anytime(first, risks, unlabelled is not None)
        claims = [(x, dataclasses.replace(c, table=c.table.anytime)) for x, c in claims]
    if unlabelled is not None and weights is not None:  # The prior's vote needs no stand-in.
        further = screen(unlabelled_votes(unlabelled, first), first.screened.waived)
        claims = [(ERROR, _with_unlabelled(claims[0][1], first, further))]
    return assess.as_asked(certify_claims(claims, itertools.chain([first], stream), further), risk)


def _require_anytime(votes: AnyVotes, risks: Sequence[Risk], has_unlabelled: bool) -> None:
    """Refuses whatever would change as rows arrive."""
    require_anytime(votes.heldout is not None)
    if has_unlabelled:
        raise ValueError(
            "anytime allows no unlabelled rows, since their stand-in is fitted on a split that "
            "changes when rows are added"
        )
    if any(risk.from_rows for risk in risks):
        raise ValueError(
            "with anytime, balanced_error needs its list of classes, because its shares of delta "
            "must not depend on the labels"
        )


def certify_claim(
    claim: Claim, votes: AnyVotes, unlabelled: Votes | None = None, **details: Any
) -> Certificate:
    """The lowest bound on the error that the plan pays for. `details` go into its evidence."""
    return certify_claims([(ERROR, claim)], [votes], unlabelled, **details)[0]


def certify_claims(
    claims: Sequence[tuple[Risk, Claim]],
    stream: Iterable[AnyVotes],
    unlabelled: Votes | None = None,
    **details: Any,
) -> list[Certificate]:
    """One certificate for each risk, from one reading of the batches."""
    parts = [assess.part_claims(claim, risk, len(claims)) for risk, claim in claims]
    flat, vote = list(itertools.chain(*parts)), claims[0][1]
    details = {**vote.record, **details}
    counts_errors = flat[0].rate == Rate() and not vote.grouped
    totals: list[Sums] = [{} for _ in flat]
    fingerprint, n_rows, n_errors = Fingerprint(), 0, 0
    waived, has_copies = waivers(), False
    with ThreadPoolExecutor(1) as hasher:
        for batch in stream:
            hashed = hasher.submit(batch.add_to, fingerprint)
            for place, part in enumerate(flat):
                sums = assess.count_pool(part, _methods(part), batch)
                sums |= assess.count_rows(part, _methods(part), batch)
                totals[place] = ballots.add(filter(None, [totals[place], sums]))
            waived = waivers(waived, batch.screened.waived)
            has_copies |= batch.screened.twins is not None
            n_rows += batch.n_rows
            n_errors += 0 if counts_errors else round(batch.error(vote.weights) * batch.n_rows)
            hashed.result()
    error = float(totals[0]["errors"] if counts_errors else n_errors) / n_rows
    sample = n_rows, fingerprint.hexdigest(), error, batch.n_groups if vote.grouped else None
    if has_copies and n_rows > batch.n_rows:
        raise ValueError("votes on rows with copies must be in one piece, to be counted twice")

    def certificates(found: Iterator[assess.Candidate]) -> Iterator[Certificate]:
        for (risk, _), own in zip(claims, parts, strict=True):
            each = assess.Assessment(risk, [next(found) for _ in own], vote.delta, len(claims))
            yield dataclasses.replace(assess.certificate(each, *sample, **details), waived=waived)

    usual = list(certificates(map(_best, flat, totals)))
    seen = vote.details.get("prior_rows", vote.record.get("picked"))
    copies = Copies(rows=copied_rows(batch, seen))
    if unlabelled is not None and len(rows := copied_rows(unlabelled)):
        copies = dataclasses.replace(copies, unlabelled=rows)
        flat = [with_unlabelled(part, without_rows(unlabelled, rows)) for part in flat]
    elif not len(copies.rows):
        return usual
    counted = assess.other_rows(batch, copies.rows)
    distinct = certificates(assess.assess(part, _methods(part), batch, counted) for part in flat)
    return [assess.larger(*pair, copies) for pair in zip(usual, distinct, strict=True)]


def _methods(claim: Claim) -> list[Method]:
    return [method for method in paid_for(claim.shares) if method.serves(claim.rate)]


def _best(claim: Claim, sums: Sums) -> assess.Candidate:
    if not (found := list(assess.candidates(claim, _methods(claim), sums))):
        raise ValueError(
            "false_discovery has no bound for weights that may depend on the rows, unless they "
            "are one voter or whole counts that sum to at most 1,023. If these were fixed before "
            "the rows were seen, give them as prior, with no weights; or else use learn"
        )
    return assess.best(found)


def _with_unlabelled(claim: Claim, votes: Votes, unlabelled: Votes) -> Claim:
    """Adds a stand-in: the vote that `learn` would fit as its prior on the spent rows."""
    from avgbound_jax.certificates.search.sample import learned_prior  # It loads JAX.

    run_doubts(votes.screened.waived, reused_rows=reused_votes(unlabelled, votes))
    rows = StandInRows.draw(votes.n_rows, some_columns(votes))
    stand_in = learned_prior(votes, rows.spent, claim.prior, np.random.default_rng(0))
    claim = dataclasses.replace(claim, plan="certify_unlabelled")
    return with_stand_in(claim, stand_in, rows, unlabelled)


class CertifiedPath(NamedTuple):
    """The lowest `certificate`, the `position` of its vote, and the `bounds` (K,) of all."""

    certificate: Certificate
    position: int
    bounds: Floats


def certify_path(
    votes: Votes,
    weights: ArrayLike,
    *,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    waive: Waive = (),
) -> CertifiedPath:
    """`certify` for each row of `weights` (K, M), such as those of `mrec_path`.

    The choice costs no δ: for one prior, the event behind `certify` covers all weights at once.

    Returns:
        The lowest certificate, the position of its vote, and every bound.

    >>> from avgbound_jax import hard_votes
    >>> votes = hard_votes([[1, 0]] * 100, [1] * 100)
    >>> certify_path(votes, [[0.5, 0.5], [1.0, 0.0]]).position
    1
    """
    votes = screen(one_batch(votes), waive)
    weights = inputs.by_voter("weights", weights, votes.voter_names)
    stack = None if isinstance(weights, tuple) else inputs.numbers("weights", weights)
    if stack is None or stack.ndim != 2 or not len(stack):
        raise ValueError("weights must be an array of shape (votes, voters), such as path.weights")
    certificates = [certify(votes, row, prior=prior, delta=delta) for row in stack]
    bounds = np.array([certificate.bound for certificate in certificates])
    return CertifiedPath(certificates[bounds.argmin()], int(bounds.argmin()), bounds)
