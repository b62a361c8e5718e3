"""Bounds as pure functions: one theorem a function, one family a file."""
