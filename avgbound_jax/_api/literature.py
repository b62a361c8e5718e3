"""Public names of the published bounds, their learner and the comparison."""

from avgbound_jax._bounds.literature.dirichlet import (
    dirichlet_margin_bound,
    stochastic_dirichlet_bound,
)
from avgbound_jax._bounds.literature.first_order import (
    first_order_bound,
    first_order_lambda_bound,
    partition_bound,
)
from avgbound_jax._bounds.literature.joint import joint_c_bound
from avgbound_jax._bounds.literature.margin import biggs_guedj_bound, kth_margin_bound
from avgbound_jax._bounds.literature.risks import Risks, vote_risks
from avgbound_jax._bounds.literature.second_order import (
    c_bound,
    chebyshev_cantelli_bound,
    disagreement_bound,
    tandem_bound,
)
from avgbound_jax._certificates.comparison.compare import compare
from avgbound_jax._certificates.comparison.table import Comparison
from avgbound_jax._learners.literature.minimise import Minimised, minimise_bound

__all__ = [
    "Comparison",
    "Minimised",
    "Risks",
    "biggs_guedj_bound",
    "c_bound",
    "chebyshev_cantelli_bound",
    "compare",
    "dirichlet_margin_bound",
    "disagreement_bound",
    "first_order_bound",
    "first_order_lambda_bound",
    "joint_c_bound",
    "kth_margin_bound",
    "minimise_bound",
    "partition_bound",
    "stochastic_dirichlet_bound",
    "tandem_bound",
    "vote_risks",
]
