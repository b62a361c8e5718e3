"""What a certificate holds, and how it reads."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from avgbound_jax._doubts import waived_sentence
from avgbound_jax._types import Floats
from avgbound_jax.certificates import evidence as wording
from avgbound_jax.certificates.evidence import ComparedByValue, Copies, Evidence, Part, Voter
from avgbound_jax.certificates.methods import METHODS
from avgbound_jax.risks import ERROR, Rate, Risk, combined, listed

METHOD = "threshold_search"


@dataclass(frozen=True, kw_only=True)
class ThresholdSearch:
    """The terms on which `find_threshold` chose, all fixed before the rows were seen.

    Attributes:
        target: the risk that the threshold had to guarantee.
        leads: the thresholds that were tried, in rising order.
        procedure: how they shared δ, or "averaging" for weights that saw the rows.
    """

    target: float
    leads: tuple[float, ...]
    procedure: str


def sentence(cert: "Certificate") -> str:
    """The threshold and what it guarantees, or that there is none."""
    assert cert.search is not None
    assert cert.risk is not None
    risk, search, level = cert.risk, cert.search, wording.confidence(cert.delta)
    target, tried = wording.percent_up(search.target), wording.quantity(len(search.leads), "lead")
    sample, units = wording.sample(cert.n_rows, cert.n_groups)
    name, rule = "the error", "answers only where it leads"
    if risk.classes:
        name = "the false discovery rate"
        rule = f"says {risk.classes[0]!r} wherever that class leads"
    if risk.lead is None or cert.answered is None:
        name += f" of class {risk.classes[0]!r}" if risk.classes else " where the vote answers"
        return (
            f"No threshold on the list of {tried} guarantees, with {level} confidence, that {name} "
            f"is at most {target}. The {sample} may be too few to show it."
        )
    rows = "rows of new groups, which count equally" if cert.n_groups else "new rows"
    return (
        f"With {level} confidence, if this vote {rule} by {risk.lead:.12g} or more, {name} is at "
        f"most {target} on {rows}. As a separate claim with {level} confidence, it then selects at "
        f"least {wording.percent_down(cert.answered)} of the rows. The threshold was chosen from "
        f"{tried} on {sample}, assuming that the {units} are drawn independently from the same "
        "source, not class by class, and that the vote, the list and the target were fixed without "
        "seeing them."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Certificate(ComparedByValue):
    """With probability 1 − `delta` over the rows, the vote errs at a rate of at most `bound`.

    Attributes:
        bound: the generalization bound on the true error, at most 1, or on `risk` if there is
            one. A tie counts as an error.
        weights: (M,) the vote's weights, summing to 1; for linear voters, the (d,) mean, or
            the (K, d) means of a mixture.
        sample_error: the vote's error on all the rows, whoever saw them.
        method: the argument that gave the bound.
        delta: the confidence parameter, which is the chance that the bound fails.
        prior: (M,) the prior over the voters; None for linear voters, where it is N(0, I).
        n_rows: m, the number of rows in the votes.
        fingerprint: a digest of the votes.
        table: the version of the table that divided δ.
        plan: the row of that table, which the call and its options select.
        evidence: the terms of the bound, for `verify` and for the curious.
        caveats: notes on checks that could not be made, which are printed after the bound.
        risk: what is bounded; None is the error rate.
        parts: with a risk, several risks or groups, the bound on each rate that makes up the risk.
            `method` and `evidence` are then those of the first.
        answered: a lower bound on the fraction of new rows answered, for `selective_error`.
        n_groups: the number of groups, if the votes had any.
        n_risks: how many certificates hold together under this `delta`, if there are several.
        search: the target and the list that `find_threshold` chose a fixed vote's lead from.
            `answered` then has a `delta` of its own.
        waived: the names of the doubts that the caller switched off.
        copies: the rows that are exact copies of others, if leaving them out gave a larger bound.
        anytime: whether it holds for every number of rows at once.
    """

    bound: float
    weights: Floats = dataclasses.field(repr=False)
    sample_error: float
    method: str
    delta: float
    prior: Floats | None = dataclasses.field(repr=False)
    n_rows: int
    fingerprint: str = dataclasses.field(repr=False)
    table: int = dataclasses.field(repr=False)
    plan: str = dataclasses.field(repr=False)
    evidence: Evidence = dataclasses.field(repr=False)
    caveats: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    risk: Risk | None = None
    parts: tuple[Part, ...] | None = dataclasses.field(default=None, repr=False)
    answered: float | None = None
    n_groups: int | None = None
    n_risks: int | None = None
    search: ThresholdSearch | None = dataclasses.field(default=None, repr=False)
    waived: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    copies: Copies | None = dataclasses.field(default=None, repr=False)
    anytime: bool = dataclasses.field(default=False, repr=False)

    @property
    def voters(self) -> str:
        """What the certificate is for: "pool", "linear", "network" or "picked" classifier."""
        return self._voter.name

    @property
    def _voter(self) -> Voter:
        method = METHODS.get(self.method) or METHODS.get(self.plan)
        if method is not None and method.voters is not wording.POOL:
            return method.voters
        # The arguments for a pool also serve one network on rows that it never saw.
        return wording.POOL if self.evidence.parameters is None else wording.UNSEEN_NETWORK

    @property
    def sample_risk(self) -> float:
        """The risk on the counted units; NaN if none of them meets its condition."""
        if not self.parts:
            return self.sample_error
        rates = [Rate(part.rate) for part in self.parts]
        values = np.array([part.sample_rate if part.n_units else np.nan for part in self.parts])
        with np.errstate(invalid="ignore"):
            return float(combined(self.risk or ERROR, rates, list(values))[0])

    def __repr__(self) -> str:
        shown = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}
        entries = (f"{name}={value!r}" for name, value in shown.items() if value is not None)
        return f"Certificate({', '.join(entries)})"

    def __str__(self) -> str:
        if self.search is not None:
            return " ".join([sentence(self), *self._doubts()])
        names = dict.fromkeys([p.method for p in self.parts or () if p.n_units] or [self.method])
        arguments = listed(METHODS[name].argument if name in METHODS else name for name in names)
        if self.n_groups or self.anytime:
            counting = "the anytime kl bound" if self.anytime else "Hoeffding's kl bound"
            arguments = arguments.replace("the Clopper-Pearson bound", counting)
        grouped, noun = self.n_groups is not None, self._voter.noun
        claim = wording.claim(self.risk, self.bound, self.answered, grouped, self.parts, noun)
        reason = "since no row counts" if "no_rows" in names else f"by {arguments}"
        claim = f"With {wording.confidence(self.delta)} confidence, {claim}, {reason}."
        grounds = self._stand_in_grounds() if self.method == "stand_in" else self._grounds()
        return " ".join([claim, grounds, *self._further_terms(), *self._doubts()])

    def _doubts(self) -> list[str]:
        grouped = self.n_groups is not None
        always = wording.stopping(self.anytime, grouped), wording.out_of_sight(grouped)
        return [*always, *wording.copies(self.copies), *waived_sentence(self.waived), *self.caveats]

    def _further_terms(self) -> list[str]:
        notes = wording.class_counts(self.parts or (), "group" if self.n_groups else "row")
        if self.n_groups:
            notes.append("Each group counts equally, whatever its size.")
        if self.risk:
            every_lead = self.plan == "averaging" and not self.n_risks
            notes += wording.assumptions(self.risk, every_lead, bool(self.n_groups))
        notes += self._voter.recorded(self.evidence)
        if self.n_risks:
            notes.append(f"That confidence covers {self.n_risks} certificates together.")
        return notes

    def _grounds(self) -> str:
        rows = wording.sample(self.n_rows, self.n_groups)[0]
        units = "the groups" if self.n_groups else "they"
        sample = f"Its sample error is {self.sample_error:.2%} on {rows}"
        unseen = self._voter.unseen
        if self.evidence.prior_rows is not None:
            spent = len(self.evidence.prior_rows)
            unseen = f"the voters never saw them ({spent:,} went to the prior and are not counted)"
        if self.evidence.out_of_bag:
            sample = f"It was judged out of bag on {rows}"
            unseen = "the prior never saw them, and no voter saw those held out from it"
        return (
            f"{sample}, assuming that {units} are drawn independently from the same source and "
            f"that {unseen}."
        )

    def _stand_in_grounds(self) -> str:
        terms = self.evidence
        n_spent = np.asarray(terms.prior_rows).size
        untuned = "the voters and the prior were not fitted or tuned on the labelled rows"
        if terms.out_of_bag:
            untuned = "the learner's settings and columns were not tuned on the labelled rows"
        return (
            f"The stand-in was fitted on {n_spent:,} of {self.n_rows:,} labelled "
            f"rows and errs on {terms.loss:.2%} of the others. The two disagree on "
            f"{terms.n_disagreements:,} of {terms.n_unlabelled:,} unlabelled rows. This assumes "
            "that all rows are drawn independently from the same source, that the unlabelled rows "
            f"had no part in making or choosing the vote, and that {untuned}."
        )
