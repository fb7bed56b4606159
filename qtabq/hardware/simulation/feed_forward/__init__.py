"""Simulate a feed-forward circuit, and make up for its noise in the angles."""
