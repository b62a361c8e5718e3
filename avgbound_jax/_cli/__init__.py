"""The `avgbound` command."""
