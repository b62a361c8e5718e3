import base64
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure

import avgbound_jax as ab
from avgbound_jax import plots
from avgbound_jax._cli import page as pictures
from avgbound_jax._cli.page import render

MARKUP = "</td><script>alert(1)</script><img src=x> $x^$ {{ 7 * 7 }} &amp;"
PREDICTIONS = np.array([[1, 1, 1]] * 900 + [[0, 0, 1]] * 100)
VOTES = ab.hard_votes(np.array(["no", MARKUP])[PREDICTIONS], [MARKUP] * 1000)
CERT = ab.certify(VOTES, risk=ab.risks.class_error(MARKUP))


def page(others=(), **changes):
    arguments = {
        "title": MARKUP,
        "figures": {MARKUP: MARKUP},
        "classes": [{MARKUP: MARKUP}],
        "remarks": [MARKUP],
        "voters": ["light", "unused", MARKUP],
        "weights": np.array([0.25, 0, 0.75]),
        "command": ["avgbound", "verify", MARKUP],
    }
    text = render([CERT, *others], VOTES, **arguments | changes)
    return BeautifulSoup(text.encode(), "html.parser")


@pytest.fixture
def no_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)


def test_text_stays_text_and_nothing_is_loaded():
    found = page()
    assert found.select_one(".claim").text == str(CERT)
    assert found.text.count(MARKUP) == 9 + str(CERT).count(MARKUP)
    assert not found.select("script, a, iframe, object")
    sources = [tag.get("src") or tag["href"] for tag in found.select("[src], [href]")]
    assert len(sources) == 3
    assert all(source.startswith("data:") for source in sources)
    assert not any(b"alert" in base64.b64decode(s.partition(",")[2]) for s in sources)
    cells = [cell.text for cell in found.select("table")[-1].select("td")]
    assert cells == ["0.75", MARKUP, "0.25", "light"]


@pytest.mark.skipif(not shutil.which("bash") or os.name != "posix", reason="needs bash")
def test_a_shell_reads_the_command_back_word_for_word(no_matplotlib):
    words = [
        "a b",
        "it's",
        "$(echo x);`echo y`",
        "",
        "*",
        "new\nline\r",
        "é\u202e",
        "\udcff",
        MARKUP,
    ]
    command = page(command=["printf", r"%s\0", *words]).select_one("pre").text
    printed = subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout
    assert printed.split(b"\0")[:-1] == [os.fsencode(word) for word in words]


def test_without_matplotlib_or_a_saved_file_the_page_says_what_to_do(no_matplotlib):
    text = page(command=None, title="a\x1b\udcff", others=[ab.certify(VOTES)]).text
    assert str(ab.certify(VOTES)) in text
    assert "pip install matplotlib" in text
    assert "--out FILE.json" in text
    assert r"a\x1b\udcff" in text


def test_the_curve_is_left_out_where_it_would_not_hold(monkeypatch):
    monkeypatch.setattr(pictures, "_svg", lambda *_: "")
    bagged = ab.hard_votes(PREDICTIONS, [1] * 1000, heldout=np.ones((1000, 3), bool))
    assert [len(pictures.draw([ab.certify(v)], v)) for v in (VOTES, bagged)] == [3, 2]


def test_the_plot_draws_the_curve_in_order():
    curve = ab.selective_curve(VOTES, [1, 1, 1], [0.6, 0.2])
    ax = plots.selective_curve(curve, lead=0.6, ax=Figure().subplots())
    (bounds, errors, mark), (answered, sample) = (axis.lines for axis in ax.figure.axes)
    drawn = [line.get_ydata()[::-1] for line in (bounds, answered, errors, sample)]
    np.testing.assert_array_equal(drawn, curve[1:5])
    assert (bounds.get_xdata().tolist(), mark.get_xdata()[0]) == ([0.2, 0.6], 0.6)
    with pytest.raises(TypeError, match="must come from selective_curve"):
        plots.selective_curve(CERT)


def test_the_bar_of_a_cost_starts_from_its_sample_figure():
    cert = ab.certify(VOTES, risk=ab.risks.cost({MARKUP: 20}))
    ax = plots.certificate(cert, ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([2, 0, cert.bound - 2])
    assert "%" not in ax.texts[0].get_text()
