import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtabq.evaluation import Scorer, evaluate, joint_total_variation, overall_score, shuffle_columns
from tests.evaluation.tables import related

pytestmark = pytest.mark.filterwarnings("ignore")


def days(rng, n):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 41, n), unit="D")


# name: (SDMetrics' type, maker)
COLUMNS = {
    "real": ("numerical", lambda rng, n: rng.lognormal(size=n)),
    "far": ("numerical", lambda rng, n: 1e9 + rng.normal(size=n)),
    "rounded": ("numerical", lambda rng, n: rng.normal(size=n).round(1)),
    "two_values": ("numerical", lambda rng, n: rng.integers(1, 3, n)),
    "bit": ("categorical", lambda rng, n: rng.integers(0, 2, n).astype(float)),
    "nullable": ("numerical", lambda rng, n: pd.array(rng.integers(0, 11, n))),
    "spike": ("numerical", lambda rng, n: (rng.random(n) < 0.05) * 0.1),
    "constant": ("numerical", lambda rng, n: np.full(n, 0.1)),
    "void": ("numerical", lambda rng, n: np.full(n, np.nan)),
    "date": ("datetime", days),
    "one_date": ("datetime", lambda rng, n: pd.to_datetime(["2020-01-01"] * n)),
    "label": ("categorical", lambda rng, n: rng.choice(rng.choice(list("abcde"), 3), n)),
    "category": ("categorical", lambda rng, n: pd.Categorical(rng.choice(list("xyz"), n))),
    "one_label": ("categorical", lambda rng, n: ["only"] * n),
    "flag": ("boolean", lambda rng, n: pd.array(rng.random(n) < 0.3)),
}


def sdmetrics_report(real, synthetic, types):
    from sdmetrics.reports import QualityReport

    report = QualityReport()
    report.real_correlation_threshold = report.real_association_threshold = 0
    metadata = {"tables": {"t": {"columns": {c: {"sdtype": t} for c, t in types.items()}}}}
    report.generate({"t": real}, {"t": synthetic}, metadata, verbose=False)
    return report


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=6, unique=True),
    st.sampled_from([0, 0.1, 0.6]),
    st.integers(0, 2**32),
)
def test_score_equals_sdmetrics(names, missing, seed):
    rng = np.random.default_rng(seed)
    real, synthetic = (
        pd.DataFrame({name: COLUMNS[name][1](rng, n) for name in names}).mask(
            rng.random((n, len(names))) < missing
        )
        for n in (rng.integers(60, 120), rng.integers(2, 120))
    )
    expected = sdmetrics_report(real, synthetic, {name: COLUMNS[name][0] for name in names})
    assert overall_score(real, synthetic) == pytest.approx(expected.get_score(), 1e-6, nan_ok=True)


def test_parts_equal_sdmetrics_with_many_labels_and_a_zero_correlation():
    rng = np.random.default_rng(0)
    real, synthetic = (
        related(n, n).assign(
            town=rng.choice([f"t{i}" for i in range(60)], n),
            job=rng.choice([f"j{i}" for i in range(n // 20)], n),
            a=np.resize([0, 0, 2, 2], n),
            b=np.resize([0, 2, 0, 2], n),
        )
        for n in (1024, 1200)
    )
    types = {c: "numerical" if c in ("x", "y", "a", "b") else "categorical" for c in real}
    expected, report = sdmetrics_report(real, synthetic, types), evaluate(real, synthetic)
    for ours, name in [(report.columns, "Column Shapes"), (report.pairs, "Column Pair Trends")]:
        np.testing.assert_allclose(ours["score"], expected.get_details(name)["Score"], atol=1e-7)
    assert report.sdmetrics().get_score() == pytest.approx(report.score)


def test_text_is_scored_as_what_it_spells():
    real, synthetic = (
        related(200, s).assign(day=days(np.random.default_rng(s), 200)) for s in (0, 1)
    )
    assert overall_score(*(t.astype({"x": str, "day": str}) for t in (real, synthetic))) == (
        pytest.approx(overall_score(real, synthetic))
    )


def test_a_scorer_remembers_nothing_of_earlier_samples():
    real, sample = related(200, 0), related(100, 1)
    scorer = Scorer(real)
    scorer.overall_score(sample.assign(size="new"))
    assert scorer.overall_score(sample[sample.columns[::-1]]) == overall_score(real, sample)


def test_joint_total_variation_equals_counting_rows():
    rng = np.random.default_rng(0)
    real, synthetic = (
        pd.DataFrame({"n": rng.integers(0, 40, n), "k": rng.choice(["a", "b", None], n)})
        for n in (2000, 700)
    )
    shares = [t.fillna("-").value_counts(normalize=True) for t in (real, synthetic)]
    expected = shares[0].sub(shares[1], fill_value=0).abs().sum() / 2
    assert joint_total_variation(real, synthetic) == pytest.approx(expected)
    assert joint_total_variation(real, synthetic.assign(n=99)) == 1


def test_shuffling_keeps_columns_and_breaks_relations():
    real = related(1000, 0).astype({"size": "category"})
    shuffled = shuffle_columns(real)
    assert shuffled.dtypes.equals(real.dtypes)
    assert all(sorted(shuffled[name]) == sorted(real[name]) for name in real)
    assert abs(shuffled["x"].corr(shuffled["y"])) < 0.1
    assert len(shuffle_columns(real, 3000).drop_duplicates()) > 2900
