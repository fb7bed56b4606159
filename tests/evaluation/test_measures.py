import io
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from qtabq.evaluation import evaluate
from tests.evaluation.tables import related

REAL = related(200, 0)


def sign_model(history=None):
    """A fitted synthesizer, as far as `evaluate` can tell, with two bins for x."""
    return SimpleNamespace(schema_=None, history_=history, encode=lambda t: t[["x"]].to_numpy() > 0)


def test_every_measure_stands_beside_shuffled_columns():
    report = evaluate(REAL, related(200, 1), target="flag", holdout=related(200, 2))
    summary = report.summary
    assert summary.notna().all(axis=None)
    for name in ("score", "pair_trends", "downstream", "downstream_auc"):
        assert summary.at[name, "synthetic"] > summary.at[name, "shuffled"]
    assert report.detection_auc < 0.6 < summary.at["detection_auc", "shuffled"]
    assert summary.at["column_shapes", "shuffled"] == pytest.approx(1)
    assert report.score == pytest.approx(
        (report.columns["score"].mean() + report.pairs["score"].mean()) / 2
    )
    assert f"{report.nearer_to_training:.3f}" in str(report)


def test_overlap_counts_distinct_rows_and_bins():
    real = pd.DataFrame({"x": [*np.linspace(0, 100, 90), np.nan], "k": "a"})
    synthetic = pd.DataFrame({"x": [-0.0, 0, 0, np.nan, 1.5, 50], "k": [*"aaaaa", "b"]})
    report = evaluate(real, synthetic)
    assert (report.overlap, report.overlap_binned) == (2 / 4, pytest.approx(2 / 3))


def test_the_model_gives_the_bins():
    synthetic = REAL.assign(x=REAL["x"].abs() + 100)
    plain, report = evaluate(REAL, synthetic), evaluate(REAL, synthetic, model=sign_model())
    assert (plain.overlap_binned, report.overlap_binned) == (0, 1)
    assert report.joint_tv == pytest.approx((REAL["x"] <= 0).mean())


def test_no_joint_total_variation_where_rows_are_alone_in_their_cells():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 6)))
    assert evaluate(wide, wide).joint_tv is None


def test_identifiers_are_left_out_and_never_shown():
    real = REAL.assign(email=[f"person{i}@example.org" for i in range(200)])
    for synthetic in (REAL, REAL.assign(email="x")):
        report = evaluate(real, synthetic)
        assert (report.identifiers, report.overlap) == (("email",), 1)
        assert report.score == pytest.approx(1)
    assert "'email'" in str(report)
    assert "example.org" not in report._repr_html_()


def test_the_model_says_which_columns_are_identifiers():
    real, model = REAL.assign(id=range(200)), sign_model()
    kinds = {"y": "identifier", "id": "numeric"}
    model.schema_ = SimpleNamespace(columns=[SimpleNamespace(name=n, kind=kinds[n]) for n in kinds])
    assert evaluate(real, real).identifiers == ("id",)
    assert evaluate(real, real, model=model).identifiers == ("y",)


def test_what_the_score_overlooks_is_said():
    notes = " ".join(evaluate(REAL, REAL.assign(y=np.nan)).notes)
    assert "no usable synthetic value: 'y'" in notes
    assert "1 of 6 pairs" in notes
    assert "points off in 'y'" in notes


def test_a_range_that_moves_the_bins_is_named():
    outlier = REAL.assign(y=REAL["y"].mask(REAL.index == 0, 50))
    assert "the ranges differ in 'y'." in " ".join(evaluate(outlier, REAL).notes)
    assert "ranges differ" not in " ".join(evaluate(REAL, REAL[::-1]).notes)


def test_the_seed_decides_and_inputs_are_untouched():
    real = REAL.set_axis([7] * 200)
    first, again, other = (evaluate(real, real, target="y", random_state=s) for s in (1, 1, 2))
    assert first.summary.equals(again.summary)
    assert not first.summary.equals(other.summary)
    assert real.equals(related(200, 0).set_axis([7] * 200))


@pytest.mark.parametrize(
    "names",
    [[0, 1, 2, 3], [0, "0", ("a", 1), 2.5], pd.MultiIndex.from_product([list("ab"), list("cd")])],
)
def test_names_need_not_be_strings(names):
    real, synthetic = (t.set_axis(names, axis=1) for t in (REAL, related(200, 1)))
    report = evaluate(real, synthetic, target=names[0])
    assert report.summary.equals(evaluate(REAL, related(200, 1), target="x").summary)
    assert list(report.columns.index) == list(names)
    assert report.sdmetrics().get_score() == pytest.approx(report.score)
    assert report._repr_html_().count("<img") == 3


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"synthetic": [[1, 2]]}, TypeError, "synthetic table.*DataFrame"),
        ({"subject": "who"}, ValueError, "subject names 'who'"),
        ({"random_state": -1}, ValueError, "random_state"),
        ({"real": REAL.head(0)}, ValueError, "real table.*empty"),
        ({"holdout": REAL.head(0)}, ValueError, "holdout table.*empty"),
        ({"synthetic": REAL.rename(columns={"x": "X"})}, ValueError, "lacks 'x' and has 'X'"),
        ({"real": REAL.rename(columns={"x": "y"})}, ValueError, "columns are named 'y'"),
        ({"synthetic": REAL.assign(x=np.inf)}, ValueError, "'x' of the synthetic.*infinity"),
        ({"synthetic": REAL.assign(size=[[1]] * 200)}, ValueError, "'size'"),
        ({"target": "z"}, ValueError, "no column 'z'. Choose from 'x'"),
        ({"target": ["x"]}, ValueError, "no column"),
        ({"target": "x", "real": REAL.assign(x=1)}, ValueError, "never varies"),
        ({"target": "x", "synthetic": REAL.assign(x=np.nan)}, ValueError, "Only 0 synthetic"),
        ({"target": "size", "estimator": LinearRegression()}, ValueError, "Pass a classifier"),
        ({"target": "x", "estimator": LinearRegression}, TypeError, "estimator must be"),
        ({"estimator": LinearRegression()}, ValueError, "Pass target="),
        ({"model": SimpleNamespace(encode=None)}, ValueError, "not fitted"),
        ({"model": LinearRegression()}, TypeError, "goes in estimator="),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        evaluate(**{"real": REAL, "synthetic": REAL, **arguments})


@pytest.mark.filterwarnings("error")
def test_awkward_text_and_columns_show_as_text():
    name = "<script>$\\bad{$"
    real = pd.DataFrame(
        {
            name: np.resize(["$\\frac$", "<b>", "_x", "日本", None], 60),
            "day": pd.date_range("2020-01-01", periods=60),
            "void": np.nan,
            "constant": 1e18,
        }
    )
    history = pd.DataFrame({"epoch": [0, 1], "kl": [1, 0.01], "generator_loss": [0.7, np.nan]})
    model = SimpleNamespace(schema_=None, history_=history, encode=lambda t: t.isna().to_numpy())
    report = evaluate(real, real.assign(**{name: "<i>"}), target=name, model=model)
    html = report._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert html.count("data:image/png") == 4


def test_plots_show_the_data():
    history = pd.DataFrame({"step": [0, 1, 2], "log_likelihood": [-3.0, -2.0, -1.5]})
    report = evaluate(REAL, REAL.assign(flag=True), model=sign_model(history))
    bars = [bar.get_width() for bar in report.plot_marginals(["flag"]).axes[0].patches]
    assert sorted(bars) == pytest.approx(sorted([0, 1, *REAL["flag"].value_counts(normalize=True)]))
    assert report.plot_pairs().axes[0].images[0].get_array()[2, 0] == report.pairs["score"][2]
    figure = report.plot_training()
    assert list(figure.axes[0].lines[0].get_ydata()) == [-3, -2, -1.5]
    figure.savefig(io.BytesIO(), format="svg")


def test_durations_and_long_tails_get_fitting_axes():
    real = pd.DataFrame({"stay": pd.to_timedelta(REAL["x"].abs() * 9, "D"), "fee": 30 ** REAL["y"]})
    stay, fee = evaluate(real, real).plot_marginals().axes
    assert (stay.get_xlabel(), stay.get_xscale(), fee.get_xscale()) == ("days", "linear", "symlog")
    assert fee.patches[0].get_data().values.sum() == pytest.approx(1)


def test_one_row_and_one_column():
    report = evaluate(REAL[["x"]], REAL[["x"]].head(1))
    assert (report.detection_auc, report.score) == (None, report.column_shapes)
    assert report._repr_html_().count("<img") == 1


def test_scoring_imports_nothing_heavy_and_plotting_no_pyplot():
    code = """
import sys, pandas as pd
from qtabq.evaluation import evaluate
table = pd.DataFrame({"a": [1.0, 2.5], "b": [2.0, 1.5]})
report = evaluate(table, table)
assert not {"sdmetrics", "matplotlib", "torch"} & set(sys.modules)
report._repr_html_()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
