"""Privacy attacks on synthetic rows, each beside the same attack on people who took no part."""
