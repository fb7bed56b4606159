"""Time zones by name, in a way that keeps the library that they came from."""

import datetime as dt
import zoneinfo
from contextlib import suppress
from importlib import import_module

import pandas as pd

_MINUTE = dt.timedelta(minutes=1)


def zone_name(zone: dt.tzinfo) -> str:
    """Name a zone so that `named_zone` gives it back, or one with the same offsets.

    >>> named_zone(zone_name(zoneinfo.ZoneInfo("Europe/London")))
    zoneinfo.ZoneInfo(key='Europe/London')
    """
    if isinstance(zone, zoneinfo.ZoneInfo):
        return f"zoneinfo/{zone.key}"
    if (offset := zone.utcoffset(None)) is not None and not getattr(zone, "zone", None):
        from_pytz = type(zone).__module__ == "pytz"  # as Arrow's fixed offsets are
        return f"pytz/{offset // _MINUTE}" if from_pytz else str(dt.timezone(offset))
    if path := getattr(zone, "_filename", None):  # dateutil has no other name for a zone
        return f"dateutil/{path.rpartition('zoneinfo/')[2]}"
    return str(zone)


def named_zone(name: str) -> dt.tzinfo:
    if name.startswith("zoneinfo/"):
        return zoneinfo.ZoneInfo(name.removeprefix("zoneinfo/"))
    if name.startswith("pytz/"):
        offset = int(name.removeprefix("pytz/"))
        with suppress(ImportError):
            return import_module("pytz").FixedOffset(offset)
        return dt.timezone(offset * _MINUTE)
    return pd.DatetimeTZDtype(tz=name).tz
