"""Check the two halves of the proof exactly, by giving neighbouring tables the same noisy answers.

Every statistic must stay within its stated sensitivity, and all that comes out must be the same.
"""

import datetime as dt
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qtabq
from qtabq.privacy.accountant import Accountant
from qtabq.privacy.questions import BOOLEAN, Cells
from qtabq.storage import fingerprint, read_document
from qtabq.table.columns.scales import NumberStyle, TimeStyle


def people(n=1500):
    rng = np.random.default_rng(0)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, n), "D")
    return pd.DataFrame(
        {
            "who": range(n),
            "kids": rng.integers(0, 4, n),
            "flag": rng.random(n) < 0.4,
            "town": pd.Categorical(rng.choice(["b", "a"], n)),
            "size": rng.choice(["S", "L"], n),
            "from": day,
            "to": day + pd.to_timedelta(rng.integers(0, 9, n), "D"),
            "text": day.strftime("%d/%m/%Y"),
        }
    )


def distance(mechanism, left, right):
    if mechanism == "Gaussian threshold":
        return sum(abs(left.get(key, 0) - right.get(key, 0)) for key in {*left, *right})
    return np.linalg.norm(left - right, 2 if mechanism == "Gaussian" else np.inf)


@pytest.mark.parametrize("subject", [None, "who"])
def test_neighbours_differ_only_through_the_noisy_answers(monkeypatch, tmp_path, subject):
    table = people()
    odd = {"who": -1, "kids": np.nan, "flag": "refused", "town": "tiny", "size": ["XXL"]}
    odd |= {"from": pd.Timestamp("1800-01-01 03:04:05"), "to": pd.Timestamp("1700"), "text": np.inf}
    if subject:
        table = table.loc[table.index.repeat(3)]
    # The new rows come first, change two dtypes, add a category, and break the rule.
    other = pd.concat([pd.DataFrame([odd] * (50 if subject else 1)), table], ignore_index=True)
    other["town"] = pd.Categorical(other["town"], other["town"].unique())
    run, tape, moved = Accountant._run, [], []

    def record(accountant, statistic, *rest):
        tape.append((statistic, answer := run(accountant, statistic, *rest)))
        return answer

    def replay(accountant, statistic, sensitivity, mechanism, topic, name, noise):
        run(accountant, statistic, sensitivity, mechanism, topic, name, noise)
        first, answer = tape.pop(0)
        moved.append(distance(name, first, statistic) / np.max(sensitivity))
        return answer

    results = []
    for patch, rows in ((record, table), (replay, other)):
        monkeypatch.setattr(Accountant, "_run", patch)
        model = qtabq.QuantumSynthesizer(
            epsilon=5,
            subject=subject,
            columns={"size": qtabq.Categorical(["S", "L"]), "who": qtabq.Identifier()},
            rules=[qtabq.Ordering("from", "to")],
            target="flag",
            random_state=0,
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.fit(rows).save(tmp_path / "model")
        state = read_document(tmp_path / "model", "QuantumSynthesizer")[1]
        results.append((fingerprint(state), [str(w.message) for w in caught]))
    assert not tape and max(moved) == 1
    assert results[0] == results[1]
    assert model.privacy_.max_subject_rows == (3 if subject else 1)


CELLS = st.one_of(
    st.sampled_from(
        [
            *[
                None,
                np.nan,
                pd.NA,
                pd.NaT,
                True,
                1,
                1.0,
                Decimal(1),
                Decimal("sNaN"),
                -0.0,
                0,
                10**400,
            ],
            *[np.inf, 2j, b"a", [1], ([1],), {"a": 1}, np.zeros(2), dt.time(1), dt.timedelta.max],
            *[
                dt.date.min,
                dt.datetime.max,
                pd.Timestamp(0, tz="Asia/Tokyo"),
                pd.Timestamp(0, tz="UTC"),
            ],
            *[
                "a\0b",
                "a\0c",
                "\ud800",
                "null",
                "1",
                "1,5",
                "1,234",
                "$5",
                "1e999",
                "TRUE",
                "\uff11",
                "007",
                "20240131",
                20240230,
            ],
            *[
                "2024-01-02",
                "31/12/9999",
                "2024-01-02 03:04+01:00",
                "2024-01-02 03:04+99:99",
                "5 May 20",
            ],
        ]
    ),
    st.text("0123456789-/.,:+ e(", max_size=12),
)
STYLES = (
    NumberStyle(),
    NumberStyle(comma=True),
    BOOLEAN,
    *map(TimeStyle, ("timestamp", "date", "time", "span")),
    TimeStyle("text", "%Y-%m-%d %H:%M%z", others=("%Y-%m-%d", "%d/%m/%Y")),
)


def readings(values):
    cells = Cells(values)
    keyed = [
        [[*keys, None][code] for code in codes] for codes, keys in (cells.labels, cells.forms())
    ]
    numbers = [map(repr, (cells.numbers(style) + 0.0).tolist()) for style in STYLES]
    return list(zip(*keyed, *numbers, strict=True))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(CELLS, min_size=8, max_size=8))
def test_a_cell_reads_the_same_whatever_the_other_cells(cells):
    values = pd.Series(np.fromiter(cells, object))
    assert readings(values) == readings(values[:3]) + readings(values[:2:-1])[::-1]


@pytest.mark.parametrize("dtype", ["int64", "float64", "Int64", "category"])
def test_a_cell_reads_the_same_whatever_dtype_a_reader_chose(dtype):
    values = pd.Series([3, 0, -7, 3], dtype=object)
    for typed, plain in zip(readings(values.astype(dtype)), readings(values), strict=True):
        assert typed[:3] == plain[:3]
