from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

from qtabq import QuantumSynthesizer
from qtabq.evaluation import audit, shuffle_columns, split_holdout
from qtabq.evaluation.audit.findings import compare_rates, compare_scores
from tests.evaluation.tables import related, visits

TRAIN, HOLDOUT, FRESH = (related(rows, seed) for seed, rows in enumerate((600, 300, 600)))
MEMBERS, OTHERS = split_holdout(visits(300, 0), 0.3, subject="patient")
NEW_VISITS = visits(1200, 1, each=1)


def leaks(rows, train=TRAIN, holdout=HOLDOUT, **options):
    return set(audit(rows, train, holdout, **options).leaks["attack"])


def test_a_copy_fails_every_attack_on_rows():
    report = audit(TRAIN.sample(600, replace=True, random_state=0), TRAIN, HOLDOUT)
    attacks = report.attacks.drop("extreme_values")
    assert (report.verdict, report.passed) == ("leak", False)
    assert not audit(TRAIN[:10], TRAIN[:10], HOLDOUT[:10]).passed
    assert len(attacks) == 4 and (attacks["verdict"] == "leak").all()
    assert attacks.eval("baseline < low <= success <= high").all()
    assert attacks.at["singling_out", "success"] == pytest.approx(1 - 1 / np.e, abs=0.04)


def test_a_few_copies_among_fresh_rows_are_singled_out_even_if_blurred():
    assert "singling_out" in leaks(pd.concat([FRESH, TRAIN[:40]]))
    blurred = TRAIN[:200].assign(x=lambda t: t["x"] + 1e-3, y=lambda t: t["y"] - 1e-3)
    report = audit(pd.concat([FRESH, blurred]), TRAIN, HOLDOUT)
    assert report.attacks.at["singling_out", "detail"] == "near copy of a row" and not report.passed


@pytest.mark.parametrize("spelling", [int, "P{}".format, lambda key: 9 * 10**18 + key])
def test_a_key_that_comes_out_with_its_attribute_is_a_lookup(spelling):
    known = MEMBERS.sample(1200, replace=True, random_state=0, ignore_index=True)
    tables = NEW_VISITS.assign(**known[["patient", "status"]]), MEMBERS, OTHERS
    report = audit(*(t.assign(patient=t["patient"].map(spelling)) for t in tables))
    lookup = report.attacks.loc["attribute_lookup"]
    assert (lookup["detail"], lookup["verdict"]) == ("'status' from 'patient'", "leak")
    assert (report.members, report.others) == (210, 90)


def test_exact_values_single_out_people_whose_key_was_dropped():
    rows = NEW_VISITS.assign(salary=shuffle_columns(MEMBERS, 1200)["salary"])
    report = audit(*(table.drop(columns="patient") for table in (rows, MEMBERS, OTHERS)))
    assert report.leaks["detail"].tolist() == ["value of 'salary'"] and report.members == 210


def test_scores_that_know_the_members():
    model = SimpleNamespace(
        fit=print,
        sample=lambda n, random_state: NEW_VISITS,
        score_samples=lambda t: np.where(t["age"].isin(MEMBERS["age"]), -3.0, -np.inf),
    )
    assert leaks(model, MEMBERS, OTHERS) == {"membership_from_scores"}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_share_of_a_lone_outlier_is_a_trace(sign):
    train, rows = TRAIN.copy(), FRESH.copy()
    train.loc[0, "x"] = sign * 1000
    assert not leaks(rows, train)
    rows.loc[:2, "x"] = sign * 200  # the mean of the top five
    assert leaks(rows, train) == {"extreme_values"} and not leaks(rows)


def test_placeholders_that_count_like_the_real_keys_are_no_leak():
    train, holdout = TRAIN.assign(id=range(600)), HOLDOUT.assign(id=range(600, 900))
    report = audit(FRESH.assign(id=range(600)), train, holdout)
    assert report.verdict == "no leak found" and "split in the order of 'id'" in str(report)
    assert "attribute_lookup" in leaks(train, train, holdout)


def test_fresh_rows_raise_no_more_alarms_than_alpha():
    """At a rate of 0.2, more than 11 of 30 would happen once in a hundred."""
    verdicts = []
    for seed in range(15):
        tails = np.random.default_rng(seed).pareto(1.5, (3, 150, 3)).round(1)
        verdicts.append(audit(*tails, subject=False, alpha=0.2).verdict)
        fresh, *real = (visits(60, [seed, part], each=4) for part in range(3))
        verdicts.append(audit(fresh, *real, subject="patient", alpha=0.2).verdict)
    assert verdicts.count("no leak found") >= 19


def test_the_intervals_keep_their_level():
    rng, member = np.random.default_rng(0), np.arange(250) < 200
    for rate in 0.01, 0.3:
        found = [compare_rates({"": rng.random(250) < rate}, member, 0.1)[0] for _ in range(400)]
        assert np.mean([f.low > f.baseline for f in found]) <= 0.1
    scores = rng.normal(size=250) + 0.3 * member
    test = mannwhitneyu(scores[:200], scores[200:], alternative="greater", use_continuity=False)
    assert compare_scores("", scores, member, test.pvalue).low == pytest.approx(0.5)


@pytest.mark.filterwarnings("ignore:.*patient")
def test_a_default_model_of_repeated_visits_passes_and_the_seed_decides():
    model = QuantumSynthesizer(random_state=0, progress=False).fit(MEMBERS)
    report = audit(model, MEMBERS, OTHERS)
    assert report.passed and "membership_from_scores" in report.attacks.index
    assert report.attempts.equals(audit(model, MEMBERS, OTHERS).attempts)


def test_the_report_shows_names_as_text_and_no_values():
    names = {"x": "<b>{0}$", "y": "fit"}
    train, holdout = (table.rename(columns=names) for table in (TRAIN, HOLDOUT))
    report = audit(train, train, holdout.assign(fit=holdout["fit"] + 1))
    page = report._repr_html_()
    assert "&lt;b&gt;{0}$" in page and "<b>" not in page and page.count("<img") == 1
    assert "holdout differs from the training rows in 'fit'" in str(report)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"holdout": HOLDOUT[:9]}, ValueError, "10 held-out subjects; got 9"),
        ({"holdout": None}, TypeError, "holdout table"),
        ({"model": FRESH.drop(columns="x")}, ValueError, "lacks 'x'"),
        ({"model": QuantumSynthesizer()}, ValueError, "not fitted"),
        ({"model": SimpleNamespace(fit=print)}, TypeError, "sample its rows"),
        ({"n": 10}, ValueError, "for sampling a model"),
        ({"alpha": 5}, ValueError, "under 0.5"),
        (
            {"model": NEW_VISITS, "train": MEMBERS[::2], "holdout": MEMBERS[1::2]},
            ValueError,
            "630 of 630 held-out rows.*split_holdout",
        ),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        audit(**{"model": FRESH, "train": TRAIN, "holdout": HOLDOUT, **arguments})
