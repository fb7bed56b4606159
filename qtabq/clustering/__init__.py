"""k-means with distances from the fidelity of quantum states."""

from qtabq.clustering.choosing import ClusteringChoice, choose_clustering
from qtabq.clustering.encoding_kernel import EncodingKernel
from qtabq.clustering.estimator import QuantumKMeans
from qtabq.clustering.report import ClusterReport, cluster_report
from qtabq.clustering.shots.fidelity_estimator import DeviceUsage
from qtabq.clustering.shots.resources import encoding_resources, plot_encoding_resources

__all__ = [
    "ClusterReport",
    "ClusteringChoice",
    "DeviceUsage",
    "EncodingKernel",
    "QuantumKMeans",
    "choose_clustering",
    "cluster_report",
    "encoding_resources",
    "plot_encoding_resources",
]
