"""Python values as JSON plus a list of arrays, and back.

Whatever JSON lacks is written as ``{"tag": payload}``. Only the tags here and the classes marked
`storable` can be rebuilt, so reading a file never runs code that the file chooses.
"""

import dataclasses
import datetime as dt
import hashlib
import json
import math
import uuid
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from qtabq.storage.dtype_names import dtype_name, named_dtype
from qtabq.storage.migrations import Record
from qtabq.storage.zones import named_zone, zone_name

T = TypeVar("T", bound=type)

_CLASSES: dict[str, type] = {}


def _ticks(value: pd.Timestamp | pd.Timedelta) -> tuple[int, str]:
    """Count in nanoseconds where they reach, and else in the value's own unit."""
    with suppress(ValueError):
        value = value.as_unit("ns")
    return int(value.asm8.astype(np.int64)), value.unit


def _pack_timestamp(stamp: pd.Timestamp) -> list[Any]:
    ticks, unit = _ticks(stamp)
    return [ticks, stamp.tz and zone_name(stamp.tz)] + [unit] * (unit != "ns")


def _unpack_timestamp(ticks: int, zone: str | None, unit: str = "ns") -> pd.Timestamp:
    stamp = pd.Timestamp(np.array(ticks, f"M8[{unit}]")[()])
    return stamp.tz_localize("UTC").tz_convert(named_zone(zone)) if zone else stamp


def _pack_span(span: dt.timedelta) -> list[Any]:
    with suppress(OverflowError, ValueError):
        return [pd.Timedelta(span).as_unit("ns").value]
    if isinstance(span, pd.Timedelta):
        return list(_ticks(span))
    return [span // dt.timedelta.resolution, "python"]


def _unpack_span(ticks: int, unit: str = "ns") -> dt.timedelta:
    if unit == "python":
        return dt.timedelta(microseconds=ticks)
    return pd.Timedelta(np.array(ticks, f"m8[{unit}]")[()])


def _pack_frame(frame: pd.DataFrame) -> list[Any]:
    """Keep the columns' names, values and dtypes, but not the index."""
    return [(name, *_pack_column(column)) for name, column in frame.items()]


def _pack_column(column: pd.Series | pd.Index) -> tuple[Any, np.ndarray]:
    if isinstance(dtype := column.dtype, np.dtype):
        return None, column.to_numpy()
    if isinstance(dtype, pd.CategoricalDtype):
        return (_pack_column(dtype.categories), dtype.ordered), column.array.codes
    return dtype_name(dtype), column.to_numpy(object)


def _unpack_column(dtype: Any, values: np.ndarray) -> pd.Series:
    if isinstance(dtype, tuple):
        return pd.Series(pd.Categorical.from_codes(values, _unpack_column(*dtype[0]), dtype[1]))
    return pd.Series(values, dtype=values.dtype if dtype is None else named_dtype(dtype))


def _unpack_frame(*columns: tuple[Any, Any, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame({name: _unpack_column(dtype, values) for name, dtype, values in columns})


# tag: (class, value -> arguments, arguments -> value). Subclasses come before their bases.
_TAGGED: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "na": (type(pd.NA), lambda _: [], lambda: pd.NA),
    "nat": (type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "float": (float, lambda v: [repr(v)], float),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "uuid": (uuid.UUID, lambda v: [str(v)], uuid.UUID),
    "timestamp": (pd.Timestamp, _pack_timestamp, _unpack_timestamp),
    "datetime": (dt.datetime, lambda v: [v.isoformat()], dt.datetime.fromisoformat),
    "date": (dt.date, lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": (dt.time, lambda v: [v.isoformat()], dt.time.fromisoformat),
    "timedelta": (dt.timedelta, _pack_span, _unpack_span),
    "period": (pd.Period, lambda v: [str(v), v.freqstr], pd.Period),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "frame": (pd.DataFrame, _pack_frame, _unpack_frame),
}


def storable(cls: T) -> T:
    """Let a dataclass be saved. Its name and its fields' names become part of the file format."""
    if _CLASSES.setdefault(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"Two storable classes are named {cls.__name__}.")
    return cls


def added(default: Any) -> Any:
    """Declare a field that a storable class gained after its first release.

    While it holds `default` it is not stored, so the fingerprints in older files still match.
    """
    return dataclasses.field(default=default, metadata={"added": True})


def pack(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return `value` as JSON data, moving its arrays to the end of `arrays`."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Series([value]).iloc[0]
    elif isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [pack(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": pack(list(value), arrays)}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if type(value) in _CLASSES.values():
        fields = {}
        for field in dataclasses.fields(value):
            packed = pack(getattr(value, field.name), arrays)
            if not field.metadata.get("added") or packed != pack(field.default, []):
                fields[field.name] = packed
        return {type(value).__name__: fields}
    for tag, (cls, take_apart, _) in _TAGGED.items():
        if isinstance(value, cls):
            return {tag: pack(take_apart(value), arrays)}
    raise TypeError(
        f"Cannot store {value!r} of type {type(value).__name__}. Convert it to text or a number."
    )


def unpack(
    data: Any,
    array: Callable[[int], np.ndarray],
    upgrade: Callable[[Record], Record] = lambda record: record,
) -> Any:
    """Invert `pack`, but leave each storable class as a `Record`, for `build`.

    `array(i)` returns the i-th array, and `upgrade` may replace each record, innermost first.
    """
    if isinstance(data, list):
        return [unpack(item, array, upgrade) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, payload),) = data.items()
    if tag == "array":
        return array(payload)
    if isinstance(payload, dict):
        fields = {name: unpack(item, array, upgrade) for name, item in payload.items()}
        return upgrade(Record(tag, fields))
    items = unpack(payload, array, upgrade)
    if tag == "tuple":
        return tuple(items)
    if tag == "dict":
        return dict(items)
    if tag == "objects":
        return np.fromiter(items, dtype=object, count=len(items))
    return _TAGGED[tag][2](*items)


def build(value: Any) -> Any:
    """Replace each `Record` in `value` by an instance of its class."""
    if isinstance(value, Record):
        return _CLASSES[value.name](**build(value.fields))
    if isinstance(value, list | tuple):
        return type(value)(map(build, value))
    if isinstance(value, dict):
        return {build(key): build(item) for key, item in value.items()}
    return value


def fingerprint(value: Any) -> str:
    """Hash anything that can be stored; the same in every process and on every machine."""
    arrays: list[np.ndarray] = []
    digest = hashlib.sha256(json.dumps(pack(value, arrays)).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
