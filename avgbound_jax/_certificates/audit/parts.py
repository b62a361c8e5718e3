"""How `verify` takes a risk apart, and puts the bounds on its parts together again."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from avgbound_jax._bounds.risk import ERROR, Label, checked_risk
from avgbound_jax._certificates.audit.errors import require, require_close
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.evidence import Part

_SERVING = {
    "false_discovery": {"prior", "single_voter", "occam", "drawn", "no_rows"},
    "selective_error": {"prior", "single_voter", "occam", "drawn", "averaging", "no_rows"},
}


def pieces(cert: Certificate) -> list[Certificate]:
    """Each part as a certificate of its own, with its share of δ and that one part."""
    if cert.parts is None:
        plain = (cert.risk, cert.answered, cert.n_groups, cert.n_risks) == (None,) * 4
        require(plain, "it has a risk or groups, and no parts")
        return [cert]
    _check_parts(cert, cert.parts)
    top, count = cert.evidence, len(cert.parts) * (cert.n_risks or 1)
    shared = {name: getattr(top, name) for name in ("digest", "prior_rows", "out_of_bag", "key")}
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
    require("stand_in" not in methods, "a stand-in bounds only the error rate of single rows")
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
