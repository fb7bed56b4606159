"""A chip's calibration and its noise: as a value, as channels, and as a vector of rates to fit."""
