"""How a row becomes a quantum state: by a built-in encoding, a user's circuit or a kernel."""
