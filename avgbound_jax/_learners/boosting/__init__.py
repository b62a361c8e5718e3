"""AdaBoost, and what makes it fast."""
