"""Whose rows these are: with several rows a person, a value in many rows can be one person's."""
