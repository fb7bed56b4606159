"""pandas dtypes by name, so that a saved model gives a column its dtype back."""

import ast
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from qtabq.storage.zones import named_zone, zone_name

_ZONED = re.compile(r"datetime64\[(\w+), (.+)\]")
_SPARSE = re.compile(r"Sparse\[((?:u?int|float)\d+|bool), (.+)\]")


def dtype_name(dtype: Any) -> str:
    """Name a dtype so that `named_dtype` gives it back. Other libraries' become ``object``.

    >>> dtype_name(pd.StringDtype("python"))
    'string[python]'
    """
    if isinstance(dtype, pd.StringDtype):
        return f"{'string' if dtype.na_value is pd.NA else 'str'}[{dtype.storage}]"
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if str(dtype) == "string_view[pyarrow]":
        return "large_string[pyarrow]"  # pandas cannot select rows of views
    if isinstance(dtype, pd.DatetimeTZDtype):
        return f"datetime64[{dtype.unit}, {zone_name(dtype.tz)}]"
    if isinstance(dtype, pd.SparseDtype):
        name = f"Sparse[{dtype.subtype}, {dtype.fill_value}]"
    else:
        name = str(dtype)
    with suppress(NotImplementedError, SyntaxError, TypeError, ValueError):
        if named_dtype(name) == dtype:
            return name
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow:" + pa.schema([("", dtype.pyarrow_dtype)]).serialize().to_pybytes().hex()
    return "object"


def named_dtype(name: str) -> Any:
    if name.startswith("str["):
        return pd.StringDtype(name[4:-1], na_value=np.nan)
    if name.startswith("arrow:"):
        return pd.ArrowDtype(pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(name[6:]))).types[0])
    if zoned := _ZONED.fullmatch(name):
        return pd.DatetimeTZDtype(zoned[1], named_zone(zoned[2]))
    if sparse := _SPARSE.fullmatch(name):
        fill = np.nan if sparse[2] == "nan" else ast.literal_eval(sparse[2])
        return pd.SparseDtype(sparse[1], fill)
    return pd.api.types.pandas_dtype(name)
