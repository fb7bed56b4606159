"""Ways to find a circuit's angles, and to grow the circuit itself."""
