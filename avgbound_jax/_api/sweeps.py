"""Public names of the paper's learners and of sweeps over seeds."""

from avgbound_jax._learners.adaboost import BoostedVote, adaboost
from avgbound_jax._learners.gibbs import GibbsVote, gibbs
from avgbound_jax._learners.toy import ToyProblem, toy_problem
from avgbound_jax._sweeps.summary import Summary, summarize
from avgbound_jax._sweeps.sweep import sweep

__all__ = [
    "BoostedVote",
    "GibbsVote",
    "Summary",
    "ToyProblem",
    "adaboost",
    "gibbs",
    "summarize",
    "sweep",
    "toy_problem",
]
