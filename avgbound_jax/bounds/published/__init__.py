"""Published bounds on a weighted vote, each with its authors' constants."""
