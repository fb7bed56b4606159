"""Choosing the number of clusters and the settings without labels."""

from qtabq.clustering.choosing.choose import ClusteringChoice, choose_clustering

__all__ = ["ClusteringChoice", "choose_clustering"]
