"""One self-contained page about a certificate, for a reviewer."""

import base64
import io
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np

from avgbound_jax import __version__, plots
from avgbound_jax._support import MissingExtraError, require
from avgbound_jax._text import printable
from avgbound_jax._types import Floats
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.curve import selective_curve
from avgbound_jax.certificates.votes.ballots import Votes

_PARTS = (
    "The bound is the figure on the counted rows, plus any charge for narrow margins, plus the "
    "price of complexity and confidence, which falls as rows are added."
)
_MARGINS = (
    "A row's margin is the weight of its true class less that of all the others. This curve is "
    "measured on the rows, and is not certified."
)
_CURVE = (
    "The vote could answer only where its top class leads the next by enough. The solid lines hold "
    "for all leads at once, so they are looser than a bound for one lead and a fixed vote. They "
    "are a separate claim, which the command below does not check."
)


class Picture(NamedTuple):
    """A plot as SVG in base 64, with its name and how to read it."""

    name: str
    caption: str
    svg: str


def draw(certificates: Sequence[Certificate], votes: Votes) -> list[Picture]:
    """The plots that suit one vote's claims. Raises `MissingExtraError` without matplotlib."""
    cert, named = certificates[0], {f"claim {i}": c for i, c in enumerate(certificates, 1)}
    svg = _svg(lambda ax: plots.certificate(named, ax=ax), 1.3 + 0.4 * len(named))
    pictures = [Picture("The parts of the bound", _PARTS, svg)]
    if votes.kind == "hard" and np.count_nonzero(cert.weights) == 1:
        return pictures  # Every lead is 1.
    svg = _svg(lambda ax: plots.margins(votes.margins(cert.weights), ax=ax), 3.2)
    pictures.append(Picture("The distribution of the margins", _MARGINS, svg))
    # The curve counts every row, so neither a voter nor the prior may have seen one.
    unseen = votes.heldout is None and cert.evidence.prior_rows is None
    if unseen and (cert.risk is None or cert.risk.abstains):
        curve = selective_curve(votes, cert.weights, prior=cert.prior, delta=cert.delta)
        lead = cert.risk.lead if cert.risk else None
        svg = _svg(lambda ax: plots.selective_curve(curve, lead=lead, ax=ax), 4)
        pictures.append(Picture("The error and the fraction answered, by lead", _CURVE, svg))
    return pictures


def _svg(plot: Callable[[Any], object], height: float) -> str:
    """Draws with no window and none of the user's settings, so that equal runs give equal pages."""
    style, file = require("matplotlib.style", "plot"), io.BytesIO()
    with style.context(["default", {"svg.hashsalt": "avgbound"}]):
        figure = require("matplotlib.figure", "plot").Figure((8, height), layout="constrained")
        plot(figure.subplots())
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return base64.b64encode(file.getvalue()).decode()


def render(
    certificates: Sequence[Certificate],
    votes: Votes,
    *,
    title: str,
    figures: Mapping[str, str],
    classes: Sequence[Mapping[str, Any]] = (),
    remarks: Sequence[str] = (),
    voters: Sequence[str],
    weights: Floats,
    command: Sequence[str] | None,
) -> str:
    """The page's HTML. Every argument is shown as text, and the page loads nothing.

    Args:
        certificates: one for each risk of the same vote.
        votes: the votes that they were made for.
        title: the name of the file that they came from.
        figures: the name and the text of each figure beside the bound.
        classes: a row for each class, whose keys head the columns.
        remarks: what the reader should know before quoting the bound.
        voters: the voters' names or rules.
        weights: their weights. Every voter that has weight is listed.
        command: the words of the command that verifies the certificate; None if it is not saved.
    """
    try:
        pictures, no_plots = draw(certificates, votes), None
    except MissingExtraError as error:
        pictures, no_plots = [], error
    heaviest = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(str(value)),
    )
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        cert=certificates[0],
        certificates=certificates,
        by_class=all(c.risk and c.risk.by_class for c in certificates),
        title=title,
        figures=figures,
        classes=classes,
        remarks=dict.fromkeys(remarks),
        plots=pictures,
        no_plots=no_plots,
        rules=[(weights[j], voters[j]) for j in heaviest],
        command=" ".join(map(_quoted, command or ())),
        version=__version__,
    )


def _quoted(word: str) -> str:
    """One word for a shell. A word with a character that a page cannot show is given as bytes."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
