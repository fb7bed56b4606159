import numpy as np
import pandas as pd
import pytest

from qtabq import Ansatz, Categorical, Numeric
from qtabq.table import infer, paper_layout

WORK = ["empl-unknown", "govt-employed", "self-employed", "unemployed"]


@pytest.fixture
def adults():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.integers(17, 50, 2000),
            "income": rng.choice(["<=50K", ">50K"], 2000),
            "workclass": rng.choice(WORK, 2000),
        }
    )


def layout(table, encoding="boolean", **specs):
    return paper_layout(infer(table, specs, detect_rules=False), encoding)


def bitstring(schema, **row):
    bits = Ansatz(schema.registers, []).to_bits(schema.encode(pd.DataFrame([row])))
    return "".join(map(str, bits[0].astype(int)))


@pytest.mark.parametrize(
    ("encoding", "registers", "expected"),
    [("boolean", "n6,c4", "0001000100"), ("one-hot", "n5,c4,c2", "00010" + "0100" + "10")],
)
def test_appendix_a1(adults, encoding, registers, expected):
    # The appendix writes the income register before the larger one; section 2.3 sorts by size.
    schema = layout(adults, encoding, age=Numeric(bits=5))
    found = bitstring(schema, age=19, income="<=50K", workclass="govt-employed")
    assert (schema.layout, found) == (registers, expected)
    by_column = "".join(found[qubit] for name in adults for qubit in schema.qubits(name))
    assert by_column == {"boolean": "0001000100", "one-hot": "00010100100"}[encoding]


def test_appendix_a2_numbers_every_row(adults):
    schema = layout(adults, "row-index", age=Numeric(bits=5))
    assert schema.layout == "n8"
    assert int(bitstring(schema, age=19, income=">50K", workclass="self-employed"), 2) == 2 * 8 + 6


def test_unused_row_indices_are_no_rows(adults):
    schema = layout(adults[adults.workclass != "unemployed"], "row-index", age=Numeric(bits=2))
    assert schema.is_row(np.arange(32)[:, None]).tolist() == [True] * 24 + [False] * 8


@pytest.mark.parametrize("encoding", ["boolean", "one-hot", "row-index"])
@pytest.mark.parametrize("binning", ["uniform", "quantile"])
def test_decoded_rows_encode_to_the_same_values(penguins, encoding, binning):
    table = penguins[["bill_length_mm", "body_mass_g", "species", "sex"]]
    schema = layout(
        table, encoding, bill_length_mm=Numeric(4, binning), body_mass_g=Numeric(3, binning)
    )
    values = schema.encode(table)
    rows = schema.decode(values, np.random.default_rng(0))
    np.testing.assert_array_equal(schema.encode(rows), values)
    pd.testing.assert_series_equal(rows.dtypes, table.dtypes)
    pd.testing.assert_frame_equal(rows.isna(), table.isna())


def test_bins_are_equal_in_width_or_in_rows():
    table = pd.DataFrame({"x": np.random.default_rng(0).exponential(size=4000)})
    uniform = layout(table, x=Numeric(3, bounds=(0, 8))).encode(table)[:, 0]
    np.testing.assert_array_equal(uniform, np.minimum(table.x.astype(int), 7))
    quantile = layout(table, x=Numeric(3, "quantile")).encode(table)[:, 0]
    np.testing.assert_allclose(np.bincount(quantile), 500, atol=10)


def test_overrides_set_the_type_and_the_order(adults):
    table = adults.assign(code=adults.age % 3)[["code", "workclass"]]
    schema = layout(table, code=Categorical(), workclass=Categorical(order=WORK[::-1]))
    assert bitstring(schema, code=2, workclass="unemployed") == "1000" + "001"


def test_an_unseen_label_is_named(adults):
    with pytest.raises(ValueError, match=r"'workclass' holds 'pirate' in row 0"):
        bitstring(layout(adults), age=20, income=">50K", workclass="pirate")
