import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association

from qtabq.evaluation import evaluate, shuffle_columns
from qtabq.evaluation.scores.associations import Associations
from qtabq.evaluation.tables import Comparison
from tests.evaluation.tables import related


def associations(real, synthetic, subject=False):
    tables = Comparison.read(real, synthetic, None, subject=subject)
    found = Associations(tables.coder, tables.real, np.random.default_rng(0))
    return found.table(tables.synthetic_with_subjects())


def trial(rates, n=310):
    died = np.concatenate([np.arange(n) < round(rate * n) for rate in rates])
    return pd.DataFrame({"arm": np.repeat(list("abc"), n), "died": died})


def test_labels_get_the_chi_squared_test():
    real = trial((0.533, 0.519, 0.405))
    (found,), counts = associations(real, real).itertuples(), pd.crosstab(real["arm"], real["died"])
    assert found.p_value == pytest.approx(chi2_contingency(counts).pvalue, rel=0.05)
    assert found.strength == pytest.approx(np.sqrt(association(counts) ** 2 - 2 / 930), rel=0.01)


@pytest.mark.parametrize(
    ("rates", "kept"),
    [((0.6, 0.5, 0.4), 1), ((0.57, 0.5, 0.43), 0.7), ((0.5,) * 3, 0), ((0.4, 0.5, 0.6), -1)],
)
def test_the_share_kept_follows_the_effect(rates, kept):
    (found,) = associations(trial((0.6, 0.5, 0.4), 3000), trial(rates, 3000)).itertuples()
    assert (found.kept, found.lost) == (pytest.approx(kept, abs=0.02), kept < 0.5)


def test_the_report_lists_what_was_lost_and_nothing_else():
    real, fresh = (
        table.assign(bowl=table["x"] ** 2, blank=np.where(table["flag"], np.nan, 1.5))
        for table in (related(600, 0), related(600, 1))
    )
    assert not associations(real, fresh)["lost"].any()
    broken = fresh.assign(**shuffle_columns(fresh[["bowl", "blank"]]))
    report = evaluate(real, broken)
    lost = set(zip(*report.lost_associations[["column_1", "column_2"]].T.to_numpy(), strict=True))
    assert {("x", "bowl"), ("flag", "blank")} <= lost
    assert all(second in ("bowl", "blank") for _, second in lost)
    assert f"Lost: {len(lost)} of" in str(report)


def test_a_small_sample_is_not_blamed_for_its_noise():
    assert not associations(trial((0.533, 0.519, 0.405)), trial((0.5,) * 3, 10))["lost"].any()


def test_chance_is_no_association_among_rare_labels_or_repeated_visits():
    rng = np.random.default_rng(0)
    rare = pd.DataFrame(rng.choice(list("abc"), (5000, 30), p=[0.994, 0.003, 0.003]))
    assert associations(rare, rare).empty
    people = pd.DataFrame(rng.normal(size=(100, 12))).assign(who=range(100))
    panel = people.loc[people.index.repeat(10)]
    assert associations(panel, panel, "who").empty and len(associations(panel, panel)) > 20


def test_two_empty_rows_are_no_association():
    rng = np.random.default_rng(0)
    real, fresh = (
        pd.DataFrame(x) for x in rng.normal(size=(2, 400, 1)) + rng.normal(size=(2, 400, 4))
    )
    plain = associations(real, fresh)
    real.iloc[:2] = np.nan
    found = associations(real, fresh)
    assert len(found) == 6 and not found["lost"].any()
    np.testing.assert_allclose(found["strength"], plain["strength"], atol=0.02)
    real.iloc[:60] = np.nan
    assert associations(real, fresh)["lost"].all()


def test_fresh_rows_of_a_wide_table_lose_next_to_nothing():
    rng = np.random.default_rng(0)
    real, fresh = rng.normal(size=(2, 500, 60)) + rng.normal(size=(2, 500, 2)).repeat(30, axis=2)
    found = associations(real, fresh)
    assert len(found) >= 2 * 30 * 29 / 2 and found["lost"].sum() <= 2
