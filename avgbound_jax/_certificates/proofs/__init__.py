"""The certified bounds, in NumPy and SciPy, with every rounding upward."""
