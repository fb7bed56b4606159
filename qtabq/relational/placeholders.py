"""Cells that no circuit draws: keys, placeholders that fit their column, and Faker's."""

import re
import string
import uuid
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qtabq.database import ColumnDefinition, Structure
from qtabq.database.cells import is_time, scale_of
from qtabq.database.constraints import TEXTS, broken_rows, literals, misfits
from qtabq.database.structure import repeats
from qtabq.storage import storable
from qtabq.table.columns.dtypes import plain
from qtabq.table.columns.scales import Grid, Scale
from qtabq.table.thresholds import CROWD, Population

_FIRST_DAY = pd.Timestamp("2000-01-01")
_POOL = 5_000  # of Faker's cells, which take a tenth of a millisecond each
# The cells of types that take no plain text, by SQLAlchemy's names, for the n-th row.
_TYPED = {
    "JSON": '{{"n": {}}}'.format,
    "ARRAY": lambda n: "{}",
    "LargeBinary": lambda n: str(n).encode(),
    "Uuid": lambda n: str(uuid.UUID(int=n, version=4)),
    "INET": lambda n: f"2001:db8::{n >> 16:x}:{n & 0xFFFF:x}",
}
_TYPED |= {f"{x}RANGE": lambda n: "empty" for x in ("INT4", "INT8", "NUM", "DATE", "TS", "TSTZ")}
_ALPHABETS = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
_NO_SHAPE = (*TEXTS, "Enum", *_TYPED)
_ROWS_FOR_A_SHAPE = 1_000
_USUAL_LENGTH, _LONGEST = 12, 255
_FAKES = {
    r".*e?mail(address)?": "safe_email",
    r".*(first|given|fore)name|namefirst": "first_name",
    r".*(last|family|sur)name|namelast": "last_name",
    r".*username|login": "user_name",
    r"(full|customer|client|patient|employee|contact)name": "name",
    r".*(address|street)\d?": "street_address",
    r".*(city|town)": "city",
    r".*(post(al)?code|zip(code)?)": "postcode",
    r".*(phone|fax|mobile)(number)?": "phone_number",
    r"company(name)?": "company",
}


@storable
@dataclass(frozen=True)
class PlaceholderShape:
    """Placeholders that count from `first`: as numbers, or in text with an alphabet for each place.

    The `steady` places are the last to leave their first character.
    """

    first: int = 0
    alphabets: tuple[str, ...] = ()
    steady: tuple[bool, ...] = ()

    @classmethod
    def of(cls, texts: pd.Series, subjects: np.ndarray) -> "PlaceholderShape":
        """Keep the usual punctuation and lengths, and each character that a whole crowd shares."""
        frames = texts.str.replace(r"[^\W_]+", "x", regex=True)
        usual = frames.eq(frames.mode()[0]).to_numpy()
        crowded = Population(subjects=subjects).count(usual) >= CROWD
        alphabets, steady = [], []
        for runs in zip(*texts[usual].str.findall(r"[^\W_]+|[\W_]"), strict=True):
            for place in range(int(np.median(list(map(len, runs))))):
                seen = {run[place : place + 1] for run in runs}
                known = (x for x in _ALPHABETS if seen & set(x))
                alphabet = next(known, string.ascii_lowercase if runs[0].isalnum() else runs[0])
                steady.append(crowded and len(seen) == 1)
                alphabets.append("".join(dict.fromkeys(steady[-1] * min(seen) + alphabet)))
        return cls(0, tuple(alphabets), tuple(steady))

    @classmethod
    def like(cls, pattern: str, length: int) -> "PlaceholderShape":
        """Fill the wildcards of a LIKE pattern with digits, up to `length`."""
        pattern = pattern.replace("%", "_" * max(length - len(pattern) + 1, 1), 1)
        alphabets = tuple(string.digits if x in "_%" else x for x in pattern)
        return cls(0, alphabets, (False,) * len(alphabets))

    def write(self, like: pd.Series) -> pd.Series:
        """Return a cell for each that is present in `like`."""
        cells = numbers = self.first + np.arange(len(like))
        if self.alphabets:
            letters = np.empty((len(self.alphabets), len(like)), object)
            for place in np.argsort(self.steady[::-1], stable=True):
                numbers, digits = np.divmod(numbers, len(alphabet := self.alphabets[~place]))
                letters[~place] = np.array(list(alphabet), object)[digits]
            cells = letters.sum(axis=0)
        dtype = object if self.alphabets else like.dtype
        return pd.Series(cells, like.index, dtype, like.name).where(like.notna())


def fit_shape(
    real: pd.Series, plain_ones: pd.Series, subjects: np.ndarray, structure: Structure, table: str
) -> PlaceholderShape | None:
    """Return a shape for a column whose type or checks refuse its `plain_ones` as placeholders."""
    if (column := structure.tables[table].columns.get(real.name)) is None:
        return None

    def refused(cells: pd.Series) -> int:
        frame = fitted(cells, column, real.name).to_frame(real.name)
        again = repeats(frame, (real.name,)) & ((real.name,) in structure.unique_keys(table))
        return (broken_rows(frame, structure, table) | again).sum()

    present = np.flatnonzero(real.notna())
    some = present[:: len(present) // _ROWS_FOR_A_SHAPE + 1]
    is_text = pd.api.types.infer_dtype(real) == "string"
    # A server reads a type such as MACADDR from text, and only from text of the right shape.
    is_typed = is_text and structure.dialect != "sqlite" and column.generic_type not in _NO_SHAPE
    is_checked = structure.tables[table].checks and refused(plain_ones)
    if not len(some) or not (is_typed or is_checked):
        return None
    if is_text:
        shapes = [PlaceholderShape.of(real.iloc[some].astype(object), subjects[some])]
        # Under epsilon the cells are stand-ins, and only the checks themselves tell the shape.
        words, numbers = literals(" ".join(structure.tables[table].checks))
        lengths = [int(x) for x in numbers if 0 < x <= _LONGEST]
        lengths.append(min(column.arguments.get("length", _USUAL_LENGTH), _USUAL_LENGTH))
        shapes += [
            PlaceholderShape.like(x, n)
            for x in ("%", *words)
            if "%" in x or "_" in x
            for n in lengths
        ]
    else:
        digits = len(str(int(real.abs().max()))) if real.dtype.kind in "iuf" else 0
        shapes = [PlaceholderShape(10**power) for power in range(digits)]
    faults = {shape: refused(shape.write(plain_ones)) for shape in shapes}
    most = np.inf if is_typed else refused(plain_ones)
    return min((x for x in shapes if faults[x] < most), key=faults.__getitem__, default=None)


def made_up(like: pd.Series, column: ColumnDefinition | None, rows: int, offset: int) -> pd.Series:
    """Return cells of a column's type that owe nothing to its values.

    They ascend from `offset`, so that an end comes after the start that stands before it.
    """
    like, numbers = plain(like), offset + 1 + np.arange(rows)
    if column and (labels := column.arguments.get("enums")):
        return pd.Series(np.resize(np.array(labels, object), rows))
    if like.dtype.kind == "b" or (column and column.generic_type == "Boolean"):
        return pd.Series(numbers % 2).astype(like.dtype if like.dtype != object else bool)
    if (scale := scale_of(like)) is not None and scale.style.family != "number":
        seconds = _FIRST_DAY.timestamp() + 86_400.0 * numbers if is_time(like) else 60.0 * numbers
        # A new scale has none of the real column's odd spellings.
        return Scale(scale.dtype, scale.style, Grid(1.0)).write(seconds, np.random.default_rng(0))
    if like.dtype.kind in "iuf" or (column and column.generic_type == "Numeric"):
        return fitted(pd.Series(numbers).astype(like.dtype), column, like.name)
    texts = [f"{like.name} {number}" for number in range(1, rows + 1)]
    return fitted(pd.Series(texts, dtype=object), column, like.name)


def fitted(cells: pd.Series, column: ColumnDefinition | None, name: Hashable) -> pd.Series:
    """Return placeholders that their column's type and length allow, and are still distinct."""
    if column is None:
        return cells
    numbers = range(1, len(cells) + 1)
    if typed := _TYPED.get(column.generic_type) or _TYPED.get(column.sql_type):
        others: Any = list(map(typed, numbers))
    elif not misfits(cells, column).any():
        return cells
    else:
        others = [np.base_repr(n, 36) for n in numbers] if cells.dtype.kind == "O" else numbers
    return pd.Series(others, cells.index, cells.dtype, name).where(cells.notna())


def guessed_fake(name: Hashable, *, personal: bool) -> str | None:
    """Return Faker's method for a column that is named like a name or an address."""
    letters = re.sub(r"[\W_]", "", str(name)).lower()
    guesses = (method for pattern, method in _FAKES.items() if re.fullmatch(pattern, letters))
    return "name" if personal and letters == "name" else next(guesses, None)


def faked(
    method: str,
    rows: int,
    column: ColumnDefinition | None,
    *,
    unique: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return cells from one of Faker's methods, cut to the column's length."""
    from faker import Faker

    faker = Faker()
    faker.seed_instance(int(rng.integers(1 << 62)))
    if method.startswith("_") or not any(hasattr(x, method) for x in faker.providers):
        raise ValueError(
            f"Faker has no method {method!r}. Name one such as 'first_name' or 'city'."
        )
    length = column.arguments.get("length") if column else None
    pool = np.array([str(faker.format(method))[:length] for _ in range(min(rows, _POOL))], object)
    cells = pd.Series(np.concatenate([pool, rng.choice(pool, rows - len(pool))]), dtype=object)
    if unique:  # a number in front leaves an e-mail address valid
        again = cells.duplicated()
        cells[again] = [f"{row}.{cell}"[:length] for row, cell in cells[again].items()]
    return cells.to_numpy()
