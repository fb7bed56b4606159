"""A program as it runs on one device: static, with feed-forward, or in a bundle of several."""
