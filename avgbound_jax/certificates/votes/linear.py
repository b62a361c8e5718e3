"""TEMPORARY."""

from avgbound_jax.certificates.methods.linear import LinearVotes, rescaled  # noqa: F401
