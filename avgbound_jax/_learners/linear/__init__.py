"""Learners of Gaussian posteriors over linear voters, one method a file."""
