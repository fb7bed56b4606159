"""The stored encoding: cells to levels and register values, and back."""
