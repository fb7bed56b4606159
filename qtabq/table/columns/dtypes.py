"""Give cells the dtype that a column had, and take them out of it."""

import numpy as np
import pandas as pd
import pyarrow as pa

from qtabq.storage.dtype_names import named_dtype


def cast(values: pd.Series, name: str) -> pd.Series:
    """Give values the dtype of that name."""
    dtype = named_dtype(name)
    if isinstance(dtype, pd.ArrowDtype):
        kind = dtype.pyarrow_dtype
        inner = kind.value_type if pa.types.is_dictionary(kind) else kind
        array = pa.array(values, inner if values.dtype == object else None, from_pandas=True)
        array = array.cast(inner, safe=False)
        array = array.dictionary_encode().cast(kind) if inner != kind else array
        return pd.Series(pd.arrays.ArrowExtensionArray(array))
    if isinstance(dtype, pd.SparseDtype):
        values = values.astype(dtype.subtype)
    return values.astype(dtype)


def numpy_dtype(name: str) -> np.dtype:
    """Return the NumPy dtype that holds the values of the named one."""
    dtype = named_dtype(name)
    if isinstance(dtype, pd.SparseDtype):
        return dtype.subtype
    held = getattr(dtype, "numpy_dtype", getattr(dtype, "base", dtype))
    return held if isinstance(held, np.dtype) else np.dtype(object)


def plain(values: pd.Series) -> pd.Series:
    """Return sparse, categorical and Arrow values in a dtype that all of pandas works with."""
    dtype = values.dtype
    if isinstance(dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "iufb":
        converted = pa.array(values).to_pandas(integer_object_nulls=True)
        return plain(converted.set_axis(values.index).rename(values.name))
    return values.astype(object) if isinstance(dtype, pd.CategoricalDtype) else values
