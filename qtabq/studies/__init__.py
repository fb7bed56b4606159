"""Studies of noise, scaling, gradients and settings, and the runner that stores their results."""
