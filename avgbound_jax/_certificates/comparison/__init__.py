"""Every bound that applies to one vote, side by side."""
