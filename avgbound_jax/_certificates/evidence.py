"""The terms of a bound, as a certificate records them."""

from dataclasses import dataclass, fields

import numpy as np

from avgbound_jax._bounds.risk import Label
from avgbound_jax._types import Floats, Integers


class ComparedByValue:
    """Equality for frozen dataclasses that hold arrays."""

    def __eq__(self, other: object) -> bool:
        if other.__class__ != self.__class__:
            return NotImplemented
        names = (field.name for field in fields(self))  # type: ignore[arg-type]
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence(ComparedByValue):
    """The terms of a certificate's bound. A field that its method does not use is None.

    Attributes:
        loss: the bound with no price for complexity or confidence: the sample error, plus what
            the method charges for narrow margins.
        divergence: the complexity in nats: D, a·KL, or the log-odds against the vote's counts.
        share: the part of δ that the bound's event received.
        n_draws: N.
        n_wrong: k, the number of wrong draws that counts as a loss.
        strength: B, the urn's concentration; None is the product prior P^N.
        slope: λ of Catoni's form; None is the kl form.
        radius: a bound on ‖q − p‖₁, for "near_prior".
        digest: of weights given to `certify`, since some of its bounds hold for others too.
        counts: (M,) how often each voter takes part, for "single_voter", "occam" and "drawn".
        posterior: (M,) the q that drew the counts, in multiples of 2⁻³².
        n_trials: R, the number of votes drawn.
        key: the random key of the draws, in hexadecimal.
        trial: which of the R draws this is.
        prior_rows: the rows that the prior was fitted on, which the bound leaves out.
        out_of_bag: whether each voter was judged on its held-out rows alone.
        means: (K, d) centres of the Gaussian posterior's components, for "gaussian".
        covariances: their covariances: (K,) isotropic, (K, d) diagonal or (K, d, d).
        mixture: (K,) their weights.
        stand_in: (M,) the weights of the stand-in, for "stand_in". It was fitted on `prior_rows`,
            and `loss` is its error on the others.
        n_unlabelled: the number of unlabelled rows.
        n_disagreements: on how many of them the vote and the stand-in differ, or either ties.
        unlabelled_fingerprint: a digest of the votes on them.
    """

    loss: float
    divergence: float
    share: float
    n_draws: int | None = None
    n_wrong: int | None = None
    strength: float | None = None
    slope: float | None = None
    radius: float | None = None
    digest: str | None = None
    counts: Integers | None = None
    posterior: Floats | None = None
    n_trials: int | None = None
    key: str | None = None
    trial: int | None = None
    prior_rows: Integers | None = None
    out_of_bag: bool = False
    means: Floats | None = None
    covariances: Floats | None = None
    mixture: Floats | None = None
    stand_in: Floats | None = None
    n_unlabelled: int | None = None
    n_disagreements: int | None = None
    unlabelled_fingerprint: str | None = None


@dataclass(frozen=True, kw_only=True)
class Part:
    """The bound on one of the rates that make up a risk.

    Attributes:
        rate: "error", "error_if_selected", "not_selected", "selected_and_wrong" or
            "not_selected_and_right". The selected rows are those that the vote answers, or those
            where it says the risk's class.
        label: the class whose rows are counted; None is every class.
        bound: the generalization bound on that rate.
        sample_rate: the rate on the counted units.
        n_units: how many rows, or groups, were counted.
        method: the argument that gave the bound, or "no_rows" for the bound 1 on no unit.
        evidence: the terms of the bound.
    """

    rate: str
    label: Label | None = None
    bound: float
    sample_rate: float
    n_units: int
    method: str
    evidence: Evidence


@dataclass(frozen=True, kw_only=True)
class Count:
    """The fields of a `Certificate` that depend on which rows are counted."""

    bound: float
    method: str
    evidence: Evidence
    parts: tuple[Part, ...] | None = None
    answered: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Copies(ComparedByValue):
    """The copies that raised a certificate's bound.

    Attributes:
        rows: the rows that the second count leaves out.
        unlabelled: the unlabelled rows that it leaves out, if there are any.
        counts: the bound on all rows, and that on the distinct ones. The certificate has the worse
            of each figure. A threshold passes its test on both, and records neither.
    """

    rows: Integers
    unlabelled: Integers | None = None
    counts: tuple[Count, ...] = ()
