"""Plots of margins, grids, sweeps and certificates.

Each draws on the matplotlib axis `ax`, or on a new figure, and returns the axis. Labels are shown
as given, not as mathtext.
"""

from collections import defaultdict
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from avgbound_jax._support import require
from avgbound_jax.certificates.certificate import Certificate
from avgbound_jax.certificates.curve import SelectiveCurve
from avgbound_jax.certificates.evidence import confidence, figure
from avgbound_jax.risks import ERROR, Rate, combined

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from avgbound_jax.compression import PickedBound
    from avgbound_jax.sweeps.summary import Summary

Lines = dict[Any, tuple[np.ndarray, "Summary"]]
"""Under each line's name, its values of x and the statistics at each."""


def given_or_new(ax: "Axes | None", height: float = 4) -> "Axes":
    if ax is not None:
        return ax
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]


def cell_edges(centres: np.ndarray, lone_half_width: float) -> np.ndarray:
    """The edges of the cells round sorted `centres`."""
    halves = np.diff(centres) / 2 if len(centres) > 1 else np.array([lone_half_width])
    inner = centres[:-1] + np.diff(centres) / 2
    return np.concatenate([centres[:1] - halves[0], inner, centres[-1:] + halves[-1]])


def literal(label: Any) -> str | None:
    """Matplotlib reads $…$ as mathtext, and keeps a label that starts with _ out of legends."""
    if label is None:
        return None
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def vector(name: str, value: ArrayLike, length: int | None = None) -> np.ndarray:
    array = np.asarray(value, float)
    if array.ndim != 1 or array.size == 0 or length not in (None, array.size):
        wanted = "a non-empty vector" if length is None else f"a vector of length {length}"
        raise ValueError(f"{name} must be {wanted}, got shape {array.shape}")
    return array


def with_legend(ax: "Axes") -> "Axes":
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small")
    return ax


__all__ = [
    "bound_grid", "certificate", "margins", "picks", "running_bound", "selective_curve", "sweep",
]  # fmt: skip


def margins(
    margins: ArrayLike,
    *,
    theta: float | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The margin distribution L(θ): the fraction of rows whose margin is at most θ.

    Args:
        margins: (m,) margins in [-1, 1].
        theta: a threshold to mark on the curve.
        label: the curve's name in the legend.
        ax: the axis to draw on.

    Returns:
        The axis that was drawn on.
    """
    values = np.sort(vector("margins", margins))
    if not (abs(values) <= 1 + 1e-5).all():
        raise ValueError("margins must lie in [-1, 1]")
    ax, steps = given_or_new(ax), np.concatenate([[-1], np.unique(values.clip(-1, 1)), [1]])
    fractions = np.searchsorted(values.clip(-1, 1), steps, side="right") / len(values)
    (curve,) = ax.step(steps, fractions, where="post", label=literal(label))
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    if theta is not None:
        ax.plot(theta, (values <= float(theta)).mean(), "o", color=curve.get_color())
    ax.set(xlabel="margin θ", ylabel="fraction of rows with margin ≤ θ", xlim=(-1.02, 1.02))
    return with_legend(ax)


def bound_grid(
    grid: ArrayLike,
    thetas: ArrayLike,
    n_draws: ArrayLike,
    *,
    paper_n_draws: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A heat map of a bound over (θ, N), with its lowest cell marked and those above 1 in grey.

    Args:
        grid: (len(thetas), len(n_draws)) bounds, as `avgbound_jax.bound_grid` gives them.
        thetas: the grid's θ.
        n_draws: the grid's N.
        paper_n_draws: an N for each θ to draw as a line, from `avgbound_jax.paper_n_draws`.
        ax: the axis to draw on.

    Returns:
        The axis that was drawn on.
    """
    grid, x, y = np.asarray(grid, float), vector("thetas", thetas), vector("n_draws", n_draws)
    if grid.shape != (len(x), len(y)):
        raise ValueError(
            f"grid must have shape (thetas, n_draws) = {len(x), len(y)}, got {grid.shape}"
        )
    if not (grid > 0).any():
        raise ValueError("grid must hold a positive bound, but every cell is NaN or at most 0")
    ax, mpl = given_or_new(ax), require("matplotlib", "plot")
    row, column = np.unravel_index(np.nanargmin(grid), grid.shape)
    cells = ax.pcolormesh(
        cell_edges(np.sort(x), 0.05),
        np.exp(cell_edges(np.log(np.sort(y)), 0.5)),
        np.minimum(grid, 2)[np.ix_(x.argsort(), y.argsort())].T,
        norm=mpl.colors.LogNorm(min(grid[grid > 0].min(), 0.5), 1),
        cmap=mpl.colormaps["viridis"].with_extremes(over="0.88"),
    )
    ax.set(xlabel="margin θ", ylabel="draws N", yscale="log")
    ax.autoscale_view(tight=True)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    bar = ax.figure.colorbar(cells, ax=ax, extend="max", label="bound", format="%g")
    bar.set_ticks(mpl.ticker.LogLocator(subs=(1, 2, 5), numticks=99))
    bar.ax.yaxis.set_minor_formatter(mpl.ticker.NullFormatter())
    if paper_n_draws is not None:
        line = vector("paper_n_draws", paper_n_draws, len(x))[x.argsort()]
        ax.plot(np.sort(x), line, "--", color="tab:orange", label="the paper's N")
    lowest = f"{grid[row, column]:.3g} at θ = {x[row]:.3g}, N = {y[column]:g}"
    ax.plot(x[row], y[column], "*", color="tab:red", markeredgecolor="w", ms=14, label=lowest)
    return with_legend(ax)


def sweep(
    x: ArrayLike | str,
    results: Any,
    *,
    spread: Literal["std", "sem"] = "std",
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The mean over seeds at each x, with error bars.

    Args:
        x: the values swept, such as sample sizes; or a name for them, which is the field of
            `results` that holds them, unless they are its keys.
        results: a (seeds, len(x)) array, a mapping from names to such arrays, or the `Summary` of
            either; or a mapping from each x to its sweep, nested as for `results_table`.
        spread: bars of one standard deviation ("std") or one standard error ("sem").
        label: the name of a lone array's line in the legend.
        ax: the axis to draw on.

    Returns:
        The axis that was drawn on.
    """
    if spread not in ("std", "sem"):
        raise ValueError(f"spread must be 'std' or 'sem', got {spread!r}")
    lines = (_lines_of_arrays if _holds_x_as_an_axis(results) else _lines_by_key)(x, results, label)
    ax = given_or_new(ax)
    for name, (places, line) in lines.items():
        bars = np.asarray(getattr(line, spread))
        errors = None if np.isnan(bars).all() else bars
        ax.errorbar(places, line.mean, errors, marker="o", ms=3, capsize=2, label=literal(name))
    if isinstance(x, str):
        ax.set_xlabel(literal(x) or "")
    return with_legend(ax)


def running_bound(
    losses: ArrayLike, delta: float = 0.05, *, label: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """A fixed classifier's anytime bound as its rows arrive, above its dotted mean loss so far.

    Args:
        losses: (m,) in [0, 1] or booleans, in the order in which the rows arrived.
        delta: the chance that the line is ever below the true mean.
        label: the line's name in the legend.
        ax: the axis to draw on.

    Returns:
        The axis that was drawn on.
    """
    from avgbound_jax.bounds import means  # It loads JAX.

    values = vector("losses", losses)
    bounds, rows = means.running_bound(values, delta), np.arange(1, len(values) + 1)
    ax = given_or_new(ax)
    (line,) = ax.plot(rows, bounds, label=literal(label))
    ax.plot(rows, values.cumsum() / rows, ":", color=line.get_color())
    ax.set(xlabel="rows so far", ylabel=f"anytime bound, at {confidence(delta)} confidence")
    ax.set(xscale="log", ylim=(0, 1.02))
    return with_legend(ax)


def picks(found: "PickedBound", *, ax: "Axes | None" = None) -> "Axes":
    """Each setting's bound against its picks, above its dotted errors, with the kept stop marked.

    Args:
        found: one result of `compression.pick`.
        ax: the axis to draw on.

    Returns:
        The axis that was drawn on.
    """
    if not hasattr(found, "path") or np.ndim(found.bound):
        raise TypeError("found must be one result of compression.pick")
    ax, n_rows = given_or_new(ax), np.sum(found.counted)
    for setting, (n_picks, errors, bounds) in enumerate(zip(*found.path, strict=True)):
        (line,) = ax.plot(n_picks, bounds, label=f"setting {setting}")
        ax.plot(n_picks, errors / n_rows, ":", color=line.get_color())
    ax.plot(np.sum(found.picked), found.bound, "ko")
    ax.set(xlabel="rows picked", ylabel="bound, and share of other rows wrong")
    ax.set(xscale="log", yscale="log")
    return with_legend(ax)


def certificate(
    certificates: Certificate | Mapping[str, Certificate], *, ax: "Axes | None" = None
) -> "Axes":
    """What a certificate is made of, as a bar; several are given as a mapping from their names.

    The parts are the sample error, the charge for narrow margins, and the price of complexity and
    confidence. They add up to the bound.

    Args:
        certificates: one certificate, or a mapping from names to certificates.
        ax: the axis to draw on.

    Returns:
        The axis that was drawn on.
    """
    if isinstance(certificates, Certificate):
        certificates = {certificates.method: certificates}
    named = dict(certificates) if isinstance(certificates, Mapping) else {}
    if not named or not all(isinstance(c, Certificate) for c in named.values()):
        raise TypeError("certificates must be a Certificate, or a mapping from names to them")
    ends = np.array([[0, c.sample_risk, _loss(c), c.bound] for c in named.values()])
    # The sample error may count rows that the bound does not, and a bound stops at 1.
    ends = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    ax, rows = given_or_new(ax, height=1.4 + 0.5 * len(named)), np.arange(len(named))
    has_risk = any(c.risk for c in named.values())
    parts = "sample risk" if has_risk else "sample error", "margin", "complexity"
    for i, part in enumerate(parts):
        bars = ax.barh(rows, ends[:, i + 1] - ends[:, i], 0.6, ends[:, i], label=part)
    ax.bar_label(bars, [figure(c.risk, c.bound) for c in named.values()], padding=4)
    ax.set_yticks(rows, [literal(name) or "" for name in named])
    ax.set_xlabel("risk" if has_risk else "error rate")
    ax.set(xlim=(0, 1.18 * ends.max()), ylim=(len(named) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def selective_curve(
    curve: SelectiveCurve, *, lead: float | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The certified error where a vote answers, and the fraction that it answers, by the lead.

    Solid lines are bounds, which hold for all leads at once. Dotted lines are the sample's figures.

    Args:
        curve: the result of `avgbound_jax.selective_curve`.
        lead: a lead to mark.
        ax: the axis to draw the error on. The fraction answered has a twin axis on its right.

    Returns:
        The axis of the error.
    """
    if not isinstance(curve, SelectiveCurve):
        raise TypeError(f"curve must come from selective_curve, got {type(curve).__name__}")
    ax, order = given_or_new(ax), np.argsort(curve.leads)
    twin, leads, marker = ax.twinx(), curve.leads[order], "o" if len(order) <= 20 else ""
    lines = []
    for axis, color, name, side, bounds, sample in (
        (ax, "tab:red", "error where it answers", "most", curve.bounds, curve.sample_errors),
        (twin, "tab:blue", "fraction answered", "least", curve.answered, curve.sample_answered),
    ):
        style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 3}
        lines += axis.plot(leads, bounds[order], label=f"{name}, at {side}", **style)
        lines += axis.plot(leads, sample[order], ":", label="on the sample", **style)
        axis.set_ylabel(name, color=color)
        axis.yaxis.set_major_formatter(require("matplotlib.ticker", "plot").PercentFormatter(1))
    if lead is not None:
        ax.axvline(lead, color="0.5", linewidth=0.8)
    # The bound rises to 1 where few rows are answered, which would flatten the part that matters.
    top = min(1.5 * curve.bounds[order[0]], 1.02)
    ax.set(xlabel=f"least lead (bounds at {confidence(curve.delta)} confidence)", ylim=(0, top))
    twin.set(xlim=(0, 1.01), ylim=(0, 1.02))
    ax.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _loss(cert: Certificate) -> float:
    """The bound with no price for complexity or confidence."""
    if not cert.parts:
        return cert.evidence.loss
    losses = [part.evidence.loss for part in cert.parts]
    return float(combined(cert.risk or ERROR, [Rate(p.rate) for p in cert.parts], losses)[0])


def _holds_x_as_an_axis(results: Any) -> bool:
    """Whether the results are arrays over seeds and x, and not a sweep for each x."""
    if not isinstance(results, Mapping):
        return True
    return not any(isinstance(x, Mapping | tuple) or np.ndim(x) == 1 for x in results.values())


def _lines_of_arrays(x: ArrayLike | str, results: Any, label: str | None) -> Lines:
    from avgbound_jax.sweeps.summary import Summary, summarize  # It loads JAX.

    if not isinstance(results, Summary):
        named = results if isinstance(results, Mapping) else {label: results}
        lines = {name: summarize(np.asarray(values)) for name, values in named.items()}
    elif isinstance(results.mean, Mapping):
        lines = {name: Summary(*(part[name] for part in results)) for name in results.mean}
    else:
        lines = {label: results}
    if isinstance(field := x, str):
        if field not in lines:
            raise ValueError(f"x names {field!r}, but the results are {list(lines)}")
        x, deviations, _ = lines.pop(field)
        if (np.asarray(deviations) > 1e-5 * np.abs(x)).any():
            raise ValueError(f"{field!r} must have the same values for every seed")
    places = vector("x", x)
    for line in lines.values():
        vector("each seed's results", line.mean, len(places))
    return {name: (places, line) for name, line in lines.items()}


def _lines_by_key(x: ArrayLike | str, results: Mapping, label: str | None) -> Lines:
    """One level of keys holds x. The other levels and the measures name the lines."""
    from avgbound_jax.sweeps.summary import Summary, observations, summarize

    if not any(isinstance(sweep, Mapping | tuple | list) for sweep in results.values()):
        results = {key: {label or "": sweep} for key, sweep in results.items()}
    found = list(observations(results, None, {}))
    wanted = None if isinstance(x, str) else set(np.float32(vector("x", x)).flat)
    for level in found[0].labels if found else ():
        keys: set[Any] = {one.labels.get(level) for one in found}
        numeric = all(isinstance(key, Real) for key in keys)
        if numeric and wanted in (None, set(map(np.float32, keys))):
            break
    else:
        raise ValueError(f"one level of the results must have the values of x as keys, got {x!r}")
    seeds: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for one in found:
        others = [str(key) for name, key in one.labels.items() if name != level]
        seeds[", ".join([*others, one.column])][one.labels[level]].append(one.value)
    lines = {}
    for name, by_x in seeds.items():
        points = [summarize(np.array(by_x[place])) for place in sorted(by_x)]
        lines[name or None] = np.array(sorted(by_x), float), Summary(*np.transpose(points))
    return lines
