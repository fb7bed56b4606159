"""Column types, their inference, and the way between rows, register values and bits."""

from qtabq.table.reading import Reading, interpret

__all__ = ["Reading", "interpret"]
