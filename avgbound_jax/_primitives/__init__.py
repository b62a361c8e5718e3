"""Margins, divergences, tails and sampling: pure functions that the bounds are made of."""
