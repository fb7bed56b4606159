"""Noise, and the methods that simulate a compiled circuit under it."""
