"""Stand-in histories under differential privacy, which any further step may read at no cost.

Each subject is reduced to one row, from its own rows alone: its length, its first time, and one
random pair of neighbouring rows. Adding or removing a subject then adds or removes one row, and
`release` protects that as it does any table. Everything after it reads only stand-in rows. The
only thing that the reduction knows of other subjects is how times are spelt, from a noisy vote.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.privacy import PrivacyReport
from qtabq.privacy.accountant import Accountant
from qtabq.privacy.budget import open_budget
from qtabq.privacy.curator import Curator, keys_of, number_keys, silence
from qtabq.privacy.kinds import find_kind
from qtabq.privacy.questions import Cells, Style, readable
from qtabq.privacy.release import open_accountant, release
from qtabq.privacy.settings import PrivacySettings
from qtabq.sequences.children import ChildModel
from qtabq.sequences.fitting import fit_children, refuse_unique
from qtabq.sequences.past import GAP, LENGTH, ROWS_BEFORE, Derived
from qtabq.table import Categorical, ColumnSpec, FixedBy, Identifier, Numeric, Rule
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.kinds import DIGITS
from qtabq.table.columns.scales import NumberStyle, TimeStyle
from qtabq.table.specs import implied_specs

_ISO_TIMES = tuple(f"%Y-%m-%d{gap}%H:%M{end}" for gap in " T" for end in (":%S", ""))
_OWN_STYLES = {"m": (TimeStyle("span"),), "M": (TimeStyle(),)}
_TIME_STYLES = (
    DIGITS,
    NumberStyle(),
    TimeStyle(),
    TimeStyle("date"),
    TimeStyle("text", "%Y-%m-%d", others=_ISO_TIMES),
)
_OF_A_HISTORY = (LENGTH, ROWS_BEFORE, GAP)
_MOVES = "moves"
_MOST_ROWS = 200_000  # of stand-ins; a circuit is fitted to fewer


def stand_in_histories(
    table: pd.DataFrame,
    settings: PrivacySettings,
    time: Hashable,
    specs: Mapping[Hashable, ColumnSpec],
    rules: Sequence[Rule],
    rng: np.random.Generator,
    progress: bool,
) -> tuple[pd.DataFrame, dict[Hashable, ColumnSpec], PrivacyReport]:
    """Spend the budget, and return stand-in histories, their columns' kinds, and the cost.

    The histories keep the `rules` only nearly. The model that is fitted to them keeps them all.
    """
    refuse_unique(rules)
    rules = [rule for rule in rules if time not in rule.names]  # a pair has only the first time
    lookups = [rule for rule in rules if isinstance(rule, FixedBy)]
    keys, header = settings.subject, list(table.columns)
    names = [name for name in header if name != time and name not in keys]
    names = [name for name in names if not isinstance(specs.get(name), Identifier)]
    declared: dict[Hashable, ColumnSpec] = {
        Derived("next", name): spec
        for name, spec in (implied_specs(rules) | dict(specs)).items()
        if name in names
    }
    declared |= dict.fromkeys(_OF_A_HISTORY, Numeric())
    declared |= ({} if time is None else {time: Numeric()}) | dict(specs)
    width = len(header) + 2 * len(names) + len(_OF_A_HISTORY)
    accountant = open_accountant(settings, width + 1, len(lookups))  # the time is asked about twice
    style = None if time is None else _voted_style(table, time, settings, accountant, width)
    pairs = one_row_each(table, keys, time, names, style)
    del table
    pairs, draft, report = release(
        pairs, settings, declared, rules, None, rng, progress, accountant=accountant
    )

    for name in (*_OF_A_HISTORY, *([] if time is None else [time])):
        if not isinstance(draft.columns[name], NumericColumn):
            raise ValueError(
                f"At epsilon={settings.epsilon:g} the noise hides the histories' {name!r}. "
                "Raise epsilon or give more subjects. Times must be numbers or dates, and most "
                "subjects need several rows."
            )
    kinds = {name: _spec(draft.columns[name]) for name in header}
    # A label is released only if real subjects have it, so a trait never moves.
    moving = [
        name
        for name in names
        if (pairs[Derived("repeats", name)] == _MOVES).any()
        and draft.columns[name].kind == draft.columns[Derived("next", name)].kind != "identifier"
    ]
    for key in keys:
        pairs[key] = draft.columns[key].write(np.zeros(len(pairs), int), rng)
    rows = _walk(pairs, header, moving, time, draft.columns.get(time), kinds, rng)
    for rule in lookups:  # the next rows' labels were learnt apart from their source
        pairing = pairs.drop_duplicates(rule.source).set_index(rule.source)[rule.column]
        places = pairing.index.get_indexer(rows[rule.source])
        rows[rule.column] = rows[rule.column].where(places < 0, pairing.array[places])
    return rows, kinds, replace(report, one_row_each=True)


def _voted_style(
    table: pd.DataFrame,
    time: Hashable,
    settings: PrivacySettings,
    accountant: Accountant,
    width: int,
) -> Style | None:
    """Buy how most subjects spell a time, as 01/02/2024 alone does not tell its month."""
    if table[time].dtype.kind in _OWN_STYLES:
        return None
    keys = settings.subject
    with silence():
        named = number_keys(keys_of(table, keys)) >= 0
    curator = Curator(table.loc[named, [*keys, time]], keys, accountant)
    # A vote has one speaker for each subject, so no cap on rows needs to be bought.
    budget = open_budget(curator, width, replace(settings, subject=()), weighted=False)
    return find_kind(budget, time, curator.dtypes[time], numeric=True).style


@silence()
def one_row_each(
    table: pd.DataFrame,
    keys: Sequence[Hashable],
    time: Hashable,
    names: Sequence[Hashable],
    voted: Style | None = None,
) -> pd.DataFrame:
    """Reduce each subject to one row. Rows without a key are left out, and no cell can raise."""
    owners = number_keys(keys_of(table, keys))
    named = np.flatnonzero(owners >= 0)
    subjects = owners[named]
    times = np.arange(len(table), dtype=float) if time is None else _numbers(table[time], voted)
    order, lengths = named[np.lexsort((times[named], subjects))], np.bincount(subjects)
    # Never seeded: with a fixed stream, one more subject would change the others' pairs.
    before = np.random.default_rng().integers(np.maximum(lengths - 1, 1))
    starts = lengths.cumsum() - lengths
    this, after = order[starts + before], order[starts + before + (lengths > 1)]
    cells = {name: x.iloc[order[starts] if name == time else this] for name, x in table.items()}
    for name in names:
        codes = _codes(table[name])
        cells[Derived("next", name)] = table[name].iloc[after]
        cells[Derived("repeats", name)] = np.where(
            codes[this] == codes[after], "repeats", _MOVES
        ).astype(object)
    gaps = np.ones(len(this)) if time is None else (times[after] - times[this]).round(6)
    cells |= {LENGTH: lengths, ROWS_BEFORE: before, GAP: np.where(lengths > 1, gaps, np.nan)}
    return pd.DataFrame({name: pd.Series(x).reset_index(drop=True) for name, x in cells.items()})


def _codes(values: pd.Series) -> np.ndarray:
    """Number a column's distinct cells, with -1 for missing."""
    codes, labels = Cells(readable(values)[0]).labels
    return np.append(np.unique(np.array(labels, object), return_inverse=True)[1], -1)[codes]


def _numbers(times: pd.Series, voted: Style | None) -> np.ndarray:
    """Read each time by itself: as a number, or as seconds. What is neither is NaN."""
    values, numbers = readable(times)[0], np.full(len(times), np.nan)
    cells = Cells(values)
    for style in _OWN_STYLES.get(values.dtype.kind, (*_TIME_STYLES, *([voted] if voted else []))):
        numbers = np.where(np.isfinite(numbers), numbers, cells.numbers(style))
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _spec(column: Column) -> ColumnSpec:
    if isinstance(column, NumericColumn):
        return Numeric()
    return Identifier() if column.kind == "identifier" else Categorical()


def _walk(
    pairs: pd.DataFrame,
    header: list[Hashable],
    moving: list[Hashable],
    time: Hashable,
    clock: Column | None,
    kinds: dict[Hashable, ColumnSpec],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Chain stand-in pairs into histories: a first row, and then each row given the one before."""
    lengths = pairs[LENGTH].fillna(1).round().clip(lower=1).astype(int)
    pairs = pairs.drop(columns=LENGTH).join(lengths)
    moves = [Derived(role, name) for name in moving for role in ("repeats", "next")]
    specs = kinds | {Derived("next", name): kinds[name] for name in moving}
    fixed = [name for name in pairs if name in (*header, LENGTH) and name not in moving]

    def fitted(rows: pd.DataFrame, drawn: list[Hashable], given: list[Hashable]) -> ChildModel:
        own, others = ({n: specs[n] for n in names if n in specs} for names in (drawn, given))
        return fit_children(
            rows[drawn],
            np.arange(len(rows)),
            rows[given],
            rng,
            columns=own,
            parent_columns=others,
            private=False,
            detect_rules=False,
        )

    known = [*fixed, ROWS_BEFORE]
    state = pairs.loc[lengths.cumsum() - lengths < _MOST_ROWS, fixed].reset_index(drop=True)
    state[ROWS_BEFORE], rows = 0, []
    if moving:
        state = state.join(fitted(pairs, moving, known).sample(state, np.ones(len(state)), rng)[0])
    step = fitted(pairs[pairs[GAP].notna()], [*moves, GAP], [*known, *moving])
    times = None if clock is None else clock.read(state[time])
    while len(state):
        rows.append(state[header].copy())
        going = (state[LENGTH] > len(rows)).to_numpy()
        if isinstance(clock, NumericColumn) and times is not None:
            rows[-1][time] = clock.write(clock.scale.grid.nearest(times), rng).array
        state = state[going].reset_index(drop=True)
        drawn = step.sample(state, np.ones(len(state)), rng)[0]
        for name in moving:
            repeats = drawn[Derived("repeats", name)] != _MOVES
            cells = (
                state[name]
                .astype(object)
                .where(repeats, drawn[Derived("next", name)].astype(object))
            )
            state[name] = (
                cells if state[name].dtype == "category" else cells.astype(state[name].dtype)
            )
        state[ROWS_BEFORE] += 1
        times = None if times is None else times[going] + drawn[GAP].to_numpy(float).clip(0)
    whole = pd.concat(rows, ignore_index=True)
    whole = whole.astype({name: "category" for name in header if pairs[name].dtype == "category"})
    return whole if time is None else whole.dropna(subset=[time])
