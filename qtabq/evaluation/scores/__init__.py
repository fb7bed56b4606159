"""The measures of a synthetic table, one to a module."""
