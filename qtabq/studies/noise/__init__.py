"""Noise studies: at what noise a model stops being useful, and which error matters most."""
