"""Controlled rotations as one- and two-qubit gates."""
