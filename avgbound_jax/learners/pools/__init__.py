"""Pools of voters, made without the rows that will be certified."""
