"""Each method's conditions and bound as `verify` works them out, for each part of a risk."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from avgbound_jax._types import Floats, Integers
from avgbound_jax.bounds.shares import ShareTable
from avgbound_jax.certificates import replay
from avgbound_jax.certificates.audit import definitions, recount
from avgbound_jax.certificates.audit.definitions import require, require_close
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.evidence import Evidence, Part
from avgbound_jax.certificates.votes.ballots import Sums
from avgbound_jax.risks import ERROR, Label, checked_risk


class Terms(NamedTuple):
    bound: float
    loss: float
    divergence: float
    share: float


@dataclasses.dataclass(frozen=True)
class Audit:
    """A method's events, what it counts, its bound, and whether it holds out of bag."""

    events: tuple[str, ...]
    count: Callable[[recount.Recount, ShareTable], Sums]
    rederive: Callable[..., Terms]
    out_of_bag: bool


AUDITS: dict[str, Audit] = {}


def _audit(
    count: Callable[[recount.Recount, ShareTable], Sums], *events: str, out_of_bag: bool = False
) -> Callable[[Callable[..., Terms]], Callable[..., Terms]]:
    """Lists a function as the audit of the method of its name, which is also its default event."""

    def register(rederive: Callable[..., Terms]) -> Callable[..., Terms]:
        name = rederive.__name__.removeprefix("_")
        AUDITS[name] = Audit(events or (name,), count, rederive, out_of_bag)
        return rederive

    return register


@_audit(recount.errors)
def _prior(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    require(cert.weights == cert.prior, "its weights are not its prior")
    return _by_counting(cert, sums, 0, delta)


@_audit(recount.narrow_leads)
def _near_prior(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    radius = cert.evidence.radius
    share = delta * _share(table.radii, radius, "radius")
    distance = np.linalg.norm(cert.weights - _prior_of(cert), 1)
    require(distance <= (radius or 0) + 2e-15, "its weights are too far from its prior")
    return _by_counting(cert, sums, 0, share)


@_audit(recount.leader_errors, out_of_bag=True)
def _single_voter(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    require(cert.weights.max() > 0.5, "its vote does not follow one voter")
    leader = np.arange(len(cert.weights)) == cert.weights.argmax()
    require(np.array_equal(cert.evidence.counts, leader), "its vote follows another voter")  # type: ignore[arg-type]
    if cert.evidence.digest is None:
        _counts(cert)
    return _by_counting(cert, sums, -math.log(_prior_of(cert)[leader][0]), delta)


@_audit(recount.errors)
def _occam(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    return _by_counting(cert, sums, _count_cost(cert, table, table.occam_sizes), delta)


@_audit(recount.errors)
def _drawn(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    terms, counts, q = cert.evidence, _counts(cert), np.asarray(cert.evidence.posterior, float)
    exact = q.shape == counts.shape and (q >= 0).all() and q.sum() == 1 and not (q % 2**-32).any()
    require(exact, "its posterior is not in multiples of 2^-32 that sum to 1")
    require(terms.n_trials == table.n_trials, "its number of draws is not the table's")
    require(terms.trial in range(table.n_trials), "its draw is not among those paid for")
    nats = _count_cost(cert, table, table.drawn_sizes) + definitions.log_multinomial(counts, q)
    replayed = replay.draw(str(terms.key), terms.trial or 0, q, int(counts.sum()))
    require(replayed == counts, "its key draws another vote")
    return _best_of(table.n_trials, sums, nats, delta)


@_audit(recount.errors)
def _drawn_network(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    """Nothing here can recompute a network's divergence or R, so they are taken as recorded."""
    require(len(cert.weights) == 1, "a network is one voter")
    require((cert.evidence.n_trials or 0) >= 1, "it has no number of draws")
    return _best_of(cert.evidence.n_trials or 1, sums, cert.evidence.divergence, delta)


@_audit(recount.errors)
def _annealed_network(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    return _drawn_network(cert, table, sums, delta)


def _best_of(n_trials: int, sums: Sums, nats: float, delta: float) -> Terms:
    share, m = delta / n_trials, round(sums["rows"])
    loss = float(sums["loss"] / m) if m else 1
    return Terms(definitions.kl_bound(loss, nats - math.log(share), m), loss, nats, share)


@_audit(recount.tails)
def _averaging(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    terms, m = cert.evidence, round(sums["rows"])
    n = terms.n_draws or 0
    table, least = recount.averaging_terms(cert, table)
    share = delta * event_share(table, terms, m)
    share *= _share(table.concentrations, terms.strength, "concentration")
    divergence = definitions.tuple_divergence(cert.weights, _prior_of(cert), n, terms.strength)
    loss = float(sums["loss"] / m)
    bound = pac_bayes(cert, loss * least, divergence - math.log(share), m)
    return Terms(bound / least, loss, divergence, share)


@_audit(recount.pairs, "gibbs_risk", out_of_bag=True)
def _first_order(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    risk, nats, _, high = _risk(cert, sums, 1, delta)
    return Terms(2 * high, 2 * risk, nats, delta)


@_audit(recount.pairs, "tandem_risk", out_of_bag=True)
def _tandem(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    risk, nats, _, high = _risk(cert, sums, 2, delta)
    return Terms(4 * high, 4 * risk, nats, delta)


@_audit(recount.pairs, "gibbs_risk", "tandem_risk", out_of_bag=True)
def _chebyshev_cantelli(
    cert: Certificate, table: ShareTable, sums: Sums, first: float, second: float
) -> Terms:
    gibbs, _, low, high = _risk(cert, sums, 1, first)
    tandem, nats, _, joint = _risk(cert, sums, 2, second)
    loss = definitions.cantelli(gibbs, gibbs, tandem)
    bound = definitions.cantelli(low, high, joint) if joint >= low**2 else 1
    return Terms(bound, loss, nats, first + second)


@_audit(recount.stand_in_errors, "stand_in", "disagreement", out_of_bag=True)
def _stand_in(
    cert: Certificate, table: ShareTable, sums: Sums, first: float, second: float
) -> Terms:
    return _with_disagreement(cert, _by_counting(cert, sums, 0, first), second)


@_audit(recount.kept_rows)
def _picked(cert: Certificate, table: ShareTable, sums: Sums, delta: float) -> Terms:
    """Which rows the learner read, and its number of settings and stops, are taken as recorded."""
    require(cert.evidence.parameters, "it has no digest of its parameters")
    require((cert.evidence.n_trials or 0) >= 1, "it has no number of settings and stops")
    share, size, m = delta / (cert.evidence.n_trials or 1), round(sums["loss"]), round(sums["rows"])
    bound = definitions.compression_bound(size, m, -math.log(share))
    return Terms(bound, size / m if m else 1, 0, share)


@_audit(recount.kept_rows, "picked_stand_in", "disagreement")
def _picked_stand_in(
    cert: Certificate, table: ShareTable, sums: Sums, first: float, second: float
) -> Terms:
    pair: list[Any] = [cert.weights, cert.evidence.stand_in]
    require(np.array_equal(pair, np.eye(2)), "its network and its stand-in are not its two voters")
    return _with_disagreement(cert, _picked(cert, table, sums, first), second)


def _with_disagreement(cert: Certificate, own: Terms, share: float) -> Terms:
    count, n = cert.evidence.n_disagreements, cert.evidence.n_unlabelled
    require(count is not None and n and 0 <= count <= n, "it has no count of disagreements")
    gap = definitions.binomial_bound(count or 0, n or 0, -math.log(share))
    return own._replace(bound=own.bound + gap)


def _by_counting(cert: Certificate, sums: Sums, divergence: float, share: float) -> Terms:
    errors, m = round(float(sums["loss"])), round(sums["rows"])
    if cert.n_groups is not None or cert.anytime:
        mean = min(float(sums["loss"]) / m, 1) if m else 1
        invert = definitions.anytime_bound if cert.anytime else definitions.hoeffding_bound
        return Terms(invert(mean, divergence - math.log(share), m), mean, divergence, share)
    bound = definitions.binomial_bound(errors, m, divergence - math.log(share))
    return Terms(bound, errors / m if m else 1, divergence, share)


def event_share(table: ShareTable, terms: Evidence, n_rows: int) -> float:
    """The table's share for an (N, k) and a form of the averaging bound."""
    share = _share(table.events, (terms.n_draws, terms.n_wrong), "(N, k)")
    return share * _share(table.lambdas(n_rows), terms.slope, "lambda")


def pac_bayes(cert: Certificate, loss: float, nats: float, n_rows: int) -> float:
    """The PAC-Bayes bound in the form that the evidence names."""
    if cert.evidence.slope is not None:
        return definitions.catoni_bound(loss, nats, n_rows, cert.evidence.slope)
    return (definitions.anytime_bound if cert.anytime else definitions.kl_bound)(loss, nats, n_rows)


def _risk(cert: Certificate, sums: Sums, order: int, delta: float) -> tuple[float, ...]:
    """The Gibbs (order 1) or tandem (order 2) risk, its divergence, and its two bounds."""
    q = cert.weights[_prior_of(cert) > 0]
    nats = order * scipy.stats.entropy(cert.weights, cert.prior)
    if "pairs" not in sums:
        return 1, nats, 0, 1
    rows = sums["pairs"].diagonal() if order == 1 else sums["pairs"]
    risk = q @ (sums["single"] / rows.clip(1) if order == 1 else sums["joint"] / rows.clip(1) @ q)
    n = round(rows.min())
    return risk, nats, *(definitions.kl_bound(risk, nats - math.log(delta), n, e) for e in (0, 1))


def _counts(cert: Certificate) -> Integers:
    counts = np.asarray(cert.evidence.counts)
    whole = counts.dtype.kind in "iu" and (counts >= 0).all() and counts.any()
    require(whole and counts.sum() == cert.evidence.n_draws, "its counts do not sum to its N")
    # Weights that the caller gave may miss their counts by the rounding of their sum.
    slack = 0 if cert.evidence.digest is None else 8 * math.ulp(1)
    same = counts.shape == cert.weights.shape
    same = same and np.allclose(cert.weights, counts / counts.sum(), slack, 0)
    require(same, "its weights are not its counts")
    return counts


def _count_cost(cert: Certificate, table: ShareTable, sizes: Mapping[int, float]) -> float:
    counts = _counts(cert)
    log_size = math.log(_share(sizes, int(counts.sum()), "N"))
    return -log_size - definitions.log_count_prior(counts, _prior_of(cert), table.concentrations)


def _share(shares: Mapping[Any, float], choice: object, name: str) -> float:
    require(choice in shares, f"the table has no share for its {name}, {choice}")
    return shares[choice]


def _prior_of(cert: Certificate) -> Floats:
    return np.asarray(cert.prior)


STAND_INS = {"stand_in", "picked_stand_in"}
_SHARED = "digest", "prior_rows", "out_of_bag", "key", "parameters", "picked", "representatives"
_COUNTING = {"prior", "single_voter", "occam", "drawn"}
_COUNTING |= {"drawn_network", "annealed_network", "picked"}
_SERVING = {
    "false_discovery": {*_COUNTING, "no_rows"},
    "selective_error": {*_COUNTING, "averaging", "no_rows"},
}


def pieces(cert: Certificate) -> list[Certificate]:
    """Each part as a certificate of its own, with its share of δ and that one part."""
    if cert.parts is None:
        plain = (cert.risk, cert.answered, cert.n_groups, cert.n_risks) == (None,) * 4
        require(plain, "it has a risk or groups, and no parts")
        return [cert]
    _check_parts(cert, cert.parts)
    top, count = cert.evidence, len(cert.parts) * (cert.n_risks or 1)
    shared = {name: getattr(top, name) for name in _SHARED}
    found = [
        dataclasses.replace(
            cert,
            bound=part.bound,
            method=part.method,
            delta=cert.delta / count,
            evidence=dataclasses.replace(part.evidence, **shared),
            parts=(part,),
        )
        for part in cert.parts
    ]
    first = found[0]
    require(first.method == cert.method and first.evidence == top, "its first part was changed")
    _check_total(cert, cert.parts)
    return found


class _Wanted(NamedTuple):
    rate: str
    label: Label | None = None
    cost: float = 1.0


def _wanted(cert: Certificate) -> list[_Wanted]:
    risk = cert.risk or ERROR
    if risk.name == "error":
        return [_Wanted("error")]
    if risk.name not in _SERVING:
        costs = risk.costs or [1 / len(risk.classes)] * len(risk.classes)
        # With groups, a class's "error" is the mean of the groups' own errors, and is worded so.
        joint = cert.n_groups is not None and any(part.rate != "error" for part in cert.parts or ())
        rates = ("in_class_and_wrong", "not_in_class_and_right") if joint else ("error",)
        pairs = zip(risk.classes, costs, strict=True)
        return [_Wanted(rate, label, cost) for label, cost in pairs if cost > 0 for rate in rates]
    if cert.plan != "prior" or cert.n_groups is not None:
        return [_Wanted("selected_and_wrong"), _Wanted("not_selected_and_right")]
    return [_Wanted("error_if_selected"), _Wanted("not_selected")][: 1 + (risk.lead is not None)]


def _check_parts(cert: Certificate, parts: Sequence[Part]) -> None:
    try:
        risk = checked_risk(cert.risk)
    except ValueError as error:
        require(False, str(error))
    require(len(parts), "it has no parts")
    stated = [(part.rate, part.label) for part in parts]
    require(stated == [each[:2] for each in _wanted(cert)], "its parts are not its risk's")
    require(cert.n_risks is None or cert.n_risks > 1, "its number of risks is not 2 or more")
    methods, most = {part.method for part in parts}, cert.n_groups or cert.n_rows
    require(not STAND_INS & methods, "a stand-in bounds only the error rate of single rows")
    require(cert.n_groups is None or 0 < cert.n_groups <= cert.n_rows, "it has too many groups")
    require(not (risk.from_rows and cert.n_groups), "its classes depend on its groups' labels")
    if risk.name in _SERVING:
        require(methods <= _SERVING[risk.name], f"its method does not bound {risk.name}")
        require(not cert.evidence.out_of_bag, f"{risk.name} has no bound out of bag")
    for part in parts:
        require(0 <= part.n_units <= most, "a part counts more units than there are")
        empty = part.method == "no_rows"
        require(empty == (part.n_units == 0), "a part's method and its count disagree")
        require(not empty or part.bound == part.sample_rate == 1, "a part bounds no rows below 1")


def _check_total(cert: Certificate, parts: Sequence[Part]) -> None:
    bounds, rate = [part.bound for part in parts], parts[0].rate
    if rate in ("selected_and_wrong", "in_class_and_wrong"):
        pairs = zip(_wanted(cert)[::2], bounds[::2], bounds[1::2], strict=True)
        total = math.fsum(w.cost * (a / (a + (1 - b)) if b < 1 else 1.0) for w, a, b in pairs)
    elif rate == "error_if_selected":
        total = bounds[0]
    else:
        total = math.fsum(w.cost * bound for w, bound in zip(_wanted(cert), bounds, strict=True))
    close = total * (1 - 1e-15) <= cert.bound <= total * (1 + 1e-9)
    require(close, f"its bound is {cert.bound:.12g}, but its parts give {total:.12g}")
    abstains = cert.risk is not None and cert.risk.lead is not None
    require((cert.answered is not None) == abstains, "its fraction answered does not fit its risk")
    if cert.answered is not None:
        require(cert.answered <= 1 - bounds[-1], "it answers more than its parts show")
        require_close("fraction answered", cert.answered, 1 - bounds[-1])
