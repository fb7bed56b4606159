"""Controlled rotations as one- and two-qubit gates. Nothing here knows of an ansatz."""
