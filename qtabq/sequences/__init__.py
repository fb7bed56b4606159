"""Rows of children given their parents, drawn one step at a time: histories, and child tables."""

from qtabq.sequences.children import ChildModel
from qtabq.sequences.fitting import fit_children

__all__ = ["ChildModel", "fit_children"]
