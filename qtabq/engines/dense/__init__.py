"""The engine that holds the whole state vector of a small circuit."""
