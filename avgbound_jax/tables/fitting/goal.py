"""What a user asks to have certified, the rule that then predicts, and how a vote is aimed at it.

Each class's probability is multiplied by a factor before the largest is taken. With calibrated
probabilities, the best factor for stated costs is a class's cost over its frequency (Elkan, 2001).
A search on the out-of-fold probabilities then corrects that for the lowest expected bound.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from avgbound_jax._types import Floats, Integers
from avgbound_jax.certificates import inputs
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.given import certify
from avgbound_jax.certificates.votes.ballots import Votes
from avgbound_jax.risks import LEAD_SLACK, Risk, asked_risks, balanced_error, error
from avgbound_jax.tables.mixed.weighting import Estimate, Parts

ABSTAINS = -1
_NOT_THE_ABSTAINER = (
    "This is for the vote that answers every row, and not for the one that abstains."
)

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
        if len(risks) > 1 or any(one.predicted is None for one in risks):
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
        return any(risk.abstains for risk in self.risks)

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

    def certify(
        self, votes: Votes, weights: Any = None, anytime: bool = False, **options: Any
    ) -> Certificates:
        """`certify`, or `find_threshold` for a target. `options` are the prior and δ."""
        if self.target is None:
            found = certify(votes, weights, risk=self.argument, anytime=anytime, **options)
            return self._qualified(found)
        if anytime:
            raise ValueError(
                "anytime allows no target, since the tests that find its threshold need the number "
                "of rows fixed: state a lead, as in selective_error(0.5)"
            )
        from avgbound_jax.certificates.control import find_threshold

        return (find_threshold(votes, self.target, weights, risk=self.argument, **options),)

    def learn(self, seed: int, votes: Votes, **options: Any) -> Certificates:
        """`learn` with these `options`, and the key of `seed` and the votes' digest."""
        import jax

        from avgbound_jax.certificates.learning import learn

        return self._qualified(learn(jax.random.key(seed), votes, risk=self.argument, **options))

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
            dataclasses.replace(cert, caveats=(*cert.caveats, _NOT_THE_ABSTAINER))
            if self.abstains and not (cert.risk and cert.risk.abstains)
            else cert
            for cert in as_tuple(found)
        )


def require_met(certificates: Certificates) -> None:
    """Refuses a vote whose search for a threshold found none, since it may answer no row."""
    for cert in certificates:
        if cert.search is not None and cert.risk is not None and cert.risk.lead is None:
            raise ValueError(
                f"no threshold guarantees a rate of {cert.search.target:g} or less: raise the "
                "target, or give more rows"
            )


def as_tuple(found: Certificate | Certificates) -> Certificates:
    return found if isinstance(found, tuple) else (found,)


def class_totals(choices: np.ndarray, weights: Floats, n_classes: int) -> Floats:
    """(m, C): each class's weight in the vote of voters whose (m, M) `choices` are places."""
    used = np.flatnonzero(weights)
    starts = np.arange(len(choices) + 1) * len(used)
    entries = np.tile(weights[used], len(choices)), choices[:, used].ravel(), starts
    return scipy.sparse.csr_array(entries, (len(choices), n_classes)).toarray()  # Repeats add up.


_EVERY_ROW, _LABELLED, _PREDICTED = range(3)
_SHIFTS = np.linspace(-3, 3, 25)  # Of a factor's logarithm.
_SHARPNESS = 3  # Decisions are softened, so that the search does not follow single rows.
_MOST_SEARCHED, _MOST_CELLS = 8, 200_000


class Aim(NamedTuple):
    """A sum of `costs` times error rates, each among the rows that meet a condition.

    The `conditions` say whether that is every row, or those labelled or predicted as a class,
    whose `places` are among the classes of the spent rows.
    """

    costs: Floats
    conditions: Integers
    places: Integers

    def row_weights(self, labels: Integers) -> Floats:
        """(C,): what an error on each class costs. False discoveries are left out."""
        counts, own = np.bincount(labels), self.conditions == _LABELLED
        by_class = np.bincount(self.places[own], self.costs[own], len(counts)) / counts.clip(1)
        return by_class + self.costs[self.conditions == _EVERY_ROW].sum() / len(labels)

    def parts(self, chances: Floats, labels: Integers) -> Parts:
        """The rates of a vote that names each class with these (n, C) `chances`."""
        n_rows, n_classes = chances.shape
        right = np.bincount(labels, chances[np.arange(n_rows), labels], n_classes)
        labelled = np.bincount(labels, minlength=n_classes)
        cells = self.conditions, self.places
        met = np.stack([np.full(n_classes, n_rows), labelled, chances.sum(0)])[cells]
        hits = np.stack([np.full(n_classes, right.sum()), right, right])[cells]
        return Parts(self.costs, met / n_rows, (1 - hits / met.clip(1e-9)).clip(0))


def aim_of(goal: Goal, classes: Sequence[Any]) -> Aim | None:
    """What to minimise for the goal; None if that is the error rate.

    Where the risks leave some class's errors free, the error rate is added to them. Otherwise a
    vote that always, or hardly ever, names one class would be best.
    """
    place = {label: index for index, label in enumerate(classes)}
    terms, asked = [], False
    for risk in goal.risks if goal.target is None else ():
        costs = [(cost, _LABELLED, label) for label, cost in risk.class_costs.items()]
        if risk.predicted is not None:
            costs = [(1.0, _PREDICTED, risk.predicted)]
        asked |= not risk.classes
        terms += [(cost, given, place[label]) for cost, given, label in costs if label in place]
    if not terms:
        return None
    if asked or len({at for _, given, at in terms if given == _LABELLED}) < len(classes):
        terms.append((1.0, _EVERY_ROW, 0))
    return Aim(*map(np.array, zip(*terms, strict=True)))


def class_factors(
    aim: Aim, labels: Integers, estimate: Estimate | None, delta: float
) -> tuple[Floats, Estimate | None]:
    """The (C,) factors, and the `estimate` with the parts of the risk under them.

    `labels` are those of the spent rows. The expected bound is that on as many rows again.
    """
    logs = np.log(aim.row_weights(labels))
    if estimate is None or estimate.probabilities is None or estimate.labels is None:
        return np.exp(logs - logs.max()), estimate
    step = -(-estimate.probabilities.size // _MOST_CELLS)
    scores, truth = np.log(estimate.probabilities[::step] + 1e-12), estimate.labels[::step]

    def parts(shifted: Floats) -> Parts:
        sharp = _SHARPNESS * (scores + shifted)
        chances = np.exp(sharp - sharp.max(1, keepdims=True))
        return aim.parts(chances / chances.sum(1, keepdims=True), truth)

    named = np.unique(aim.places[aim.conditions != _EVERY_ROW])
    rarest = named[np.bincount(labels)[named].argsort(kind="stable")]
    for place in rarest[: min(_MOST_SEARCHED, len(logs) - 1)]:
        tried = logs + np.outer(_SHIFTS[abs(_SHIFTS).argsort()], np.arange(len(logs)) == place)
        logs = min(tried, key=lambda shifted: parts(shifted).expected_bound(len(labels), delta))
    return np.exp(logs - logs.max()), estimate._replace(parts=parts(logs))
