"""Grow a circuit from a table, one controlled rotation at a time."""
