import numpy as np
import pandas as pd
import pytest

import qtabq
from tests.table.rules.tables import fit


def test_an_unrounded_ratio_can_be_given_alone():
    rng = np.random.default_rng(0)
    yearly = rng.lognormal(5, 0.8, 800).round(2)
    table = pd.DataFrame({"yearly": yearly, "price": (yearly * rng.uniform(3, 5, 800)).round(2)})
    table["payback"] = table["price"] / table["yearly"]
    model = fit(table)
    assert any(getattr(rule, "inverted", False) for rule in model.schema_.rules)
    rows = model.sample(conditions=table[["payback"]].head(50), random_state=0)
    assert rows["payback"].equals(table["payback"].head(50))
    np.testing.assert_allclose(rows["price"], rows["payback"] * rows["yearly"], atol=0.026)
    with pytest.raises(qtabq.ImpossibleConditionError):
        model.sample(conditions=table.head(1).assign(payback=table["payback"][0] + 0.1))


def test_a_number_that_follows_from_a_flag_is_imputed_and_sets_the_flag():
    late = np.arange(60) % 2
    table = pd.DataFrame({"late": late, "year": 1998 + 2 * late, "share": np.arange(60) % 7})
    model = fit(table, rules=[qtabq.Formula("year", "1998 + 2 * late")])
    filled = model.impute(table.astype(float).assign(late=np.nan, year=np.nan), random_state=0)
    assert filled["year"].eq(1998 + 2 * filled["late"]).all()
    assert model.sample(20, conditions={"year": (1999, None)}, random_state=0)["late"].eq(1).all()
