"""Checking an estimator's settings, and reading them against a table."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.arguments import whole_number
from qtabq.clustering.distances import DISTANCES
from qtabq.clustering.encodings import ENCODINGS, STATISTICS, Encoding, leading_pair
from qtabq.clustering.inputs import Scale
from qtabq.clustering.seeding import INITS

if TYPE_CHECKING:
    from qtabq.clustering.estimator import QuantumKMeans


def check_settings(model: "QuantumKMeans") -> None:
    """Refuse settings that are malformed, or that together cannot cluster."""
    for name in "n_clusters", "n_init", "patience", "max_iter", "shots":
        if getattr(model, name) is not None or name in ("n_clusters", "patience"):
            whole_number(name, getattr(model, name))
    choices: dict[str, tuple[Any, ...]] = {
        "encoding": ENCODINGS,
        "distance": DISTANCES,
        "shift": (False, True),
        "pair_order": ("descending", "ascending"),
    }
    if isinstance(model.init, str):
        choices["init"] = INITS
    if isinstance(model.pair, str):
        choices["pair"] = STATISTICS
    for name, allowed in choices.items():
        if getattr(model, name) not in allowed:
            raise ValueError(f"{name} must be one of {allowed}; got {getattr(model, name)!r}.")
    if not (isinstance(model.tol, Real) and model.tol >= 0):
        raise ValueError(f"tol must be a number of at least 0; got {model.tol!r}.")
    if model.kernel is not None and (model.encoding != "angle" or model.shift):
        raise ValueError("A kernel brings its own encoding. Leave out encoding and shift.")
    if model.shift and model.encoding != "angle":
        raise ValueError(
            f"shift=True is the paper's Eq. 5, which only the angle encoding uses. Leave it out "
            f"for encoding={model.encoding!r}."
        )
    if model.shift and model.distance != "weighted":
        raise ValueError(
            f"shift=True cannot cluster with distance={model.distance!r}: the shifted fidelity is "
            "highest for the centre with the largest values, not for the nearest. Use "
            "distance='weighted', or shift=False."
        )
    if model.device is not None:
        check_device(model, model.device)


def check_device(model: "QuantumKMeans", device: Any) -> None:
    """Refuse a device that cannot serve `model`."""
    from qtabq.hardware import Device

    if not isinstance(device, Device):
        raise TypeError(f"device must be a Device, such as Device('fake_fez'); got {device!r}.")
    if model.kernel is not None:
        raise ValueError("A kernel runs its own circuits. Pass a kernel or a device, not both.")


def choose_encoding(
    model: "QuantumKMeans", rows: np.ndarray, weights: np.ndarray, scale: Scale, names: list[Any]
) -> Encoding:
    """Return the encoding of the scaled `rows`. Constant columns get no qubit."""
    columns, pair = scale.varying, np.array([], int)
    if model.encoding != "angle" and len(columns) < 2:
        raise ValueError(
            f"The {model.encoding} encoding needs two columns that vary, since one alone "
            f"normalises to the same state in every row; got {len(columns)} feature(s) that vary "
            f"over {len(rows)} sample(s). Use encoding='angle'."
        )
    if model.encoding == "hybrid" and isinstance(model.pair, str):
        pair = leading_pair(rows, weights, columns, model.pair, model.pair_order)
    elif model.encoding == "hybrid":
        usable = [names[column] for column in columns]
        given = list(model.pair) if np.iterable(model.pair) else [model.pair]
        if not len(given) == len(set(given) & set(usable)) == 2:
            raise ValueError(
                f"pair must be one of {STATISTICS}, or two different columns that vary, out of "
                f"{usable}; got {model.pair!r}."
            )
        pair = np.array([names.index(name) for name in given])
    # A table of equal rows still needs a circuit to run.
    return Encoding.named(model.encoding, list(columns) or [0], pair=list(pair), shift=model.shift)


def given_centres(model: "QuantumKMeans", scale: Scale, names: list[Any]) -> np.ndarray:
    """Return `model.init`, which is in the table's units, scaled."""
    init = model.init
    if isinstance(init, pd.DataFrame) and set(init.columns) == set(names):
        init = init[names]
    centres = np.array(init, dtype=float, order="C")
    if centres.shape != (model.n_clusters, len(names)) or not np.isfinite(centres).all():
        raise ValueError(
            f"init must be one of {INITS}, or finite centres of shape "
            f"{(model.n_clusters, len(names))}; got values of shape {centres.shape}."
        )
    return scale.shrink(centres)
