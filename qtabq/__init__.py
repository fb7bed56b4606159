"""Synthetic tables from quantum circuits, and quantum k-means, on Qiskit."""

import lazy_loader

__version__ = "0.3.0"

# The stub beside this file lists the names for type checkers. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
