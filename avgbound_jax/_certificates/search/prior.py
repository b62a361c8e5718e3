"""A prior fitted on rows that the bound will leave out."""

import numpy as np

from avgbound_jax._certificates.certificate import Floats
from avgbound_jax._certificates.search.descent import N_STARTS, fit_logistic
from avgbound_jax._certificates.search.sample import Problem


def fit_prior(problem: Problem) -> Floats:
    m = problem.sample.n_rows
    w = (
        fit_logistic(problem, np.full(N_STARTS, 1 / m), np.zeros(N_STARTS))[0]
        + 1e-6 * problem.prior
    )
    return w / w.sum()
