"""Rows of three classes, and a learner of a user's own, for the tests of `compression`."""

import jax
import jax.numpy as jnp
import numpy as np

from avgbound_jax.compression import Learner

KEY, _RNG = jax.random.key(0), np.random.default_rng(0)
INPUTS = _RNG.normal(size=(700, 3)).astype(np.float32)
LABELS = (INPUTS + 0.2 * _RNG.normal(size=INPUTS.shape)).argmax(1)


def linear(weights, inputs):
    return inputs @ weights


def least_squares(key, weights, picks):
    xp = np if isinstance(picks.inputs, np.ndarray) else jnp
    gram = picks.inputs.T @ picks.inputs + xp.eye(3)
    return xp.linalg.solve(gram, picks.inputs.T @ xp.eye(3)[picks.labels])


OWN = Learner(lambda key, picks, setting: jnp.zeros((3, 3)), least_squares, linear)
