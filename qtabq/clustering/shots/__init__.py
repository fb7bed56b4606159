"""Fidelities measured on a device: the circuits, their cost, and estimates from their shots."""
