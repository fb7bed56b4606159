"""The one table of migrations: how each older form of a record becomes today's.

A migration sees plain data, before any class is built, so the old class can be deleted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass
class Record:
    """A stored class's name with its fields, or a file's kind with its state."""

    name: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Migration:
    """What to do with a record called `name` in a file older than `version`.

    `upgrade` gets the record after those inside it were upgraded, and returns what replaces it.
    """

    version: int
    name: str
    upgrade: Callable[[Record], Record]


def _k_means_of_any_columns(record: Record) -> Record:
    state, fitted = record.fields, record.fields["fitted"]
    names = tuple(fitted.get("feature_names_in_", range(fitted["n_features_in_"])))
    numbers = tuple(Record("NumberFeature", {"name": name}) for name in names)
    space = {"names": names, "numbers": numbers, "categories": ()}
    fitted = fitted | {
        "features_": Record(
            "FeatureSpace", space | {"scaling": Record("MinMaxScaling", state["scale"])}
        ),
        "encoding_": Record("Encoding", state["encoding"]),
        "kernel_space_": None,
    }
    return Record(
        record.name, {"settings": state["settings"] | {"bandwidth": 1.0}, "fitted": fitted}
    )


def _height_for_each_feature(record: Record) -> Record:
    fields = dict(record.fields)
    labels = sum(len(category.fields["labels"]) for category in fields["categories"])
    heights = np.repeat([1.0, fields.pop("label_height")], [len(fields["numbers"]), labels])
    return Record(record.name, fields | {"heights": heights if labels else None})


def _feature_map_as_text(record: Record) -> Record:
    """Only the reader of circuits can turn its angles, which are text, into formulas."""
    fitted = record.fields["fitted"]
    if fitted["encoding_"].name != "FeatureMap":
        return record
    moved = {"fitted": fitted | {"encoding_": None}, "printed_map": fitted["encoding_"].fields}
    return Record(record.name, record.fields | moved)


def _synthesizer_holds_a_model(record: Record) -> Record:
    fitted = dict(record.fields["fitted"])
    fitted["history_"] = pd.DataFrame(fitted["history_"])
    names = [
        "schema",
        "ansatz",
        "angles",
        "history",
        "stop_reason",
        "correction",
        "trained_under",
        "n_rows",
    ]
    model = {name: fitted.pop(f"{name}_") for name in names if f"{name}_" in fitted}
    fitted["model_"] = Record("Model", model)
    return Record(record.name, record.fields | {"fitted": fitted})


# Oldest first.
MIGRATIONS: tuple[Migration, ...] = (
    Migration(2, "QuantumKMeans", _k_means_of_any_columns),
    Migration(3, "FeatureSpace", _height_for_each_feature),
    Migration(3, "QuantumKMeans", _feature_map_as_text),
    Migration(3, "QuantumSynthesizer", _synthesizer_holds_a_model),
    Migration(3, "TabularQGAN", _synthesizer_holds_a_model),
)


def migrate(record: Record, version: int) -> Record:
    """Bring a record from a file of `version` up to date."""
    for migration in MIGRATIONS:
        if version < migration.version and record.name == migration.name:
            record = migration.upgrade(record)
    return record
