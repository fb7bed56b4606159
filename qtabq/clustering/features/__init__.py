"""From a table of any columns to rows of features in [0, 1], and back."""

from qtabq.clustering.features.columns import FrameOrArray, read_table_like, read_weights
from qtabq.clustering.features.space import FeatureSpace, scaled_rows

__all__ = ["FeatureSpace", "FrameOrArray", "read_table_like", "read_weights", "scaled_rows"]
