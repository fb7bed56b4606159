"""Choosing the number of clusters and the settings without labels."""

from qtabq.clustering.choosing.choose import choose_clustering
from qtabq.clustering.choosing.report import ClusteringChoice

__all__ = ["ClusteringChoice", "choose_clustering"]
