"""Studies of noise, scaling and gradients."""
