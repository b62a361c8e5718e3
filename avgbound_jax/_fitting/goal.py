"""What a user asks to have certified, and the rule that then predicts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse

from avgbound_jax._bounds.risk import LEAD_SLACK
from avgbound_jax._certificates import inputs
from avgbound_jax._certificates.asked import asked_risks
from avgbound_jax._certificates.certificate import Certificate
from avgbound_jax._certificates.certify import certify
from avgbound_jax._certificates.votes.ballots import Votes
from avgbound_jax._types import Floats, Integers
from avgbound_jax.risks import Risk, balanced_error, error

ABSTAINS = -1
_EVERY_ROW = "This is for the vote that answers every row, and not for the one that abstains."

Certificates = tuple[Certificate, ...]


@dataclasses.dataclass(frozen=True)
class Goal:
    """`risks` under one δ, of which none is the error rate, or a `target` for a threshold.

    A target is for the one risk, which is then false discoveries, or else for the selective error.
    """

    risks: tuple[Risk, ...] = ()
    target: float | None = None

    @classmethod
    def asked(cls, risk: Any, target: Any = None) -> Self:
        """The goal of a caller's `risk`, which may be a list, and `target`."""
        risks = () if risk is None else asked_risks(risk)
        if len({one.lead for one in risks} - {None}) > 1:
            raise ValueError("a vote answers at one lead; selective_curve bounds many at once")
        if target is None:
            return cls(() if risks == (error(),) else risks)
        if [one.name for one in risks] not in ([], ["false_discovery"]):
            raise ValueError(
                "a target finds a threshold for the selective error, or for one class's false "
                f"discoveries, and not for {' and '.join(map(str, risks))}"
            )
        return cls(risks, inputs.fraction("target", target))

    @classmethod
    def of(cls, certificates: Certificates) -> Self:
        """The risks that were certified, with any threshold that was found."""
        risks = tuple(cert.risk or error() for cert in certificates)
        return cls(() if risks == (error(),) else risks)

    @property
    def is_plain(self) -> bool:
        return not self.risks and self.target is None

    @property
    def needs_leads(self) -> bool:
        """Whether it rests on how far a class leads, which a model's label alone does not show."""
        return self.target is not None or any(risk.lead is not None for risk in self.risks)

    @property
    def abstains(self) -> bool:
        return any(map(is_selective, self.risks))

    @property
    def labels(self) -> list[Any]:
        return [label for risk in self.risks for label in risk.classes]

    @property
    def argument(self) -> Any:
        """The `risk` of `certify` and `learn`."""
        return list(self.risks) if len(self.risks) > 1 else next(iter(self.risks), None)

    def over(self, classes: Sequence[Any]) -> Self:
        """The goal in which a balanced error that lists no classes lists these."""
        risks = (balanced_error(classes) if risk.from_rows else risk for risk in self.risks)
        return dataclasses.replace(self, risks=tuple(risks))

    def certify(self, votes: Votes, weights: Any = None, **options: Any) -> Certificates:
        """`certify`, or `find_threshold` for a target. `options` are the prior and δ."""
        if self.target is None:
            return self._qualified(certify(votes, weights, risk=self.argument, **options))
        from avgbound_jax._certificates.control.threshold import find_threshold

        return (find_threshold(votes, self.target, weights, risk=self.argument, **options),)

    def learn(self, seed: int, votes: Votes, **options: Any) -> Certificates:
        """`learn` with these `options`, and the key of `seed` and the votes' digest."""
        import jax

        from avgbound_jax._certificates.learn import learn

        key = jax.random.key(seed)
        found = learn(key, votes, risk=self.argument, **options)
        return self._qualified(found)

    def decide(self, totals: Floats, classes: Sequence[Any]) -> Integers:
        """Each row's place among `classes`, or `ABSTAINS`, from their (m, C) weights."""
        winners = totals.argmax(1)
        risk = next((risk for risk in self.risks if risk.lead is not None), None)
        if risk is None or risk.lead is None:
            return winners
        rows = np.arange(len(totals))
        named = list(classes).index(risk.classes[0]) if risk.classes else winners
        rivals = np.c_[totals, np.zeros(len(rows))]  # A lone class leads by its whole weight.
        rivals[rows, named] = -1
        passes = totals[rows, named] - rivals.max(1) >= risk.lead - LEAD_SLACK
        return np.where(passes, named, rivals.argmax(1) if risk.classes else ABSTAINS)

    def _qualified(self, found: Certificate | Certificates) -> Certificates:
        """Abstaining changes the other risks, whose certificates must therefore say so."""
        return tuple(
            dataclasses.replace(cert, caveats=(*cert.caveats, _EVERY_ROW))
            if self.abstains and not is_selective(cert.risk)
            else cert
            for cert in as_tuple(found)
        )


ERROR_RATE = Goal()


def require_met(certificates: Certificates) -> None:
    """Refuses a vote whose search for a threshold found none, since it may answer no row."""
    for cert in certificates:
        if cert.search is not None and cert.risk is not None and cert.risk.lead is None:
            raise ValueError(
                f"no threshold guarantees a rate of {cert.search.target:g} or less: raise the "
                "target, or give more rows"
            )


def is_selective(risk: Risk | None) -> bool:
    return risk is not None and risk.name == "selective_error"


def as_tuple(found: Certificate | Certificates) -> Certificates:
    return found if isinstance(found, tuple) else (found,)


def class_totals(choices: np.ndarray, weights: Floats, n_classes: int) -> Floats:
    """(m, C): each class's weight in the vote of voters whose (m, M) `choices` are places."""
    used = np.flatnonzero(weights)
    starts = np.arange(len(choices) + 1) * len(used)
    entries = np.tile(weights[used], len(choices)), choices[:, used].ravel(), starts
    return scipy.sparse.csr_array(entries, (len(choices), n_classes)).toarray()  # Repeats add up.
