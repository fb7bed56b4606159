"""The one table of migrations: how each older form of a record becomes today's.

A migration sees plain data, before any class is built, so the old class can be deleted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(eq=False)  # hashable, as a record can be a key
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


# Each curve of a transform, as text and in postfix order after its argument.
_CURVES: dict[str, tuple[str, tuple[float | str, ...]]] = {
    "line": ("{}", ()),
    "log": ("log({})", ("log",)),
    "log1p": ("log1p({})", ("log1p",)),
    "square": ("{}**2", (2.0, "pow")),
    "cube": ("{}**3", (3.0, "pow")),
    "inverse": ("{}**-1", (-1.0, "pow")),
    "root": ("sqrt({})", ("sqrt",)),
    "exp": ("exp({})", ("exp",)),
}


def _as_equation(record: Record) -> Record:
    """A sum, a copy and a transform are each a constant plus multiples of a curve of columns."""
    old, is_sum = record.fields, record.name == "Total"
    factors = old.get("signs") or [old.get("factor", 1)] * len(old["sources"])
    spelling, curve = _CURVES[old.get("curve", "line")]
    formula: list[float | str] = []
    text = f"{old['constant']:.15g} " if old.get("constant") else ""
    for index, factor in enumerate(factors):
        formula += [f"x{index}", *curve, float(factor), "mul", *(["add"] if index else [])]
        size = "" if abs(factor) == 1 else f"{abs(factor):.15g} * "
        text += f"{'+' if factor > 0 else '-'} {size}{spelling.format(f'x{index}')} "
    drawn = old.get("partial") or record.name == "Copy"
    fields = {
        "column": old["target"],
        "arguments": old["sources"],
        "formula": (*formula, float(old.get("constant", 0)), "add"),
        "text": text.removeprefix("+ ").strip(),
        "missing": "zero" if old["skips_missing"] else "drawn" if drawn else "unknown",
        "signs": tuple(factors) if is_sum else (),
        "error": 2 * old.get("error", 0.0),
        "steps": (old["source_step"],) if "source_step" in old else (),
    }
    return Record("Equation", fields)


def _order(lower: Any, upper: Any, strict: bool) -> Record:
    return Record("Order", {"lower": lower, "upper": upper, "strict": strict})


def _above_as_orders(record: Record) -> Record:
    target, sources, strict = (record.fields[name] for name in ("target", "sources", "strict"))
    orders = tuple(_order(source, target, source in strict) for source in sources)
    return Record("Between", {"target": target, "orders": orders})


def _range_keeps_orders(record: Record) -> Record:
    orders = tuple(_order(*triple) for triple in record.fields["orderings"])
    return Record("Within", {"total": record.fields["total"], "orders": orders})


# Oldest first.
MIGRATIONS: tuple[Migration, ...] = (
    Migration(2, "QuantumKMeans", _k_means_of_any_columns),
    Migration(3, "FeatureSpace", _height_for_each_feature),
    Migration(3, "QuantumKMeans", _feature_map_as_text),
    Migration(3, "QuantumSynthesizer", _synthesizer_holds_a_model),
    Migration(3, "TabularQGAN", _synthesizer_holds_a_model),
    *(Migration(3, name, _as_equation) for name in ("Total", "Copy", "Transform")),
    Migration(3, "Above", _above_as_orders),
    Migration(3, "Within", _range_keeps_orders),
)


def migrate(record: Record, version: int) -> Record:
    """Bring a record from a file of `version` up to date."""
    for migration in MIGRATIONS:
        if version < migration.version and record.name == migration.name:
            record = migration.upgrade(record)
    return record
