"""Certificates for Gaussian posteriors over linear voters."""
