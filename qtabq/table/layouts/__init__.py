"""Cut columns into levels and place them on qubits."""
