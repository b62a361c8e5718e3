"""The one search behind `learn` and `learn_vote`, and the random votes that `verify` can replay.

The bits are Threefry-2x32 (Salmon et al., 2011) of a pair of counters, and so do not depend on how
a release of JAX lays out its random numbers. `replay.py` derives the same bits again.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import threefry2x32_p

from avgbound_jax.bounds.shares import CURRENT as TABLE
from avgbound_jax.certificates.search import counts as tabu
from avgbound_jax.certificates.search import descent
from avgbound_jax.certificates.search.counts import sequence_cost
from avgbound_jax.certificates.search.descent import Posteriors
from avgbound_jax.certificates.search.leads import Task
from avgbound_jax.primitives.compiling import is_whole_cpu_program, quick_jit, side_by_side

_BITS = 24  # Float32 holds multiples of 2⁻²⁴ exactly.
_TRIALS_AT_ONCE, _DRAWS_AT_ONCE = 256, 32


class Keys(NamedTuple):
    """Independent words: one for the `search`, and two each for the drawn `votes` and `rows`."""

    search: Array
    votes: Array
    rows: Array


class Draw(NamedTuple):
    """The (M,) `counts` that came up in one `trial` of draws from the (M,) `posterior`."""

    counts: Array
    posterior: Array
    trial: Array


def checked_keys(key: Array) -> Keys:
    rule = "key must be one JAX key, such as jax.random.key(0); batch with jax.vmap"
    try:
        words = jax.random.key_data(key)
    except TypeError as error:
        raise TypeError(rule) from error
    if words.ndim != 1:
        raise TypeError(rule)
    return _split(words)


@functools.partial(quick_jit, brief=True)
def _split(words: Array) -> Keys:
    """Keys that depend on the words of a key alone, whatever its kind and whatever is batched."""
    # The constant keeps these apart from the keys that JAX's `split` and `fold_in` derive.
    uses, key = jnp.arange(3, dtype=jnp.uint32), words[:2]
    for word in words[2:]:
        key = jnp.stack(_bits(key, word, word))
    search, votes, rows = jnp.stack(_bits(key, jnp.uint32(0xA7B0_0001), uses), axis=1)
    return Keys(search[0], votes, rows)


def some_rows(words: Array, mask: Array, count: Array) -> Array:
    """(m,) booleans that mark a uniformly random set of `count` of the rows in `mask`."""
    high, low = _bits(words, jnp.uint32(0), mask.astype(jnp.uint32).cumsum() - 1)
    return jnp.lexsort((low, high, ~mask)).argsort().astype(count.dtype) < count


@quick_jit
def draw_vote(words: Array, task: Task, fitted: Posteriors, nats: Array, n_trials: int) -> Draw:
    """The best of the first `n_trials` votes drawn from the best posterior, at the table's N."""
    sizes = jnp.asarray(np.array(list(TABLE.drawn_sizes), np.float32))
    size = sizes[abs(jnp.log(sizes / fitted.n_draws)).argmin()].astype(jnp.uint32)
    units = jnp.floor(fitted.best * 2**_BITS).astype(jnp.int32)
    units = units.at[units.argmax()].add(2**_BITS - units.sum(dtype=jnp.int32))
    posterior = units.astype(jnp.float32) / 2**_BITS
    log_posterior, nats = jnp.log(jnp.maximum(posterior, 1e-30)), nats + math.log(len(sizes))
    nats += jnp.log(task.n_rows) / 2

    def try_more(batch: Array, best: tuple[Array, Draw]) -> tuple[Array, Draw]:
        trials = jnp.uint32(batch * _TRIALS_AT_ONCE) + jnp.arange(_TRIALS_AT_ONCE, dtype=jnp.uint32)
        votes = _counts(words, trials, units.cumsum(dtype=jnp.int32), size)
        costs = jax.vmap(sequence_cost, (0, None))(votes, task.prior)[0]
        costs += (votes * log_posterior[None]).sum(1)
        bounds, _ = task.estimate(task.leads.error_rates(votes), jnp.maximum(costs + nats, 0))
        found = bounds.min(), Draw(votes[bounds.argmin()], posterior, trials[bounds.argmin()])
        return jax.tree.map(lambda a, b: jnp.where(best[0] <= found[0], a, b), best, found)

    none = jnp.float32(jnp.inf), Draw(0 * posterior, posterior, jnp.uint32(0))
    return jax.lax.fori_loop(0, n_trials // _TRIALS_AT_ONCE, try_more, none)[1]


def _counts(words: Array, trials: Array, ends: Array, size: Array) -> Array:
    """(trials, M) counts of `size` draws, where voter j has the units up to `ends[j]`."""

    def draw_more(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, counts = state
        numbers = done + jnp.arange(_DRAWS_AT_ONCE, dtype=jnp.uint32)[None]
        units = (_bits(words, trials[:, None], numbers)[0] >> (32 - _BITS)).astype(jnp.int32)
        voters = jnp.searchsorted(ends, units, side="right", method="scan")
        drawn = jnp.broadcast_to(numbers < size, voters.shape).astype(jnp.float32)
        counts = jax.vmap(lambda row, at, ones: row.at[at].add(ones))(counts, voters, drawn)
        return done + _DRAWS_AT_ONCE, counts

    first = jnp.uint32(0), jnp.zeros((len(trials), len(ends)), jnp.float32)
    return jax.lax.while_loop(lambda state: state[0] < size, draw_more, first)[1]


def _bits(words: Array, first: Array, second: Array) -> tuple[Array, Array]:
    return threefry2x32_p.bind(*jnp.broadcast_arrays(words[0], words[1], first, second))


_LASSOS = np.geomspace(0.01, 3, descent.N_STARTS, dtype=np.float32)  # Divided by √m.
_LOGISTIC_STEPS = 150
_DRAWN_NATS = 12.0  # About what a drawn vote pays for confidence, less what the best draw gains.
_TABLE_NATS = 8.0  # About what the averaging bound pays for the table's choices.
_BINOMIAL_NATS = 2.0  # About what Clopper-Pearson saves on the search's estimate by kl⁻¹.

_REHEARSED: set[str] = set()  # The stages and shapes for which `Search` has compiled ahead.


@jax.jit
def _sparse_fits(seed: Array, task: Task) -> Array:
    lasso = _LASSOS / jnp.sqrt(task.n_rows)
    return descent.fit_logistic(seed, task, lasso, 0 * lasso, _LOGISTIC_STEPS)


@dataclasses.dataclass(frozen=True)
class Search:
    """Each method's votes. Stages run when first needed, so it works eagerly and under a trace.

    A method that is alone in its plan gets a longer search than one that has a small share.

    Attributes:
        keys: the randomness. The key of the drawn votes takes no part in finding their posterior.
        task: the rows and the prior.
        log_shares: ln of each method's share of δ, in float32 or as a Python number.
    """

    keys: Keys
    task: Task
    log_shares: Mapping[str, Any]

    def counts(self) -> Array:
        """(3, M) whole counts with a low Occam bound."""
        guesses = self._logistic, self._posteriors.ends
        nats = self._nats("occam", -_BINOMIAL_NATS)
        return tabu.search_counts(self.keys.search, self.task, guesses, nats)

    def draw(self) -> Draw:
        """A drawn vote with a low bound."""
        nats = self._nats("drawn", math.log(TABLE.n_trials))
        n_trials = TABLE.n_trials // (1 if len(self.log_shares) == 1 else 4)
        return draw_vote(self.keys.votes, self.task, self._posteriors, nats, n_trials)

    def weights(self) -> Array:
        """(M,) weights with a low averaging bound."""
        if "drawn" in self.log_shares:
            return self._posteriors.best
        nats = self._nats("averaging", _TABLE_NATS)
        return descent.fit_posteriors(self.keys.search, self.task, self._logistic, nats, True).best

    @functools.cached_property
    def _logistic(self) -> Array:
        return _sparse_fits(self.keys.search, self.task)

    @functools.cached_property
    def _posteriors(self) -> descent.Posteriors:
        def fit() -> descent.Posteriors:
            return descent.fit_posteriors(self.keys.search, self.task, self._logistic, nats, False)

        nats: Any = np.float32(_DRAWN_NATS)
        return side_by_side(fit, *self._rehearsals(nats))[0]

    def _rehearsals(self, nats: Array) -> list[Callable[[], Any]]:
        """For a new shape, the later stages on blank weights, which compiles them meanwhile."""
        keys, task = self.keys, self.task
        shape = str((list(self.log_shares), jax.tree.map(np.shape, task)))
        if shape in _REHEARSED or not is_whole_cpu_program(keys, task):
            return []
        _REHEARSED.add(shape)
        blank: Any = np.zeros((descent.N_STARTS, len(task.prior)), np.float32)
        unfitted = Posteriors(blank, blank[0], nats)
        stages = {
            "occam": lambda: tabu.search_counts(keys.search, task, (blank, blank), nats),
            "drawn": lambda: draw_vote(keys.votes, task, unfitted, nats, 0),
        }
        return [stage for name, stage in stages.items() if name in self.log_shares]

    def _nats(self, method: str, extra: float) -> Any:
        return np.float32(extra) - self.log_shares[method]
