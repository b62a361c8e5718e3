import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure

import avgbound_jax as ab
from avgbound_jax import plots

RESULTS = np.array([[1.0, 2.0], [3.0, 2.0], [5.0, 8.0]])


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_margins_draws_the_margin_loss(ax):
    assert plots.margins([0.5, -0.25, 0.5, 1.0], theta=0.5, label="vote", ax=ax) is ax
    curve, _, mark = ax.lines
    assert curve.get_xydata().tolist() == [[-1, 0], [-0.25, 0.25], [0.5, 0.75], [1, 1], [1, 1]]
    assert curve.get_drawstyle() == "steps-post"
    assert mark.get_xydata().tolist() == [[0.5, 0.75]]
    assert legend(ax) == ["vote"]


def test_grid_marks_its_lowest_cell_whatever_the_order(ax):
    grid = np.array([[0.9, 0.2, np.nan], [np.inf, 0.4, 0.5]])
    plots.bound_grid(grid, [0.3, 0.1], [1, 100, 10], paper_n_draws=[5, 50], ax=ax)
    paper, lowest = ax.lines
    assert paper.get_xydata().tolist() == [[0.1, 50], [0.3, 5]]
    assert lowest.get_xydata().tolist() == [[0.3, 100]]
    assert ax.collections[0].get_array().tolist() == [[2, 0.9], [0.5, None], [0.4, 0.2]]
    assert legend(ax)[1] == "0.2 at θ = 0.3, N = 100"
    ax.figure.draw_without_rendering()


def test_a_grid_of_one_useless_cell(ax):
    plots.bound_grid([[3.0]], [0.5], [4], ax=ax).figure.draw_without_rendering()
    assert legend(ax) == ["3 at θ = 0.5, N = 4"]


@pytest.mark.parametrize(("spread", "scale"), [("std", 1), ("sem", 3**-0.5)])
@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: {"a": x}, lambda x: ab.summarize({"a": x})]
)
def test_sweep_draws_means_and_bars(ax, wrap, spread, scale):
    plots.sweep([10, 20], wrap(RESULTS), spread=spread, ax=ax)
    line, _, (bars,) = ax.containers[0]
    np.testing.assert_allclose(line.get_xydata(), [[10, 3], [20, 4]])
    np.testing.assert_allclose(bars.get_segments()[0][:, 1], [3 - 2 * scale, 3 + 2 * scale], 1e-6)


@pytest.mark.parametrize("x", [[30, 4], "rows"])
@pytest.mark.parametrize(
    ("nest", "names"),
    [
        (lambda by: by, None),
        (lambda by: {m: {"kl": seeds} for m, seeds in by.items()}, ["kl"]),
        (lambda by: {m: [{"kl": one} for one in seeds] for m, seeds in by.items()}, ["kl"]),
        (lambda by: {("a", m): {"kl": seeds} for m, seeds in by.items()}, ["a, kl"]),
        (lambda by: {k: {m: {"kl": by[m]} for m in by} for k in "ab"}, ["a, kl", "b, kl"]),
    ],
)
def test_sweep_draws_a_sweep_for_each_key(ax, x, nest, names):
    plots.sweep(x, nest({30: np.array([1.0, 3, 5]), 4: np.array([6.0, 8])}), ax=ax)
    line, _, (bars,) = ax.containers[-1]
    np.testing.assert_allclose(line.get_xydata(), [[4, 7], [30, 3]])
    np.testing.assert_allclose(bars.get_segments()[1][:, 1], [1, 5])
    assert (ax.get_legend() and legend(ax)) == names


def test_names_stay_text(ax):
    plots.sweep([1, 2], {r"$\broken{$": RESULTS, "_hidden": RESULTS}, ax=ax)
    ax.figure.draw_without_rendering()
    assert len(legend(ax)) == 2


@pytest.fixture(scope="module")
def cert():
    predictions = np.random.default_rng(0).random((500, 9)) < 0.75
    return ab.certify(ab.hard_votes(predictions, np.ones(500, bool)), np.arange(1.0, 10))


def test_a_certificates_parts_add_up_to_its_bound(ax, cert):
    seen_by_the_prior = dataclasses.replace(cert, sample_error=0.9)
    plots.certificate({"plain": cert, "odd": seen_by_the_prior}, ax=ax)
    widths = np.array([[bar.get_width() for bar in part] for part in ax.containers])
    np.testing.assert_allclose(
        widths[:, 0].cumsum(), [cert.sample_error, cert.evidence.loss, cert.bound]
    )
    assert (widths >= 0).all()
    assert widths[:, 1].sum() == pytest.approx(cert.bound)
    assert legend(ax) == ["sample error", "margin", "complexity"]


def test_without_an_axis_each_plot_gets_a_new_figure(cert):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    first, second = plots.certificate(cert), plots.margins([0.5])
    assert first.figure is not second.figure
    plt.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plots.margins([]), "non-empty"),
        (lambda: plots.margins([np.nan]), r"\[-1, 1\]"),
        (lambda: plots.bound_grid(np.ones((3, 2)), [1, 2], [1, 2, 3]), "shape"),
        (lambda: plots.bound_grid([[np.nan]], [1], [1]), "NaN"),
        (lambda: plots.sweep([1, 2], RESULTS.T), "length 2"),
        (lambda: plots.sweep([1, 2], RESULTS, spread="mean"), "spread"),
        (lambda: plots.sweep([1, 2], {m: {"a": np.ones(3)} for m in (1, 5)}), "x as keys"),
        (lambda: plots.certificate(0.5), "Certificate"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_named_axis_serves_the_plot_and_the_table(ax):
    results = {"m": np.tile([10, 100], (3, 1)), "bound": RESULTS}
    plots.sweep("m", results, ax=ax)
    assert (ax.get_xlabel(), legend(ax)) == ("m", ["bound"])
    assert ax.lines[0].get_xydata().tolist() == [[10, 3], [100, 4]]
    frame = ab.results_table(results, by="m").to_frame()
    assert frame[["m", "mean", "n_seeds"]].to_numpy().tolist() == [[10, 3, 3], [100, 4, 3]]
    with pytest.raises(ValueError, match="'bound' must have the same values for every seed"):
        plots.sweep("bound", results, ax=ax)
    with pytest.raises(ValueError, match="x names 'n'"):
        plots.sweep("n", results, ax=ax)
    with pytest.raises(ValueError, match="'kl' must have the labels' shape"):
        ab.results_table(results | {"kl": np.ones(3)}, by="m")


def test_running_bound_draws_the_path_above_the_mean(ax):
    losses = np.arange(1000) % 10 == 9
    bounds, means = (line.get_ydata() for line in plots.running_bound(losses, ax=ax).lines)
    assert (bounds[-1], means[-1]) == pytest.approx((0.139, 0.1), abs=5e-4)
    assert (bounds > means).all()
