"""Getting good rows from a noisy chip: forecasts, corrections and the choice of circuit."""
