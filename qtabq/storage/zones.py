"""Time zones by name, in a way that keeps the library that they came from."""

import datetime as dt
import zoneinfo

import pandas as pd


def zone_name(zone: dt.tzinfo) -> str:
    """Name a zone so that `named_zone` gives it back, or one with the same offsets.

    >>> named_zone(zone_name(zoneinfo.ZoneInfo("Europe/London")))
    zoneinfo.ZoneInfo(key='Europe/London')
    """
    if isinstance(zone, zoneinfo.ZoneInfo):
        return f"zoneinfo/{zone.key}"
    if (offset := zone.utcoffset(None)) is not None and not getattr(zone, "zone", None):
        return str(dt.timezone(offset))
    if path := getattr(zone, "_filename", None):  # dateutil has no other name for a zone
        return f"dateutil/{path.rpartition('zoneinfo/')[2]}"
    return str(zone)


def named_zone(name: str) -> dt.tzinfo:
    if name.startswith("zoneinfo/"):
        return zoneinfo.ZoneInfo(name.removeprefix("zoneinfo/"))
    return pd.DatetimeTZDtype(tz=name).tz
