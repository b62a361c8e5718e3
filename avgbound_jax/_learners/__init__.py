"""Learners as pure functions: outputs and labels in, weights out."""
