"""What a private fit learns and refuses. Here the noise is seeded, so no test fails by chance."""

import datetime as dt
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp, norm

import qtabq
from qtabq import Categorical, Numeric
from qtabq.cli import main
from qtabq.privacy import SmallBudgetWarning
from qtabq.privacy.accountant import Accountant

FLAGS = pd.DataFrame({"wet": [True, False] * 1000, "sky": ["grey", "blue"] * 1000})

QuantumSynthesizer = partial(qtabq.QuantumSynthesizer, random_state=0)
WITH_OPENDP = Accountant._run


@contextmanager
def seeded_noise():
    """Draw the same distributions from NumPy. OpenDP still gives the costs."""
    rng = np.random.default_rng(0)

    def run(accountant, statistic, sensitivity, mechanism, topic, name, noise):
        def draw(exact):
            if name == "noisy max":
                return int((exact + rng.gumbel(0, noise * sensitivity, len(exact))).argmax())
            if name == "Gaussian":
                return (exact + rng.normal(0, noise * sensitivity, len(exact)).round()).tolist()
            return {key: count + round(rng.normal(0, noise)) for key, count in exact.items()}

        draw.map = mechanism.map
        return WITH_OPENDP(accountant, statistic, sensitivity, draw, topic, name, noise)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Accountant, "_run", run)
        yield


@pytest.fixture(autouse=True)
def _seeded():
    with seeded_noise():
        yield


@pytest.fixture(scope="module")
def sales():
    rng, n = np.random.default_rng(0), 4000
    shop = rng.choice(["north", "south", "east"], n, p=[0.5, 0.3, 0.2])
    net = (rng.lognormal(3, 1, n) * np.where(shop == "north", 5, 1)).round(2)
    ordered = pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(
        rng.integers(0, 10**6, n), "s"
    )
    table = pd.DataFrame(
        {
            "shop": pd.Categorical(shop, ["south", "closed", "north", "east"]),
            "net": net,
            "fee": rng.choice([0, 5, 40], n).astype("int16"),
            "ordered": ordered,
            "sent": ordered + pd.to_timedelta(rng.integers(0, 3600, n), "s"),
            "born": [dt.date(1950, 1, 1) + dt.timedelta(int(d)) for d in rng.integers(0, 9000, n)],
            "balance": np.where(rng.random(n) < 0.2, np.nan, rng.normal(0, 50, n).round(1)),
        }
    )
    table["gross"] = (table["net"] + table["fee"]).round(2)
    rules = [qtabq.Ordering("ordered", "sent"), qtabq.Sum("gross", ["net", "fee"])]
    with seeded_noise():
        model = QuantumSynthesizer(epsilon=10, rules=rules).fit(table)
    return table, model, model.sample(5000, random_state=0)


def test_a_table_is_learnt_without_declarations(sales):
    table, model, rows = sales
    assert rows.dtypes.astype(str).equals(table.dtypes.astype(str))
    assert list(rows["shop"].cat.categories) == ["east", "north", "south"]
    for name in ("net", "fee", "ordered", "born", "balance"):
        ranks = pd.concat([table[name], rows[name]]).rank().to_numpy()
        assert ks_2samp(ranks[: len(table)], ranks[len(table) :], nan_policy="omit")[0] < 0.08
    medians = rows.groupby("shop", observed=True)["net"].median()
    assert 3 < medians["north"] / medians["south"] < 7
    assert rows["balance"].isna().mean() == pytest.approx(0.2, abs=0.05)
    assert rows["net"].equals(rows["net"].round(2))
    assert np.isfinite(model.score_samples(rows)).all()


def test_declared_rules_hold(sales):
    rows = sales[2]
    assert (rows["sent"] - rows["ordered"]).dt.total_seconds().between(0, 7200).mean() > 0.99
    assert (rows["sent"] >= rows["ordered"]).all()
    np.testing.assert_allclose(rows["gross"], rows["net"] + rows["fee"])


def test_the_noise_adds_up_to_the_claim(sales):
    """One Gaussian mechanism of the same total rho has an exact curve (Balle and Wang, 2018)."""
    report = sales[1].privacy_
    frame = report.to_frame()
    assert (frame["rho"] * 2 * frame["noise"] ** 2).to_numpy() == pytest.approx(1)
    assert frame["share"].sum() == pytest.approx(1)
    mu = np.sqrt(2 * frame["rho"].sum())

    def delta(epsilon):
        return norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)

    assert delta(10) + frame["delta"].sum() < report.delta == 1e-6 < delta(9)


def test_the_report_is_saved_and_needs_no_opendp(sales, tmp_path, monkeypatch):
    model = sales[1]
    model.save(tmp_path / "model")
    for name in ("accountant", "release"):
        monkeypatch.delitem(sys.modules, f"qtabq.privacy.{name}")
    monkeypatch.setitem(sys.modules, "opendp.prelude", None)
    loaded = qtabq.load(tmp_path / "model")
    assert (
        loaded.privacy_ == model.privacy_
        and len(loaded.sample(random_state=0)) == model.privacy_.rows
    )
    assert "epsilon 10 and delta 1e-06" in loaded.privacy_._repr_html_()
    assert loaded.with_angles(loaded.angles_).privacy_ is None
    with pytest.raises(ImportError, match="pip install"):
        loaded.fit(FLAGS)


def test_the_seed_does_not_fix_the_noise_and_a_plain_refit_drops_the_claim(monkeypatch):
    monkeypatch.setattr(Accountant, "_run", WITH_OPENDP)
    model = QuantumSynthesizer(epsilon=1)
    # The count's noise is over 30 rows, so five fits agree on it less than once in 10^7 times.
    assert len({model.fit(FLAGS).n_rows_ for _ in range(5)}) > 1
    for plain in (QuantumSynthesizer(), qtabq.TabularQGAN(epochs=1)):
        assert plain.fit(FLAGS, init=model).privacy_ is None
    with pytest.raises(ValueError, match="no init"):
        QuantumSynthesizer(epsilon=1).fit(FLAGS, init=model)
    assert model.set_params(epsilon=None).fit(FLAGS).privacy_ is None


def test_delta_follows_a_noisy_count():
    report = QuantumSynthesizer(epsilon=1).fit(pd.DataFrame({"x": np.arange(300_000) % 2})).privacy_
    assert report.delta == 1e-7 and report.rho < Accountant(1, 1e-6, 1).total * 0.9


def test_a_rare_flag_and_the_ends_of_a_range_are_found():
    days = pd.Timestamp("2023-03-01") + pd.to_timedelta(np.arange(40_000) % 400, "D")
    table = pd.DataFrame({"day": days, "flag": (np.arange(40_000) % 97 == 0).astype(int)})
    rows = QuantumSynthesizer(epsilon=5).fit(table).sample(5000, random_state=0)
    assert rows["day"].between("2023-02-15", "2024-04-18").mean() > 0.99
    assert rows["flag"].dtype == np.int64 and 0.003 < rows["flag"].mean() < 0.02


def test_a_thin_tail_stays_close_to_the_common_values():
    years = np.repeat(np.arange(1978, 1994), [15] * 3 + [170] * 13)
    table = pd.DataFrame({"year": years}).assign(**dict.fromkeys("abcdefghijkl", True))
    assert (
        QuantumSynthesizer(epsilon=20).fit(table).sample(random_state=0)["year"].quantile(0.012)
        > 1965
    )


def test_declared_bounds_and_labels_are_kept_to_in_silence():
    table = pd.DataFrame({"x": [5, 20, 900, np.inf] * 500, "y": ["a", "b"] * 999 + ["c", None]})
    columns = {"x": Numeric(bounds=(0, 100)), "y": Categorical(["b", "a", "unused"])}
    model = QuantumSynthesizer(epsilon=5, columns=columns).fit(table)
    rows = model.sample(random_state=0)
    assert rows["x"].between(0, 100).all() and 0.4 < (rows["x"] == 100).mean() < 0.6
    assert model.schema_.by_name["y"].labels[:3] == ("b", "a", "unused")


@pytest.mark.parametrize("rows", [0, 1, 20])
def test_a_tiny_table_gives_a_warning_or_if_nothing_is_learnt_an_error(rows):
    table = FLAGS[:rows]
    with pytest.warns(SmallBudgetWarning, match=r"too small.*\['wet'\]") as caught:
        model = QuantumSynthesizer(epsilon=0.1, columns={"sky": Categorical(["grey"])}).fit(table)
    assert " ".join(model.privacy_.notes) == str(caught[0].message)
    with pytest.raises(ValueError, match="No column could be learnt"):
        QuantumSynthesizer(epsilon=0.1).fit(table[["sky"]])


def test_misspelt_labels_and_a_likely_key_are_pointed_out():
    model = QuantumSynthesizer(epsilon=1, columns={"sky": Categorical(["Grey", "Blue"])})
    with (
        pytest.warns(SmallBudgetWarning, match="match no declared label"),
        pytest.warns(UserWarning, match="subject='patient'"),
    ):
        model.fit(FLAGS.assign(patient=1))


def test_intervals_and_commas_that_read_both_ways_are_refused():
    with pytest.raises(ValueError, match="intervals"):
        QuantumSynthesizer(epsilon=1).fit(FLAGS.assign(x=pd.qcut(range(2000), 2)))
    with pytest.raises(ValueError, match="comma may start decimals"):
        QuantumSynthesizer(epsilon=1).fit(pd.DataFrame({"kg": ["4,318", "3,207"] * 1000}))


def test_dates_in_digits_stay_dates():
    days = pd.date_range("2021-01-01", periods=1000).strftime("%Y%m%d").astype(int)
    columns = {"day": Numeric(bounds=(20210601, 20300101))}
    model = QuantumSynthesizer(epsilon=3, columns=columns).fit(pd.DataFrame({"day": days}))
    drawn = model.sample(random_state=0)["day"]
    assert drawn.dtype == np.int64 and drawn.nunique() > 300
    assert pd.to_datetime(drawn, format="%Y%m%d").min() == pd.Timestamp("2021-06-01")


def fitted(table, epsilon=1, sample_weight=None, **settings):
    model = QuantumSynthesizer(epsilon=epsilon, **settings).fit(table, sample_weight=sample_weight)
    return model.sample(20_000, random_state=0)


def test_cells_are_read_as_a_plain_fit_reads_them():
    rng, n = np.random.default_rng(0), 3000
    kg = rng.normal(70, 12, n).round(1)
    days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, n), "D")
    labels = {
        "zip": rng.choice(["02134", "10001", "60614"], n, p=[0.1, 0.45, 0.45]),
        "postal_code": rng.choice([10001, 10007, 60614, 73301], n),
        "kids": rng.choice(["0", "1", "2", "5+"], n),
        "version": rng.choice(["3.9", "3.1", "3.10"], n),
    }
    others = {
        "kg": np.select([kg < 55, kg > 85], ["<55", "refused"], kg.astype(str)),
        "american": days.strftime("%m/%d/%Y"),
        "german": [f"{x} €".replace(".", ",") for x in kg],
    }
    rows = fitted(pd.DataFrame(labels | others), epsilon=8)
    for name, cells in labels.items():
        assert set(rows[name]) == set(cells)
    assert rows["kg"].value_counts(normalize=True)[["<55", "refused"]].between(0.08, 0.13).all()
    assert pd.to_numeric(rows["kg"], errors="coerce").mean() == pytest.approx(70, abs=1)
    assert rows["german"].mean() == pytest.approx(70, abs=1.5)
    assert pd.to_datetime(rows["american"], format="%m/%d/%Y").dt.day.nunique() == 31
    with pytest.raises(ValueError, match="'first' are ambiguous"):
        fitted(pd.DataFrame({"first": days.strftime("01/%m/%Y")}))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("code", lambda i: f"M{i if i > 600 else 7}"),
        ("mail", lambda i: f"u{i if i > 2000 else 7}@example.org"),
        ("order_id", lambda i: i if i > 600 else 7),
    ],
)
def test_one_persons_many_rows_do_not_publish_their_key(name, cells):
    table = pd.DataFrame({name: map(cells, range(3000)), "wet": np.arange(3000) % 2})
    with pytest.warns(SmallBudgetWarning, match=f"'{name}'.*identifiers"):
        assert cells(0) not in set(fitted(table)[name])


@pytest.mark.parametrize(("usual", "sign", "decimals"), [(0, 1, 0), (0, -1, 2), (25, 1, 12)])
def test_the_rare_amounts_beside_a_usual_one_keep_their_size(usual, sign, decimals):
    rng, n = np.random.default_rng(0), 6000
    amounts = sign * rng.lognormal(9, 2, n).round(decimals) * (rng.random(n) < 0.03)
    drawn = fitted(pd.DataFrame({"cost": usual + amounts}), epsilon=0.5)["cost"] - usual
    assert (drawn != 0).mean() == pytest.approx(0.03, abs=0.015)
    assert 1 / 3 < drawn[drawn != 0].median() / (sign * np.exp(9)) < 3


@pytest.mark.parametrize("cap", [None, 2])
def test_a_subject_with_many_rows_keeps_its_weight(cap):
    visits = np.where(np.arange(4000) % 5 == 0, 20, 1)
    table = pd.DataFrame(
        {"who": np.arange(4000).repeat(visits), "ill": (visits > 1).repeat(visits)}
    )
    model = QuantumSynthesizer(epsilon=2, subject="who", max_subject_rows=cap).fit(table)
    assert model.sample(random_state=0)["ill"].mean() == pytest.approx(5 / 6, abs=0.04)
    assert model.n_rows_ == pytest.approx(len(table), rel=0.15)


@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_weights_of_any_scale_are_followed_and_matched_by_their_index(scale):
    table = pd.DataFrame({"dead": np.arange(10_000) % 10 == 0})
    weights = pd.Series(np.where(table["dead"], 0.05, 1) * scale).sample(frac=1, random_state=0)
    rate = fitted(table, sample_weight=weights)["dead"].mean()
    assert rate == pytest.approx(0.005 / 0.905, rel=0.4)


def test_a_total_keeps_its_bounds_and_takes_a_missing_term_as_the_table_does():
    rng, rules = np.random.default_rng(0), [qtabq.Sum("total", ["a", "b"])]
    terms = pd.DataFrame(rng.integers(0, 51, (6000, 2)), columns=["a", "b"]).query("a + b <= 60")
    terms["b"] = terms["b"].mask(rng.random(len(terms)) < 0.3)
    for skips, missing in ((True, 0), (False, 0.3)):
        table = terms.assign(total=terms.sum(axis=1, skipna=skips))
        rows = fitted(table, rules=rules, columns={"total": Numeric(bounds=(0, 60))})
        assert rows["total"].max() <= 60
        assert rows["total"].isna().mean() == pytest.approx(missing, abs=0.05)


def test_the_largest_epsilon_fits():
    assert fitted(FLAGS, epsilon=1e6)["wet"].mean() == pytest.approx(0.5, abs=0.02)


def test_a_layered_circuit_for_a_chip_is_tuned_without_real_rows():
    chip = qtabq.Device("fake_manila")
    model = QuantumSynthesizer(ansatz="layered", depth=1, epsilon=3, optimize_for=chip).fit(FLAGS)
    tuned = model.fine_tune(None, chip, rounds=1, shots=500, random_state=0)
    rows = tuned.sample(500, device=chip, random_state=0)
    assert tuned.privacy_ == model.privacy_
    assert (rows["wet"] == (rows["sky"] == "grey")).mean() > 0.8


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"epsilon": 0}, {}, "epsilon must be"),
        ({"epsilon": True}, {}, "epsilon must be"),
        ({"epsilon": 1, "delta": 0}, {}, "delta must be"),
        ({"delta": 1e-6}, {}, "Pass epsilon too"),
        ({"epsilon": 1, "max_subject_rows": 2}, {}, "needs subject"),
        ({"epsilon": 1, "subject": "nobody"}, {}, "nobody"),
        ({"epsilon": 1, "target": "nothing"}, {}, "nothing"),
        ({"epsilon": 1}, {"sample_weight": np.ones(3)}, "one for each row"),
        ({"epsilon": 1}, {"sample_weight": pd.Series(1, range(1, 2001))}, "its index"),
    ],
)
def test_what_the_guarantee_cannot_cover_is_refused(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        QuantumSynthesizer(**settings).fit(FLAGS, **arguments)


def test_the_accountant_refuses_to_overspend():
    accountant = Accountant(1, 1e-6, 1)
    accountant.gaussian(np.zeros(1, int), 1, 0.6 * accountant.total, ("first", ()))
    with pytest.raises(RuntimeError, match="second"):
        accountant.gaussian(np.zeros(1, int), 1, 0.6 * accountant.total, ("second", ()))


def private_command(source, output, *options):
    return ["synthesize", str(source), "-o", str(output), "--epsilon", "5", "--seed", "0", *options]


def test_the_command_says_nothing_of_the_real_rows(tmp_path, capsys):
    source, output = tmp_path / "in.csv", tmp_path / "out.parquet"
    lines = [f"{20 + i % 50},{'12'[i % 2]},{i % 7}.5" for i in range(2000)]
    source.write_text("\n".join(["age,code,x", *lines, 'secret,secret,"1,5"']))
    command = private_command(source, output, "--target", "x")
    assert main([*command, *"--bounds age 0 60 --labels code 1 2".split()]) == 0
    printed, rows = capsys.readouterr(), pd.read_parquet(output)
    assert "epsilon 5" in printed.out and "secret" not in printed.out and not printed.err
    assert rows.dtypes.tolist() == [np.int64, object, float] and rows["age"].max() == 60
    assert main([*command, "--report"]) == 1 and "--report" in capsys.readouterr().err
    assert main([*command[:4], "--delta", "1e-6"]) == 1


def test_the_command_obeys_reading_options_and_takes_no_row_for_the_names(tmp_path, capsys):
    source, output = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("\n".join(f"4,{300 + i % 50};01/0{1 + i % 3}/2024" for i in range(2000)))
    command = private_command(source, output, "--separator", ";")
    assert main(command) == 1 and "looks like data" in capsys.readouterr().err
    assert main([*command, *"--header-line 0 --decimal , --dayfirst".split()]) == 0
    rows = pd.read_csv(output)
    assert 4.3 < rows["column_1"].median() < 4.35
    assert rows["column_2"].isin(["2024-01-01", "2024-02-01", "2024-03-01"]).mean() > 0.95


@pytest.mark.parametrize(
    ("row", "cure"),
    [
        ("u{}@example.org,$5.50", "--header-line 0"),
        ("day,F", "--header-line 0"),
        ("1,Zoë", "--encoding"),
    ],
)
def test_the_command_refuses_a_misread_file_by_its_header_or_its_model(tmp_path, capsys, row, cure):
    header = "n,name\n" * ("encoding" in cure)
    (source := tmp_path / "in.csv").write_text(
        header + "\n".join(map(row.format, range(999))), "cp1252"
    )
    assert main(private_command(source, tmp_path / "out.csv")) == 1
    assert cure in capsys.readouterr().err and not (tmp_path / "out.csv").exists()


def test_a_first_row_of_words_is_not_published_as_the_names(tmp_path):
    lines = (f"Ann {i},{'FM'[i % 2]},{['Leeds', 'York'][i % 3 > 0]}\n" for i in range(3000))
    (path := tmp_path / "t.csv").write_text("".join(lines))
    with pytest.raises(ValueError, match="first line looks like data"):
        fitted(qtabq.read_table(path, infer=False))
    assert list(fitted(qtabq.read_table(path, infer=False, header_line=1)))[1:] == ["F", "Leeds"]


def test_a_long_tail_of_weights_does_not_set_the_noise():
    weights = np.random.default_rng(0).lognormal(0, 1.7, 20_000)
    table = pd.DataFrame({"heavy": weights > 5})
    model = QuantumSynthesizer(epsilon=5).fit(table, sample_weight=weights)
    assert model.privacy_.effective_rows > 1800
    share = np.average(table["heavy"], weights=weights)
    assert model.sample(random_state=0)["heavy"].mean() == pytest.approx(share, abs=0.08)
