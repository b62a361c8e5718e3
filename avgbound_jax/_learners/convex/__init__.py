"""Votes that solve a convex problem with constraints on their margins."""
