"""The study's figures and tables. Bounds are capped at 1, and bars are one standard deviation."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import avgbound_jax as ab

NAMES = {
    "theorem_1": "Theorem 1",
    "equation_23": "(23)",
    "exact": "exact form",
    "literature": "literature",
    "certificate": "certificate",
    "holdout": "hold-out",
    "test_error": "test error",
}
METHODS: tuple[str, ...] = ("AdaBoost", "maximum margin", "Gibbs", "MREC", "learn", "random forest")
METHODS += ("AdaBoost on its picks",)
COLOURS = dict(zip(NAMES, ["C7", "C5", "C4", "C1", "C0", "C2", "k"], strict=True))
CRITERIA = {
    "least_margin": "least margin",
    **{name: NAMES[name] for name in ("theorem_1", "equation_23", "exact", "certificate")},
    "test_error": "best on test",
}


def capped(results: pd.DataFrame) -> pd.DataFrame:
    return results.assign(**{name: results[name].clip(upper=1) for name in [*NAMES, "urn"]})


def choices(results: pd.DataFrame) -> pd.DataFrame:
    """For each split, the test error of the classical vote that each criterion picks.

    The broad votes leave out those that one good stump dominates.
    """

    def picked(votes: pd.DataFrame) -> pd.DataFrame:
        splits = votes.assign(least_margin=-votes.least_margin).groupby(["table", "seed"])
        return pd.DataFrame(
            {label: splits[name].idxmin().map(votes.test_error) for name, label in CRITERIA.items()}
        )

    votes = results[results.part.isin(["methods", "rounds", "candidates"])]
    votes = votes[~votes.method.isin(METHODS[4:])]
    narrow = (votes.method == "Gibbs") | ((votes.part == "rounds") & (votes.setting < 10))
    return pd.concat(
        {"all votes": picked(votes), "broad votes": picked(votes[~narrow])}, names=["among"]
    )


def ladder(results: pd.DataFrame) -> pd.DataFrame:
    """For each split, the bound after each tightening; the first four are on AdaBoost's weights."""
    splits = capped(results).set_index(["table", "seed"])
    boosted = splits.query("part == 'methods' and method == 'AdaBoost'")
    steps = {"(23)": boosted.equation_23, "exact tails": boosted.exact, "urn prior": boosted.urn}
    steps["cheaper shares"] = boosted.certificate
    steps["learned weights"] = splits.query("method == 'averaging'").certificate
    steps["drawn vote"] = splits.query("method == 'drawn'").certificate
    steps["searched counts"] = splits.query("part == 'methods' and method == 'learn'").certificate
    return pd.DataFrame(steps)


def crossings(results: pd.DataFrame) -> pd.DataFrame:
    """The least m tried at which each mean bound is below the majority class's error."""
    sizes = results[results.part == "sizes"]
    series = {NAMES[name]: (name, "AdaBoost") for name in ("theorem_1", "equation_23", "exact")}
    series |= {"certify": ("certificate", "AdaBoost"), "learn": ("certificate", "learn")}
    found = {}
    for label, (name, method) in series.items():
        means = sizes[sizes.method == method].groupby(["table", "n_rows"]).mean(numeric_only=True)
        below = means[means[name] < means.majority_error].reset_index()
        found[label] = below.groupby("table").n_rows.min()
    tables = sizes.groupby("table").agg(majority=("majority_error", "mean"), m=("n_rows", "max"))
    return tables.join(pd.DataFrame(found))


def summary(results: pd.DataFrame) -> dict[str, Any]:
    """The tables under their headings."""

    def over(part: str, *by: str) -> Any:
        """Each seed's mean over whatever `by` leaves out, with the deviation over the seeds."""
        groups = capped(results[results.part == part]).groupby([*by, "seed"], sort=False)
        means = groups[["kl", *NAMES]].mean().droplevel("seed")
        return known(means.rename(columns={"kl": "KL", **NAMES}))

    def known(table: pd.DataFrame) -> Any:
        """A table whose rows are labelled by the index, with an empty cell for each NaN."""
        rows = table.reset_index().to_dict("records")
        filled = [{name: x for name, x in row.items() if pd.notna(x)} for row in rows]
        return ab.results_table(filled, by=table.index.names)

    picked = choices(results)
    steps = ladder(results).mean().rename_axis("step").to_frame("mean bound")
    return {
        "Methods, mean over tables": over("methods", "method"),
        "Methods, by table": over("methods", "table", "method"),
        "AdaBoost by rounds": over("rounds", "setting"),
        "Votes drawn from AdaBoost's 100 rounds, by size": over("draws", "setting"),
        "Test error of the vote that each criterion picks": known(picked.groupby("among").mean()),
        "The same, by table": known(picked.groupby(["among", "table"]).mean()),
        "Each tightening in turn": known(steps),
        "Rows needed to beat the majority class": known(crossings(results)),
    }


def draw_figures(results: pd.DataFrame, folder: Path) -> None:
    panels = {"methods": _methods, "rounds": _rounds, "sizes": _sizes}
    for name, panel in panels.items():
        _by_table(capped(results), panel).savefig(folder / f"{name}.png", dpi=80)
    for name, frame, label in (
        ("choices", choices(results), "test error"),
        ("tightenings", ladder(results).assign(among=""), "bound"),
    ):
        figure = _by_table(frame.reset_index(), _columns)
        figure.supylabel(label)
        figure.savefig(folder / f"{name}.png", dpi=80)


def _by_table(frame: pd.DataFrame, panel: Callable[[Axes, pd.DataFrame], None]) -> Figure:
    tables = frame.groupby("table", sort=False)
    width = min(len(tables), 4)
    height = math.ceil(len(tables) / width)
    figure = Figure((max(3.4 * width, 7), 2.9 * height + 0.6), layout="constrained")
    for index, (name, part) in enumerate(tables):
        axis = figure.add_subplot(height, width, index + 1)
        axis.set_title(str(name), parse_math=False)
        panel(axis, part)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside upper center", ncols=2 * max(width, 2))
    return figure


def _errorbar(axis: Axes, frame: pd.DataFrame, by: str, name: str, **style: Any) -> None:
    groups = frame.groupby(by)[name]
    style = {"label": NAMES[name], "color": COLOURS[name], "marker": "."} | style
    axis.errorbar(groups.mean().index, groups.mean(), groups.std().fillna(0), **style)


def _methods(axis: Axes, frame: pd.DataFrame) -> None:
    frame = frame[frame.part == "methods"]
    places = frame.method.map(METHODS.index)
    for index, name in enumerate(NAMES):
        _errorbar(axis, frame.assign(x=places + (index - 3) / 12), "x", name, linestyle="none")
    axis.set_xticks(range(len(METHODS)), METHODS, rotation=30, ha="right")


def _rounds(axis: Axes, frame: pd.DataFrame) -> None:
    for name in ("certificate", "test_error"):
        _errorbar(axis, frame[frame.part == "rounds"], "setting", name)
        label = f"{NAMES[name]}, g drawn from 100 rounds"
        _errorbar(axis, frame[frame.part == "draws"], "setting", name, linestyle=":", label=label)
    axis.set(xscale="log", xlabel="rounds, or size of g")


def _sizes(axis: Axes, frame: pd.DataFrame) -> None:
    boosted, learned = (
        frame.query(f"part == 'sizes' and method == '{m}'") for m in ("AdaBoost", "learn")
    )
    for name in ("theorem_1", "equation_23", "exact", "certificate", "test_error"):
        _errorbar(axis, boosted, "n_rows", name)
    _errorbar(axis, learned, "n_rows", "certificate", label="learn", color="C3")
    axis.axhline(frame.majority_error.mean(), color="k", linestyle=":", label="majority class")
    axis.set(xscale="log", xlabel="rows m")
    axis.tick_params(which="minor", labelbottom=False)


def _columns(axis: Axes, frame: pd.DataFrame) -> None:
    series = frame.set_index(["table", "seed", "among"])
    places = np.arange(series.shape[1])
    for index, (label, values) in enumerate(series.groupby("among")):
        spread = values.std().fillna(0)
        axis.errorbar(places + index / 6, values.mean(), spread, fmt=".", capsize=3, label=label)
    axis.set_xticks(places, series.columns, rotation=35, ha="right")
