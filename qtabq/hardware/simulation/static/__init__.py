"""Simulate a circuit that is measured at its end, by the cheapest method that holds it."""
