"""Whatever the table, the promises about samples hold."""

import numpy as np
import pandas as pd
import pytest

from qtabq import QuantumSynthesizer

pytestmark = pytest.mark.filterwarnings("ignore:These columns look like identifiers")


def random_column(rng, rows, earlier):
    numbers = [column for column in earlier if column.dtype.kind in "if"]
    base = numbers[rng.integers(len(numbers))].to_numpy(float) if numbers else np.arange(rows) % 9
    scale = 10.0 ** rng.integers(-4, 9)
    makers = [
        lambda: rng.normal(size=rows) * scale,
        lambda: (rng.standard_cauchy(rows) * scale).round(rng.integers(4)),
        lambda: rng.integers(-5, rng.choice([-3, 3, 50, 10**12]), rows),
        lambda: np.where(rng.random(rows) < rng.random(), 0, rng.geometric(0.01, rows)),
        lambda: base + rng.exponential(scale, rows).round(1),
        lambda: base - rng.integers(0, 3, rows),
        lambda: base,
        lambda: base > rng.choice(base),
        lambda: np.array([f"v{x}" for x in rng.zipf(rng.uniform(1.2, 3), rows)], object),
        lambda: pd.Categorical(rng.zipf(2, rows).clip(max=40), ordered=rng.random() < 0.5),
        lambda: pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 10**4, rows), "h"),
    ]
    column = pd.Series(makers[rng.integers(len(makers))]())
    return column.mask(rng.random(rows) < rng.choice([0, 0, 0, 0.02, 0.5, 0.97]))


@pytest.mark.parametrize("seed", range(60))
def test_samples_keep_types_ranges_and_orderings(seed):
    rng = np.random.default_rng(seed)
    rows, columns = int(rng.choice([12, 30, 100, 700])), []
    for _ in range(rng.integers(1, 7)):
        columns.append(random_column(rng, rows, columns))
    table = pd.DataFrame(dict(enumerate(columns)))
    most_qubits = rng.choice([None, None, 2 * len(columns)])
    model = QuantumSynthesizer(max_qubits=most_qubits, random_state=seed).fit(table)
    made = model.sample(2000, random_state=seed)
    assert list(map(str, made.dtypes)) == list(map(str, table.dtypes))
    assert not (made.isna().any() & ~table.isna().any()).any()
    np.testing.assert_allclose(made.isna().mean(), table.isna().mean(), atol=0.06 + 2 / rows)
    scores = model.score_samples(table)
    assert len(scores) == rows and (scores < 1e-9).all() and np.isfinite(scores).mean() > 0.5
    assert not np.isnan(model.score_samples(made)).any()
    measured = [c.name for c in model.schema_.columns if c.kind in ("numeric", "datetime")]
    for a in measured:
        # Where a range and a rule conflict, the rule wins.
        if all(rule.target != a for rule in model.schema_.rules):
            assert not ((made[a] < table[a].min()) | (made[a] > table[a].max())).any()
        for b in measured:
            comparable = (table[a].dtype.kind == "M") == (table[b].dtype.kind == "M")
            if not comparable or (table[a] > table[b]).any():
                continue
            lower, upper = table.loc[table[a] <= table[b], [a, b]].to_numpy().T
            if (lower[:, None] > upper).sum() > 20 * len(lower):  # too many for a coincidence
                assert not (made[a] > made[b]).any()
