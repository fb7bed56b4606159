"""Train a given circuit against a discriminator, as TabularQGAN does."""
