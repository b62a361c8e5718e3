"""Weights that minimise the published bounds."""
