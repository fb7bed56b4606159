"""Grow a circuit on a chip's coupling map. See docs/internals/lattice-growth.md."""
