"""What the tests of rules share."""

import numpy as np
import pandas as pd

from qtabq import QuantumSynthesizer
from qtabq.table import grown_layout, infer


def fit(table, **settings):
    return QuantumSynthesizer(random_state=0, progress=False, **settings).fit(table)


def statements(table, **settings):
    """Return each finding's words, with the number of rows that break it."""
    return {x.statement: x.exceptions for x in infer(table, **settings).findings}


def independent_rows(table, **settings):
    """Decode shuffled columns: whatever holds in these rows, the rules alone have made hold."""
    draft, rng = infer(table, **settings), np.random.default_rng(0)
    schema = grown_layout(draft)
    assert not schema.breaks_a_rule(draft.raw).any()
    values = schema.encode(table)[rng.integers(len(table), size=4000)]
    return schema.decode(rng.permuted(values, axis=0), rng)


def days(rng, rows, span=900, unit="D"):
    return pd.Series(pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, span, rows), unit))


def with_typos(table, name, count, seed=0):
    """Spoil some cells of a column of numbers: by a digit too many, or by a little."""
    rng, table = np.random.default_rng(seed), table.copy()
    rows = rng.choice(len(table), count, replace=False)
    table.loc[rows[::2], name] *= 10
    table.loc[rows[1::2], name] += 7
    return table


def with_holes(table, share=0.3):
    return table.mask(np.random.default_rng(0).random(table.shape) < share)


def errors_of_means(rows, table):
    """Return how far each mean has moved, in standard errors of the real one."""
    return ((rows.mean() - table.mean()) / table.sem()).abs()
