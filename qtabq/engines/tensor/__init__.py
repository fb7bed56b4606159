"""The engine that contracts a matrix product state, for circuits of low entanglement."""
