"""The engine for circuits in which nothing interferes, at any width."""
