"""The state that a saved `QuantumKMeans` holds, and how format 1 differs."""

from typing import Any

import numpy as np

from qtabq.clustering.encodings.built_in import Encoding
from qtabq.clustering.encodings.feature_maps import FeatureMap
from qtabq.clustering.features import FeatureSpace
from qtabq.clustering.features.columns import NumberFeature
from qtabq.clustering.features.space import MinMaxScaling

_FITTED = (
    "features_",
    "encoding_",
    "kernel_space_",
    "labels_",
    "inertia_",
    "n_iter_",
    "stop_reason_",
    "device_usage_",
    "rows_hash_",
    "n_features_in_",
    "feature_names_in_",
)


def to_state(settings: dict[str, Any], fitted: dict[str, Any]) -> dict[str, Any]:
    """Return what can be stored of a model, and holds none of its rows."""
    settings = settings | {"device": None, "feature_map": None}
    if not isinstance(settings["random_state"], int | np.integer):
        settings["random_state"] = None
    if not isinstance(settings["pair"], str | tuple):
        settings["pair"] = list(settings["pair"])
    if not isinstance(settings["init"], str):
        settings["init"] = None
    if settings["columns"] is not None:
        settings["columns"] = dict(settings["columns"])
    kept = {name: fitted[name] for name in _FITTED if name in fitted}
    return {"settings": settings, "fitted": kept | {"scaled_centers_": fitted["stored_centers_"]}}


def from_state(state: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a stored model's settings and fitted attributes."""
    settings, stored = dict(state["settings"]), state["fitted"]
    if "scale" in state:
        settings["bandwidth"] = 1.0
        stored = stored | _from_format_1(state)
    fitted = {name: stored[name] for name in (*_FITTED, "initial_centers_") if name in stored}
    fitted["scaled_centers_"] = fitted["stored_centers_"] = centres = stored["scaled_centers_"]
    fitted["cluster_centers_"] = fitted["features_"].as_table(centres)
    if settings["init"] is None:
        settings["init"] = fitted["cluster_centers_"]
    if isinstance(fitted["encoding_"], FeatureMap):
        settings["feature_map"] = fitted["encoding_"].circuit()
    return settings, fitted


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    fitted = state["fitted"]
    names = tuple(fitted.get("feature_names_in_", range(fitted["n_features_in_"])))
    numbers = tuple(NumberFeature(name) for name in names)
    return {
        "features_": FeatureSpace(names, numbers, (), MinMaxScaling(**state["scale"])),
        "encoding_": Encoding(**state["encoding"]),
        "kernel_space_": None,
    }
