"""k-means by Lloyd's iteration: each row goes to the nearest centre."""
