"""Certificates: checked input, float64 on the host, and every rounding upward."""
