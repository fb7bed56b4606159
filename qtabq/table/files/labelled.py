"""Read the files of Stata, SPSS and SAS with their value labels, and write Stata's."""

import codecs
import datetime as dt
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qtabq.table.files.column_types import typed_values
from qtabq.table.files.formats import LABELLED, check_size, damaged
from qtabq.table.parsing import as_typed

CODES = "value_labels"
"""The key in `DataFrame.attrs` of each label's code. It is JSON text, as pandas copies it often."""

_PROGRAMS = {"dta": "Stata", "sav": "SPSS", "sas7bdat": "SAS", "xport": "SAS"}
_BYTES = "latin1"  # has a character for every byte
_UNICODE_STATA = 118  # the first release of the format in UTF-8
_STATA_INTEGERS = 2_147_483_620  # past this, its integers mean missing values


def read_labelled(file: Path, suffix: str, encoding: str | None, *, infer: bool) -> pd.DataFrame:
    """Return a table in which a labelled value is its label. Missing values keep theirs too."""
    import pyreadstat

    kind = LABELLED[suffix]
    read = getattr(pyreadstat, f"read_{kind}")
    # ReadStat stops at a cell that it cannot decode, so a private read takes the bytes as they are.
    options = {"encoding": encoding if infer else _BYTES}
    check_size(unpacked=file.stat().st_size)
    with damaged(_PROGRAMS[kind]):
        about = read(str(file), metadataonly=True, **options)[1]
    check_size(cells=(about.number_rows or 0) * about.number_columns)
    missing = {} if kind == "xport" else {"user_missing": True}
    with damaged(_PROGRAMS[kind]):
        columns, about = read(str(file), output_format="dict", **options, **missing)
        stated = None if infer else encoding or _stated_encoding(file, kind, read)
        text = partial(_decoded, encoding=stated)
        labels = {
            name: {text(code): text(label) for code, label in own.items()}
            for name, own in about.variable_value_labels.items()
        }
        if kind in ("sas7bdat", "xport") and (catalog := _catalog(file)):
            formats = pyreadstat.read_sas7bcat(str(catalog), encoding=encoding)[1].value_labels
            named = about.original_variable_types.items()
            labels = {
                name: formats.get((own or "").rstrip(".0123456789"), {}) for name, own in named
            }
    table, codes = {}, {}
    for name, values in columns.items():
        own = {code: label.strip() for code, label in labels.get(name, {}).items() if label.strip()}
        cells = _labelled(values, own, name, about, text)
        table[text(name)] = _typed(cells, own) if infer else cells
        whole = [code for code in own if not isinstance(code, str) and code % 1 == 0]
        codes[name] = {own[code]: int(code) for code in reversed(whole)}
    frame = pd.DataFrame(table)
    if infer and any(codes.values()):  # `encode` numbers labels by looking at every row
        frame.attrs[CODES] = json.dumps({name: own for name, own in codes.items() if own})
    return frame


def _stated_encoding(file: Path, kind: str, read: Callable[..., Any]) -> str:
    if kind != "dta":
        return codecs.lookup(read(str(file), metadataonly=True)[1].file_encoding or "utf-8").name
    with file.open("rb") as stream:
        release = re.search(rb"<release>(\d+)", stream.read(40))
    return "utf-8" if release and int(release[1]) >= _UNICODE_STATA else "cp1252"


def _decoded(value: Any, encoding: str | None) -> Any:
    is_bytes = encoding and isinstance(value, str)
    return value.encode(_BYTES).decode(encoding, "replace") if is_bytes else value


def _catalog(file: Path) -> Path | None:
    """SAS keeps labels in a file of their own, named after the table or else `formats`."""
    beside = (file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat"))
    return next(filter(Path.is_file, beside), None)


def _labelled(
    values: Any, labels: Mapping[Any, str], name: str, about: Any, text: Callable[[Any], Any]
) -> pd.Series:
    stored = about.readstat_variable_types[name]
    ranges = about.missing_ranges.get(name, ())

    def cell(value: Any) -> Any:
        if text(value) in labels:
            return labels[text(value)]
        if isinstance(value, str) and (stored != "string" or not value.strip()):
            return np.nan  # in a column of numbers, this is .a or the like
        if any(own["lo"] <= value <= own["hi"] for own in ranges if not isinstance(value, dt.date)):
            return np.nan
        if isinstance(value, float):
            value = float(as_typed(np.array([value], "f"))[0]) if stored == "float" else value
            return int(value) if value.is_integer() else value
        return text(value).strip() if isinstance(value, str) else value

    codes, distinct = pd.factorize(np.array(values, object))
    return pd.Series(np.array([*map(cell, distinct), np.nan], object)[codes], dtype=object)


def _typed(cells: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Labels throughout are a category, in their codes' order. Among numbers they are words."""
    if labels and cells.dropna().isin(list(labels.values())).all():
        order = sorted(labels, key=lambda code: (isinstance(code, str), code))
        return cells.astype(pd.CategoricalDtype(list(dict.fromkeys(map(labels.get, order)))))
    return cells.infer_objects() if (typed := typed_values(cells)) is None else typed


def write_stata(frame: pd.DataFrame, file: Path, codes: Mapping[str, Mapping[str, int]]) -> None:
    """Write categories, and labels that have `codes`, as labelled values. No unused label is."""
    columns, labels, dates = {}, {}, {}
    for name, values in frame.items():
        own = dict(codes.get(name, {}))
        if isinstance(values.dtype, pd.CategoricalDtype) and not own:
            texts = [label for label in values.cat.categories if isinstance(label, str)]
            whole = len(texts) == len(values.cat.categories)
            own = {label: code for code, label in enumerate(texts, 1)} if whole else {}
        if own or values.dtype.kind not in "biufM" or getattr(values.dtype, "tz", None):
            values = values.astype(object)
            words = {cell for cell in values if isinstance(cell, str)}
            if own and words:
                # A label that is new, such as that of pooled rare ones, takes a code of no value.
                numbers = [*own.values(), *pd.to_numeric(values[~values.isin(words)]).dropna()]
                new = enumerate(sorted(words - own.keys()), int(max(numbers)) + 1)
                own |= {word: code for code, word in new}
                labels[name] = {own[word]: word for word in sorted(words, key=own.__getitem__)}
                values = values.map(lambda cell, own=own: own.get(cell, cell))
            typed = None if _has_zone(values) else typed_values(values)
            fits = typed is not None and typed.dtype.kind != "m"
            values = typed if fits else values.map(str).where(values.notna(), "")
        if values.dtype.kind == "M":
            dates[name] = "td" if values.dropna().eq(values.dropna().dt.normalize()).all() else "tc"
        elif values.dtype.kind in "biuf":
            values = _for_stata(values)
        columns[name] = values
    pd.DataFrame(columns).to_stata(
        file,
        write_index=False,
        version=118,
        convert_dates=dates,
        value_labels=labels,
        time_stamp=dt.datetime(2000, 1, 1),  # so that the same rows give the same file
    )


def _has_zone(cells: pd.Series) -> bool:
    return any(getattr(cell, "tzinfo", None) for cell in cells)


def _for_stata(values: pd.Series) -> pd.Series:
    """Return numbers in a type of Stata's that holds them all, or else as text."""
    numbers = values.to_numpy(float, na_value=np.nan)
    largest = np.nanmax(np.abs(numbers), initial=0)
    if values.dtype.kind == "f":
        return pd.Series(as_typed(values.to_numpy(na_value=np.nan)).astype(float))
    if largest >= 2**53:
        return values.astype(object).map(str).where(values.notna(), "")
    return values.astype("Int32") if largest <= _STATA_INTEGERS else pd.Series(numbers)
