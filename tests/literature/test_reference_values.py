"""Against the outputs of the authors' own code. A row with a warning is that code's error."""

import json
from math import sqrt

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import avgbound_jax as ab
import oracles
from avgbound_jax.bounds.published.margin import bound_from_margin_loss
from avgbound_jax.primitives.tails import dirichlet_divergence

pytestmark = pytest.mark.usefixtures("strict")

SIZE = 10**6


def terms(x):
    return float(x["KL"]), x.get("m", x.get("n")), x["delta"]


def first_order_with_xi(x):
    delta = x["delta"] * 2 * sqrt(x["m"]) / oracles.xi(x["m"])
    return ab.first_order_bound(x["gibbs"], float(x["KL"]), x["m"], delta)


def counting(bound):
    def call(x):
        margins = (np.arange(SIZE) >= round(x["margin_error"] * x["m"])).astype(float)
        return bound(margins, x["M"], 2 * x["gamma"], x["delta"], mask=np.arange(SIZE) < x["m"])

    return call


def dirichlet_with_their_exponent(x):
    """Their unproven ε is ours at √2 times the threshold; L(θ) is given, so nothing else moves."""
    q = np.array(x["theta"])
    theta, k, m, delta = map(jnp.float64, (sqrt(8) * x["gamma"], x["K"], x["m"], x["delta"]))
    divergence = jax.jit(dirichlet_divergence)(q, k, np.ones_like(q) / len(q))
    return bound_from_margin_loss(float(x["margin_error"]), theta, k, divergence, m, np.log(delta))


CALLS = {
    "germain.pac_bound_0": first_order_with_xi,
    "germain.pac_bound_1": lambda x: ab.c_bound(x["gibbs"], x["disagreement"], *terms(x)),
    "germain.pac_bound_2": lambda x: ab.joint_c_bound(x["gibbs"], x["disagreement"], *terms(x)),
    "mvb.PBkl": lambda x: ab.first_order_bound(x["gibbs"], *terms(x)),
    "mvb.lamb": lambda x: ab.first_order_lambda_bound(x["gibbs"], *terms(x)),
    "mvb.TND": lambda x: ab.tandem_bound(x["tandem"], *terms(x)),
    "mvb.DIS": lambda x: ab.disagreement_bound(
        x["gibbs"], x["disagreement"], *terms(x), n_pair_rows=x["n2"]
    ),
    "mvb.CCTND": lambda x: ab.chebyshev_cantelli_bound(
        x["gibbs"], x["tandem"], *terms(x), mu=float(x["mu"]), n_pair_rows=x["n2"]
    ),
    "dirichlet.kth_margin_bound": counting(ab.kth_margin_bound),
    "dirichlet.improved_bg_bound": counting(ab.biggs_guedj_bound),
    "dirichlet.margin_bound": dirichlet_with_their_exponent,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_reference_rows(shared, x64, name):
    for row in json.loads((shared / "reference_values.json").read_text())[name]["rows"]:
        inputs = {
            k: float(v) if k in ("gibbs", "disagreement") else v for k, v in row["inputs"].items()
        }
        found = float(CALLS[name](inputs))
        expected = row.get("independent_supremum", 1 if "warning" in row else row["output"])
        if name == "dirichlet.margin_bound" and inputs["K"] == 4:
            expected = 0.9584  # Their code gives up at a divergence of 0; K = 4.001 gives 0.9582.
        searched = name == "germain.pac_bound_2" or inputs.get("K") == 4
        if expected == 1:  # Some of the codes stop at 1.
            found = min(found, 1)
        assert found == pytest.approx(expected, rel=1e-4 if searched else 1e-7, abs=5e-9), row
        assert name != "germain.pac_bound_2" or found >= expected - 1e-12
