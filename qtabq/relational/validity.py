"""Make drawn tables obey what their database declares: unique keys, links, types and checks."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from qtabq.database import Link, Structure
from qtabq.database.cells import patched, taken
from qtabq.database.constraints import broken_cells, broken_rows, literals
from qtabq.database.structure import ORPHAN, Names, repeats

_ROUNDS = 20  # each mends the rows for which one random partner suits


def make_valid(
    frames: dict[str, pd.DataFrame], structure: Structure, rng: np.random.Generator
) -> None:
    """Mend the cells that break a constraint, and drop the rows that cannot be mended."""
    for table in frames:
        frame = mend_cells(frames[table], structure, table, rng)
        broken = [broken_rows(frame, structure, table)]
        broken += [repeats(frame, key) for key in structure.unique_keys(table)]
        frames[table] = frame[~np.any(broken, axis=0)]
    waiting = list(structure.links)
    while waiting:
        frame = frames[(link := waiting.pop()).child]
        if (orphans := link.parent_rows(frame, frames[link.parent]) == ORPHAN).any():
            frames[link.child] = unlinked(frame, orphans, link, structure)
            waiting += structure.links_to(link.child)


def unlinked(
    frame: pd.DataFrame, rows: np.ndarray, link: Link, structure: Structure
) -> pd.DataFrame:
    """Empty the link in the marked `rows`, or drop them if it may not be empty."""
    others = {name for x in structure.links_from(link.child) if x != link for name in x.columns}
    names = [
        x for x in link.columns if x not in others and structure.tables[link.child].allows_null(x)
    ]
    return (
        with_rows(frame, names, np.where(rows, -1, np.arange(len(frame))))
        if names
        else frame[~rows]
    )


def with_rows(frame: pd.DataFrame, names: Sequence[Hashable], sources: np.ndarray) -> pd.DataFrame:
    """Give row i the cells that row `sources[i]` has in these columns."""
    frame = frame.copy(deep=False)
    for name in names:
        frame[name] = taken(frame[name], sources).set_axis(frame.index)
    return frame


def mend_cells(
    frame: pd.DataFrame, structure: Structure, table: str, rng: np.random.Generator
) -> pd.DataFrame:
    """Give a row that breaks a constraint on its cells those of a row that does not."""
    for _, names, rows in list(broken_cells(frame, structure, table)):
        if (names := _free(names, structure, table)) and not rows.all():
            sources = np.arange(len(frame))
            sources[rows] = rng.choice(np.flatnonzero(~rows), rows.sum())
            frame = with_rows(frame, names, sources)
    return frame


def mend_links(
    frame: pd.DataFrame,
    structure: Structure,
    table: str,
    movable: Sequence[Link],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Meet the checks that read links, such as `a < b`, and keep each parent's number of rows.

    A row's two links to one table change places, or else two rows exchange a `movable` link.
    """
    if not movable or not structure.tables[table].checks:
        return frame
    for _, names, broken in list(broken_cells(frame, structure, table)):
        links = [x for x in structure.links_from(table) if set(x.columns) & set(names)]
        if len(links) == 2 and len({(x.parent, x.parent_columns) for x in links}) == 1:
            first, second = (x.columns for x in links)
            turned = frame.rename(columns=dict(zip(first + second, second + first, strict=True)))
            better = broken & ~broken_rows(turned[list(names)], structure, table)
            frame, broken = frame.copy(deep=False), broken & ~better
            for name in first + second:
                frame[name] = patched(frame[name], better, turned[name][better])
        for link in (x for x in links if x in movable):
            sources, cells = np.arange(len(frame)), frame[list(dict.fromkeys(names + link.columns))]
            for _ in range(_ROUNDS if broken.any() else 0):
                rows = rng.permutation(np.flatnonzero(broken))[: len(frame) // 2]
                others = rng.permutation(np.setdiff1d(np.arange(len(frame)), rows))[: len(rows)]
                pairs = np.array([rows, others])
                tried = cells.iloc[pairs.ravel()].reset_index(drop=True)
                for name in link.columns:
                    tried[name] = taken(cells[name], sources[pairs[::-1].ravel()])
                pairs = pairs[:, ~broken_rows(tried, structure, table).reshape(2, -1).any(axis=0)]
                sources[pairs], broken[pairs] = sources[pairs[::-1]], False
                if not broken.any():
                    break
            frame = with_rows(frame, link.columns, sources)
    return frame


def mend_placeholders(frame: pd.DataFrame, structure: Structure, table: str) -> pd.DataFrame:
    """Where no made-up row passes a check, try the values that it names, and then empty cells."""
    for text, names, rows in list(broken_cells(frame, structure, table)):
        if rows.all() and _free(names, structure, table):
            words, bounds = literals(text)
            numbers = [bound + step for bound in bounds for step in (0, 1, -1)]
            for name, value in ((x, y) for y in (*words, *numbers, None) for x in names):
                tried = frame.copy()
                if value is None or isinstance(value, str) == (frame[name].dtype.kind == "O"):
                    cells = pd.Series([value] * len(frame), dtype=object)
                    tried[name] = patched(frame[name], rows, cells.convert_dtypes())
                if not any(name in own for _, own, _ in broken_cells(tried, structure, table)):
                    frame = tried
                    break
            else:
                raise ValueError(
                    f"Table {table!r} is too small to learn, and no placeholder passes its {text}. "
                    "Keep it as a reference table, or pass private=False."
                )
    return frame


def _free(names: Names, structure: Structure, table: str) -> Names:
    return tuple(name for name in names if name not in structure.key_columns(table))


def spread_repeats(
    frame: pd.DataFrame, key: Names, moving: Names, rng: np.random.Generator
) -> pd.DataFrame:
    """Make a `key` unique where that can be done by exchanging its `moving` columns between rows.

    An exchange keeps every column's distribution. What it cannot mend takes a copy instead.
    """
    staying = [name for name in key if name not in moving]
    if not staying or not moving or not repeats(frame, key).any():
        return frame
    fixed, own = (
        frame.groupby(list(names), dropna=False, observed=True, sort=False).ngroup().to_numpy()
        for names in (staying, moving)
    )
    fixed, sources = fixed * (own.max() + 1), np.arange(len(frame))
    whole = frame[list(key)].notna().all(axis=1).to_numpy()
    for exchange in [True] * _ROUNDS + [False] * _ROUNDS:
        codes = fixed + own[sources]
        again = pd.Series(codes).duplicated().to_numpy() & whole
        if not again.any():
            break
        others = rng.permutation(np.flatnonzero(~again & whole))[: again.sum()]
        rows = rng.permutation(np.flatnonzero(again))[: len(others)]
        new = np.array([fixed[rows] + own[sources[others]], fixed[others] + own[sources[rows]]])[
            : 1 + exchange
        ]
        clash = np.isin(new, codes) | pd.Series(new.ravel()).duplicated().to_numpy().reshape(
            new.shape
        )
        rows, others = rows[~clash.any(axis=0)], others[~clash.any(axis=0)]
        sources[rows], sources[others] = sources[others], sources[rows if exchange else others]
    return with_rows(frame, moving, sources)
