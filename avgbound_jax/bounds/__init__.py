"""Bounds as pure functions, one theorem a function: the paper's, the published ones, and grids.

To read the paper in code, start with `paper.py`, and then `exact.py`, which tightens it.
"""

from typing import TYPE_CHECKING

from avgbound_jax._support import lazy_exports

__all__ = [
    "averaging_bound", "averaging_objective", "bennett_bound", "best_bound", "betting_bound",
    "biggs_guedj_bound", "bound_grid", "c_bound", "catoni_bound", "chebyshev_cantelli_bound",
    "check_proof", "clopper_pearson_bound", "cross_fitted_bound", "declare",
    "dirichlet_margin_bound", "disagreement_bound", "entropy_bound", "exact_averaging_bound",
    "first_order_bound", "first_order_lambda_bound", "fixed_averaging_bound", "joint_c_bound",
    "kth_margin_bound", "margin_bound", "occam_bound", "pac_bayes_bound", "pac_bayes_kl_bound",
    "paper_n_draws", "partition_bound", "running_bound", "split_kl_bound",
    "stochastic_dirichlet_bound", "tandem_bound", "unexpected_bernstein_bound", "urn_bound_grid",
    "vote_risks",
]  # fmt: skip

if TYPE_CHECKING:
    from avgbound_jax.bounds.contracts import declare
    from avgbound_jax.bounds.exact import exact_averaging_bound, urn_bound_grid
    from avgbound_jax.bounds.grid import best_bound, bound_grid
    from avgbound_jax.bounds.means import (
        betting_bound,
        catoni_bound,
        clopper_pearson_bound,
        pac_bayes_kl_bound,
        running_bound,
    )
    from avgbound_jax.bounds.paper import (
        averaging_bound,
        entropy_bound,
        fixed_averaging_bound,
        margin_bound,
        occam_bound,
        pac_bayes_bound,
        paper_n_draws,
    )
    from avgbound_jax.bounds.proof import check_proof
    from avgbound_jax.bounds.published.cross_fitted import cross_fitted_bound
    from avgbound_jax.bounds.published.first_order import (
        first_order_bound,
        first_order_lambda_bound,
        partition_bound,
        vote_risks,
    )
    from avgbound_jax.bounds.published.margin import (
        biggs_guedj_bound,
        dirichlet_margin_bound,
        kth_margin_bound,
        stochastic_dirichlet_bound,
    )
    from avgbound_jax.bounds.published.offset import (
        bennett_bound,
        split_kl_bound,
        unexpected_bernstein_bound,
    )
    from avgbound_jax.bounds.published.second_order import (
        c_bound,
        chebyshev_cantelli_bound,
        disagreement_bound,
        joint_c_bound,
        tandem_bound,
    )
    from avgbound_jax.bounds.smooth import averaging_objective
else:
    __getattr__, __dir__ = lazy_exports(__name__)
