"""Trials run over many seeds, and their statistics."""
