import numpy as np
import pandas as pd
import pytest

from qtabq import audit


def people(size, seed):
    rng = np.random.default_rng(seed)

    def words():
        return [
            "".join(letters).title() for letters in rng.choice(list("aeioubdklmnrst"), (size, 6))
        ]

    first, last = words(), words()
    return pd.DataFrame(
        {
            "name": [f"{a} {b}" for a, b in zip(first, last, strict=True)],
            "mail": [f"{a}.{b}@example.org".lower() for a, b in zip(first, last, strict=True)],
            "phone": [f"020 {k // 10**4} {k % 10**4:04}" for k in rng.integers(10**7, 10**8, size)],
            "age": rng.integers(18, 90, size),
            "pay": rng.lognormal(10, 0.5, size).round(2),
            "weight": rng.normal(75, 12, size).round(),
            "ward": rng.choice(["day", "long"], size),
        }
    )


TRAIN, HOLDOUT, FRESH = (people(size, seed) for seed, size in enumerate((600, 200, 600)))
TRAITS = ["age", "pay", "weight", "ward"]
HIDDEN = FRESH.assign(**dict.fromkeys(["name", "mail", "phone"], "x"))


def details(rows, train=TRAIN, holdout=HOLDOUT):
    return audit(rows, train, holdout, subject=False).leaks["detail"].tolist()


def test_strangers_are_no_leak():
    assert audit(FRESH, TRAIN, HOLDOUT, subject=False).verdict == "no leak found"


def test_four_copied_rows_are_found_without_their_identifiers():
    rows = pd.concat([FRESH, TRAIN[:4]])[TRAITS]
    assert "copy of a row (found by 'pay')" in details(rows, TRAIN[TRAITS], HOLDOUT[TRAITS])


def test_copies_are_found_where_no_single_value_is_rare():
    train, holdout, fresh = np.random.default_rng(0).integers(1, 6, (3, 500, 24))
    assert details(np.vstack([fresh, train[:4]]), train, holdout)
    assert not details(fresh, train, holdout)


def test_columns_that_follow_from_a_shared_value_make_no_copy():
    for seed in range(5):
        numbers = np.random.default_rng(seed).integers(0, 20_000, (3, 500))
        tables = [pd.DataFrame({"x": x, "twice": 2 * x, "rest": x % 97}) for x in numbers]
        assert not details(*tables)


@pytest.mark.parametrize(
    ("source", "target", "count", "spelt"),
    [
        ("mail", "mail", 1, str.upper),
        ("mail", "mail", 1, lambda x: x.replace("@", "%40")),
        ("mail", "mail", 1, lambda x: x.replace("@", "+shop@")),
        ("name", "name", 5, lambda x: x.replace(" ", "")),
        ("mail", "mail", 1, lambda x: x.replace("@", " [at] ").replace(".", " dot ")),
        ("mail", "name", 1, "Write to <{}> today".format),
        ("phone", "phone", 1, lambda x: "+44" + x[1:].replace(" ", "")),
        ("phone", "phone", 1, lambda x: float(x.replace(" ", ""))),
        ("name", "name", 2, lambda x: ", ".join(x.replace("e", "é").split()[::-1])),
    ],
)
def test_a_real_identifier_is_found_however_it_is_spelt(source, target, count, spelt):
    rows = HIDDEN.astype({target: object})
    rows.loc[: count - 1, target] = TRAIN[source][:count].map(spelt).astype(object)
    assert f"spelling of {source!r}" in details(rows)


def test_keys_that_meet_by_chance_are_no_leak():
    for seed, space in enumerate([2000, 50_000, 10**6]):
        rng = np.random.default_rng(seed)
        keys = rng.choice(space, 800, replace=False)
        real = TRAIN[TRAITS].assign(id=keys[:600]), HOLDOUT[TRAITS].assign(id=keys[600:])
        assert not details(FRESH[TRAITS].assign(id=rng.choice(space, 600)), *real)
