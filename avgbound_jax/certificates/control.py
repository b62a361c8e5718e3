"""Decisions about votes that were fixed in advance: a threshold, a comparison, the rows needed."""

import bisect
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from avgbound_jax._types import Floats, Integers, Mask
from avgbound_jax.certificates import assess, inputs
from avgbound_jax.certificates import evidence as wording
from avgbound_jax.certificates.certificate import METHOD, Certificate, ThresholdSearch
from avgbound_jax.certificates.curve import selective_curve
from avgbound_jax.certificates.evidence import Copies, Evidence, Part
from avgbound_jax.certificates.given import certify
from avgbound_jax.certificates.methods.method import counted_bound, weighted_sum
from avgbound_jax.certificates.numerics import SLACK, _boundary, _kl, rounded_up
from avgbound_jax.certificates.votes.ballots import ALL_ROWS, Votes, one_batch
from avgbound_jax.certificates.votes.doubts import Waive, screen
from avgbound_jax.certificates.votes.units import copied_rows, counted_rows, units
from avgbound_jax.risks import LEAD_SLACK, Risk


class Units:
    """The rows of some votes, or their groups. None `counted` is every row."""

    def __init__(self, votes: Votes, counted: Integers | None = None) -> None:
        self.grouped = votes.n_groups is not None
        self.row_weights = units(votes, None, counted)[0].row_weights
        if counted is not None and not self.grouped:
            self.row_weights = np.bincount(counted, minlength=votes.n_rows).astype(float)
        self.count = votes.n_rows if self.row_weights is None else round(self.row_weights.sum())

    def total(self, rows: Mask) -> float:
        return float(weighted_sum(rows, self.row_weights))

    def upper(self, rows: Mask, share: float) -> float:
        """An upper bound on the chance of the event that these rows show."""
        bound, _ = counted_bound(self.total(rows), self.count, share, grouped=self.grouped)
        return rounded_up(bound)

    def lower(self, rows: Mask, share: float) -> float:
        return 1 - self.upper(~rows, share)


# A procedure takes the thresholds' p-values, from the lowest threshold up, and says which pass.


def holm(p_values: Floats, delta: float) -> Mask:
    """From the least p-value up, each is tested at δ over the number that have not yet passed."""
    order, passed = np.argsort(p_values), np.empty(len(p_values), bool)
    levels = delta / np.arange(len(p_values), 0, -1)
    passed[order] = np.logical_and.accumulate(p_values[order] <= levels)
    return passed


def fallback(p_values: Floats, delta: float) -> Mask:
    """Each has an equal share of δ, and one that passes hands all that it has to the next lower."""
    passed, n_shares = np.empty(len(p_values), bool), 1
    for j in reversed(range(len(p_values))):
        passed[j] = p_values[j] <= delta * n_shares / len(p_values)
        n_shares = n_shares + 1 if passed[j] else 1
    return passed


def fixed_sequence(p_values: Floats, delta: float) -> Mask:
    """From the highest threshold down, each is tested at the whole δ, until one fails."""
    return np.logical_and.accumulate(p_values[::-1] <= delta)[::-1]


PROCEDURES = {procedure.__name__: procedure for procedure in (holm, fallback, fixed_sequence)}


def row_p_values(wrong: Floats, right: Floats, target: float) -> Floats:
    """The least level at which the Clopper-Pearson bound on the selected rows meets the target."""
    tails = special.betaincc(wrong + 1, np.maximum(right, 1), target)
    return np.where(right > 0, tails * (1 + SLACK), 1)


def group_p_values(wrong: Floats, right: Floats, n_groups: int, target: float) -> Floats:
    """The least level at which A/(A + B) meets the target, for kl bounds at half that level.

    A and B must then reach a point where A/B is the target's odds. Any such point gives a valid
    p-value, and the best is as far from the one sample rate as from the other.
    """
    wrong, right = np.minimum(wrong / n_groups, 1), np.minimum(right / n_groups, 1)
    odds = target / (1 - target)
    with np.errstate(invalid="ignore"):
        a = _boundary(
            lambda a: _kl(wrong, a) > _kl(right, a / odds), wrong, np.minimum(right * odds, 1)
        )
        nats = n_groups * np.minimum(_kl(wrong, a), _kl(right, a / odds))
    return np.where(wrong < right * odds, 2 * np.exp(-nats) * (1 + SLACK), 1)


def find_threshold(
    votes: Votes,
    target: float,
    weights: ArrayLike | None = None,
    *,
    risk: Risk | None = None,
    leads: ArrayLike | None = None,
    prior: ArrayLike | None = None,
    delta: float = 0.05,
    procedure: str = "holm",
    waive: Waive = (),
) -> Certificate:
    """The lowest threshold on the vote's lead at which a risk is guaranteed to meet a target.

    The target, the list of leads and the procedure must be fixed without looking at the rows.

    Args:
        votes: from `hard_votes`, `soft_votes` or `real_votes`, with no heldout mask. Give one
            model's probabilities as one soft voter.
        target: the most that the risk may be.
        weights: None is the prior's own vote, which was fixed in advance. Other weights may depend
            on the rows, and take their lead from `selective_curve`.
        risk: None is the error on the rows where the top class leads the next by the threshold.
            `risks.false_discovery(c)` is that of saying c wherever it leads by the threshold, which
            may be negative: with two classes, a probability of p is a lead of 2p − 1.
        leads: the thresholds to try; None is 100 evenly spaced ones.
        prior: (M,) non-negative; None is uniform.
        delta: the chance that the threshold misses the target. For a fixed vote, the bound on the
            fraction answered has a `delta` of its own.
        procedure: how a fixed vote's thresholds share δ: "holm", "fallback" or "fixed_sequence".
        waive: as for `certify`.

    Returns:
        A certificate whose `risk.lead` is the threshold, whose `bound` is at most the target, and
        whose `answered` bounds the fraction of rows selected from below. If no threshold passes,
        `risk.lead` is None, `bound` is 1, and its sentence says so.

    References:
        Angelopoulos et al. (2021), with the procedures of Holm (1979) and Wiens (2003).

    >>> from avgbound_jax import real_votes
    >>> votes = real_votes([[0.9]] * 400 + [[0.2]] * 50 + [[-0.2]] * 50, [1] * 500)
    >>> cert = find_threshold(votes, 0.02)
    >>> cert.risk.lead, cert.bound, round(cert.answered, 2)
    (0.21, 0.02, 0.74)
    """
    votes, risk = screen(one_batch(votes), waive), _checked_risk(risk, weights)
    target, delta = inputs.fraction("target", target), inputs.fraction("delta", delta)
    if procedure not in PROCEDURES:
        raise ValueError(f"procedure must be one of {(*PROCEDURES,)}, got {procedure!r}")
    votes.checked_risks([risk])
    tried = _checked_leads(leads, risk, weights)
    claim = dataclasses.replace(votes.claim(weights, prior, delta, risk), plan=METHOD)
    if weights is not None:
        curve = selective_curve(votes, weights, tried, prior=prior, delta=delta)
        if (met := curve.bounds <= target).any():
            risk = dataclasses.replace(risk, lead=float(tried[met][0]))
            return certify(votes, weights, prior=prior, delta=delta, risk=risk)
        procedure = "averaging"
    error = votes.error(claim.weights)
    evidence = Evidence(loss=1.0, divergence=0.0, share=delta, **claim.record)
    vacuous = assess.Candidate(1.0, METHOD, claim, evidence, error, 0)
    sample = votes.n_rows, votes.fingerprint(), error, votes.n_groups
    nothing = dataclasses.replace(
        assess.certificate(assess.Assessment(risk, [vacuous], delta), *sample),
        parts=None,
        search=ThresholdSearch(target=target, leads=(*tried.tolist(),), procedure=procedure),
        waived=votes.screened.waived,
    )
    return nothing if weights is not None else _tested(nothing, votes)


def _tested(cert: Certificate, votes: Votes) -> Certificate:
    """A fixed vote's certificate at the lowest lead that passes, or unchanged if none does."""
    assert cert.search is not None
    assert cert.risk is not None
    search, target, leads = cert.search, cert.search.target, np.array(cert.search.leads)
    counts = [Units(votes, rows) for rows in counted_rows(votes)]
    row_leads, errs = _outcomes(votes, cert.weights, risk := cert.risk)
    if len(counts) > 1:
        cert = dataclasses.replace(cert, copies=Copies(rows=copied_rows(votes)))
    n_reached = np.searchsorted(leads - LEAD_SLACK, row_leads, side="right")

    def at_each_lead(units: Units, rows: Mask) -> Floats:
        each = rows if units.row_weights is None else rows * units.row_weights
        return np.bincount(n_reached, each, len(leads) + 1)[:0:-1].cumsum()[::-1]

    def passing(units: Units) -> Mask:
        wrong, right = at_each_lead(units, errs), at_each_lead(units, ~errs)
        if not units.count:
            return np.zeros(len(leads), bool)
        if units.grouped:
            p_values = group_p_values(wrong, right, units.count, target)
        else:
            p_values = row_p_values(wrong, right, target)
        return PROCEDURES[search.procedure](p_values, cert.delta)

    wrong, right = at_each_lead(counts[0], errs), at_each_lead(counts[0], ~errs)
    passed = np.all([passing(units) for units in counts], axis=0)
    if not passed.any():
        return cert
    lowest = passed.argmax()
    rate = float(wrong[lowest] / (wrong + right)[lowest])
    evidence = dataclasses.replace(cert.evidence, loss=rate)
    part = Part(
        rate="error_if_selected",
        bound=target,
        sample_rate=rate,
        n_units=votes.n_groups or round((wrong + right)[lowest]),
        method=METHOD,
        evidence=evidence,
    )
    return dataclasses.replace(
        cert,
        bound=target,
        evidence=evidence,
        risk=dataclasses.replace(risk, lead=float(leads[lowest])),
        parts=(part,),
        answered=min(units.lower(n_reached > lowest, cert.delta / len(leads)) for units in counts),
    )


def _outcomes(votes: Votes, weights: Floats, risk: Risk) -> tuple[Floats, Mask]:
    """Each row's lead, and whether it is an error if it is selected."""
    if not risk.classes:
        return votes.top_leads(ALL_ROWS, weights), votes.leads(ALL_ROWS, weights) <= votes.tolerance
    if (code := votes.code(risk.classes[0])) < 0:  # No row has that class, so none can pass.
        return np.zeros(votes.n_rows), np.ones(votes.n_rows, bool)
    return votes.leads(ALL_ROWS, weights, code), votes.labels != code


def _checked_risk(risk: Risk | None, weights: ArrayLike | None) -> Risk:
    if risk is None:
        return Risk("selective_error")
    if not isinstance(risk, Risk) or risk.name != "false_discovery" or risk.lead is not None:
        raise ValueError(
            "risk must be risks.false_discovery(label), or None for the selective error, whose "
            f"thresholds go in `leads`; got {risk!r}"
        )
    if weights is not None:
        raise ValueError(
            "a threshold for false_discovery needs a vote that never saw the rows: if these "
            "weights did not, give them as `prior`"
        )
    return risk


def _checked_leads(leads: ArrayLike | None, risk: Risk, weights: ArrayLike | None) -> Floats:
    """The distinct leads in rising order."""
    if leads is None:
        steps = np.arange(100)
        return (steps - 50) / 50 if risk.classes else (steps + (weights is not None)) / 100
    values, least = inputs.numbers("leads", leads).astype(np.float64), -1 if risk.classes else 0
    if values.ndim != 1 or not values.size or not ((least <= values) & (values <= 1)).all():
        raise ValueError(f"leads must be a list of one or more numbers from {least} to 1")
    return np.unique(values)


@dataclass(frozen=True, kw_only=True)
class Difference:
    """With probability 1 − `delta`, the first vote's error less the second's is at most `bound`.

    Attributes:
        bound: the upper bound on that difference, from −1 to 1.
        only_first_errs: the fraction of rows on which the first vote errs and the second does not.
        only_second_errs: the fraction on which the second errs and the first does not.
        delta: the confidence parameter.
        n_rows: the number of rows.
        n_groups: the number of groups, over which the fractions are then averaged, or None.
    """

    bound: float
    only_first_errs: float
    only_second_errs: float
    delta: float
    n_rows: int
    n_groups: int | None

    @property
    def first_is_better(self) -> bool:
        """Whether the first vote is proved to err less. False does not prove the opposite."""
        return self.bound < 0

    def __str__(self) -> str:
        points = wording.percent_up(self.bound).strip("-%")
        claim = f"beats the second: its error is lower by at least {points} percentage points"
        if not self.first_is_better:
            claim = (
                f"errs more than the second by at most {points} percentage points, which does not "
                "show that it is better"
            )
        sample, units = wording.sample(self.n_rows, self.n_groups)
        return (
            f"With {wording.confidence(self.delta)} confidence, the first vote {claim}. Only the "
            f"first errs on {self.only_first_errs:.2%} of {sample}, and only the second on "
            f"{self.only_second_errs:.2%}. This assumes that the {units} are drawn independently "
            "from the same source, and that neither vote saw them."
        )


def bound_difference(
    first: Votes,
    second: Votes,
    *,
    first_prior: ArrayLike | None = None,
    second_prior: ArrayLike | None = None,
    delta: float = 0.05,
    waive: Waive = (),
) -> Difference:
    """An upper bound on the first vote's true error less the second's, paired on the same rows.

    Both votes, their weights included, must have been fixed without looking at the rows, and so
    must the choice of which comes first. The first vote's ties count as wrong and the second's
    as right, so the bound holds however either breaks them.

    Args:
        first: the votes of the challenger. One model's predictions are the votes of one voter.
        second: the votes of its rival, on the same rows in the same order, with the same groups.
        first_prior: (M,) the first vote's weights; None is uniform.
        second_prior: the second vote's weights.
        delta: the confidence parameter.
        waive: as for `certify`.

    Returns:
        The bound, which is negative if the first vote is proved better. It prints as a sentence.

    >>> from avgbound_jax import hard_votes
    >>> new = hard_votes([[0]] * 20 + [[1]] * 180, [1] * 200)
    >>> old = hard_votes([[0]] * 40 + [[1]] * 160, [1] * 200)
    >>> round(bound_difference(new, old).bound, 4)
    -0.0439
    """
    delta = inputs.fraction("delta", delta)
    _require_same_rows(one_batch(first), one_batch(second))
    first_leads = first.leads(ALL_ROWS, first.checked_weights(first_prior, "first_prior"))
    second_leads = second.leads(ALL_ROWS, second.checked_weights(second_prior, "second_prior"))
    first_errs, second_errs = first_leads <= first.tolerance, second_leads < -second.tolerance
    units = Units(first)
    counts = [Units(v, rows) for v in (first, second) for rows in counted_rows(screen(v, waive))]
    worse, better = first_errs & ~second_errs, second_errs & ~first_errs
    return Difference(
        bound=max(x.upper(worse, delta / 2) - x.lower(better, delta / 2) for x in counts),
        only_first_errs=units.total(worse) / units.count,
        only_second_errs=units.total(better) / units.count,
        delta=delta,
        n_rows=first.n_rows,
        n_groups=first.n_groups,
    )


def _require_same_rows(first: Votes, second: Votes) -> None:
    if first.heldout is not None or second.heldout is not None:
        raise ValueError("a paired bound needs rows that no voter saw, so it takes no heldout mask")
    if first.n_rows != second.n_rows:
        raise ValueError(
            f"first and second must be on the same rows, got {first.n_rows} and {second.n_rows}"
        )
    # The two may number or spell their classes differently, but must match them one to one.
    pairs = np.unique(np.stack([first.labels, second.labels], 1), axis=0)
    ours, theirs = (
        [v.classes[c] for c in codes] for v, codes in zip((first, second), pairs.T, strict=True)
    )
    swapped = ours != theirs and {*ours} == {*theirs}
    if swapped or min(len({*ours}), len({*theirs})) < len(pairs):
        raise ValueError("first and second differ in their labels: give the same rows in one order")
    if np.any(first.groups != second.groups):
        raise ValueError("first and second differ in their groups: give both the same groups")


_MOST_ROWS = 10**15
_MOST_ERRORS = 10**8  # The search takes steps in proportion to its square root.


def rows_needed(error: float, bound: float, delta: float = 0.05, power: float = 0.8) -> int:
    """How many rows it takes to certify `bound` for a fixed vote whose true error is `error`.

    The chance of success is not monotone in the number of rows: it falls with each further row
    until one more error can be afforded. So this is the least number that is enough together with
    every larger one. Some smaller numbers may be enough too. The binomial tails are exact.

    Args:
        error: the true error that you expect, which may be 0.
        bound: the bound that `certify`, given no weights, should reach.
        delta: the certificate's confidence parameter.
        power: the chance with which it should reach that bound.

    Returns:
        The number of rows that the vote has never seen. For one class's error they are rows of
        that class, and for precision they are rows on which the vote names the class.

    >>> rows_needed(0, 0.01), rows_needed(0.05, 0.1)
    (299, 203)
    """
    bound, delta = inputs.fraction("bound", bound), inputs.fraction("delta", delta)
    power, rate = inputs.fraction("power", power), inputs.numbers("error", error)
    if rate.ndim or not 0 <= rate < bound:
        raise ValueError(
            f"error must be one number from 0 up to, but not including, bound ({bound}), got "
            f"{error}: no number of rows certifies a bound that is not above the true error"
        )
    error, bound = float(rate), bound / (1 + SLACK)  # A certificate's bound is rounded up.

    def at_most(errors: int, n_rows: int, chance: float) -> float:
        return special.betaincc(errors + 1, n_rows - errors, chance) if errors < n_rows else 1.0

    # Every number above `last` is enough. So is any number up to it that can afford the errors
    # which `last` rows must allow for, since fewer rows hold fewer errors.
    last = errors = _surely_enough(error, bound, delta, power)
    while True:
        errors = _least(lambda k, m=last: at_most(k, m, error) >= power, errors)
        enough = _least(lambda m, k=errors: at_most(k, m, bound) <= delta, last + 1)
        if enough > last:
            return enough
        last = enough - 1


def _least(holds: Callable[..., bool], most: int) -> int:
    """The least count from which on `holds`, or `most` if none below does. It is often near."""
    reach = 2
    while reach < most and holds(most - reach):
        reach *= 8
    return bisect.bisect(range(most), False, max(most - reach, 0), key=holds)


def _surely_enough(error: float, bound: float, delta: float, power: float) -> int:
    """A number of rows from which on Chernoff's bound gives both the confidence and the power."""
    cuts, ends = np.linspace(error, bound, 66)[1:-1], np.array([[error], [bound]])
    divergences = _kl(cuts, ends)
    nats = np.array([[-math.log1p(-power)], [-math.log(delta)]])
    rows = (nats / divergences.clip(1e-200)).max(0).min()
    if error >= bound or rows > _MOST_ROWS or rows * bound > _MOST_ERRORS:
        raise ValueError("bound is so close to error that the rows needed are too many to count")
    return math.ceil(1.01 * rows)
