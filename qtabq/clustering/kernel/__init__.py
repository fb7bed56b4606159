"""k-means in the feature space of the fidelity kernel."""
