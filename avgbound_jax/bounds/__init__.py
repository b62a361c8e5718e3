"""Bounds as pure functions, one theorem a function: the paper's, the published ones, and grids.

To read the paper in code, start with `paper.py`, and then `exact.py`, which tightens it.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .contracts import declare as declare
    from .exact import exact_averaging_bound as exact_averaging_bound
    from .exact import urn_bound_grid as urn_bound_grid
    from .grid import best_bound as best_bound
    from .grid import bound_grid as bound_grid
    from .means import betting_bound as betting_bound
    from .means import catoni_bound as catoni_bound
    from .means import clopper_pearson_bound as clopper_pearson_bound
    from .means import pac_bayes_kl_bound as pac_bayes_kl_bound
    from .means import running_bound as running_bound
    from .paper import averaging_bound as averaging_bound
    from .paper import entropy_bound as entropy_bound
    from .paper import fixed_averaging_bound as fixed_averaging_bound
    from .paper import margin_bound as margin_bound
    from .paper import occam_bound as occam_bound
    from .paper import pac_bayes_bound as pac_bayes_bound
    from .paper import paper_n_draws as paper_n_draws
    from .picked import compression_bound as compression_bound
    from .proof import check_proof as check_proof
    from .published.cross_fitted import cross_fitted_bound as cross_fitted_bound
    from .published.first_order import first_order_bound as first_order_bound
    from .published.first_order import first_order_lambda_bound as first_order_lambda_bound
    from .published.first_order import partition_bound as partition_bound
    from .published.first_order import vote_risks as vote_risks
    from .published.margin import biggs_guedj_bound as biggs_guedj_bound
    from .published.margin import dirichlet_margin_bound as dirichlet_margin_bound
    from .published.margin import kth_margin_bound as kth_margin_bound
    from .published.margin import stochastic_dirichlet_bound as stochastic_dirichlet_bound
    from .published.offset import bennett_bound as bennett_bound
    from .published.offset import split_kl_bound as split_kl_bound
    from .published.offset import unexpected_bernstein_bound as unexpected_bernstein_bound
    from .published.second_order import c_bound as c_bound
    from .published.second_order import chebyshev_cantelli_bound as chebyshev_cantelli_bound
    from .published.second_order import disagreement_bound as disagreement_bound
    from .published.second_order import joint_c_bound as joint_c_bound
    from .published.second_order import tandem_bound as tandem_bound
    from .smooth import averaging_objective as averaging_objective
else:
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={
        "contracts": ["declare"],
        "exact": ["exact_averaging_bound", "urn_bound_grid"],
        "grid": ["best_bound", "bound_grid"],
        "means": [
            "betting_bound", "catoni_bound", "clopper_pearson_bound", "pac_bayes_kl_bound",
            "running_bound",
        ],
        "paper": [
            "averaging_bound", "entropy_bound", "fixed_averaging_bound", "margin_bound",
            "occam_bound", "pac_bayes_bound", "paper_n_draws",
        ],
        "picked": ["compression_bound"],
        "proof": ["check_proof"],
        "published.cross_fitted": ["cross_fitted_bound"],
        "published.first_order": [
            "first_order_bound", "first_order_lambda_bound", "partition_bound", "vote_risks",
        ],
        "published.margin": [
            "biggs_guedj_bound", "dirichlet_margin_bound", "kth_margin_bound",
            "stochastic_dirichlet_bound",
        ],
        "published.offset": ["bennett_bound", "split_kl_bound", "unexpected_bernstein_bound"],
        "published.second_order": [
            "c_bound", "chebyshev_cantelli_bound", "disagreement_bound", "joint_c_bound",
            "tandem_bound",
        ],
        "smooth": ["averaging_objective"],
    })  # fmt: skip
