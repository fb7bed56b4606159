"""Attack the mechanisms on neighbouring tables, as an auditor does.

The noise cannot be seeded. Each bound holds with the stated confidence, and the sound mechanisms
lie so far under their claims that a test fails by chance far less than once in 10,000 runs.
"""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

from qtabq.privacy import SmallBudgetWarning
from qtabq.privacy.accountant import Accountant
from qtabq.privacy.curator import Curator
from qtabq.privacy.questions import WhichLabel
from qtabq.privacy.release import release
from qtabq.privacy.settings import PrivacySettings

DELTA = 1e-6


def epsilon_at_least(guess, without, with_target, trials, risk):
    """Bound epsilon from below by how well `guess` tells the tables apart (Clopper-Pearson)."""
    hits, false_hits = (sum(bool(guess(t)) for _ in range(trials)) for t in (with_target, without))
    least = beta.ppf(risk, hits, trials - hits + 1) if hits else 0
    most = beta.ppf(1 - risk, false_hits + 1, trials - false_hits) if false_hits < trials else 1
    return np.log(max(least - DELTA, 1e-9) / most)


def plus(table, *rows):
    return pd.concat([table, pd.DataFrame(list(rows))], ignore_index=True)


def understate_sensitivity(monkeypatch):
    """Leave the cap out of the noise, as if a subject were one row."""
    for name in ("gaussian", "noisy_max"):
        sound = getattr(Accountant, name)

        def broken(accountant, statistic, sensitivity, *rest, sound=sound):
            return sound(accountant, statistic * 40, sensitivity, *rest)

        monkeypatch.setattr(Accountant, name, broken)


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("method", ["counts", "worst"])
def test_one_answer_about_a_subject_with_many_rows(monkeypatch, method, broken):
    if broken:
        understate_sensitivity(monkeypatch)
    without = pd.DataFrame({"who": range(3), "x": "a"})
    marginals = [(WhichLabel("x", ['"b"']),), ()]
    curators = [
        Curator(table, ["who"], None)
        for table in (without, plus(without, *[{"who": 9, "x": "b"}] * 500))
    ]
    for curator in curators:
        curator.limit(40)

    def guess(curator):
        curator.accountant = Accountant(1.0, DELTA, 1)
        paid = curator.accountant.total, ("test", ())
        if method == "counts":
            return curator.counts(marginals[0], *paid)[0][0] > (20 if broken else 0.5)
        # The subject raises one score by the cap, and lowers the other by as much.
        return (
            curator.worst(
                marginals, np.array([0, 3, 0, 43]) / 40, *np.array([[0, 0], [1, 1]]), *paid
            )
            == 0
        )

    assert (epsilon_at_least(guess, *curators, trials=100, risk=1e-3) > 1.0) == broken


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("target", [{"x": 1e9, "y": "a"}, {"x": 3.0, "y": "unique"}])
def test_a_whole_release_with_an_outlier_or_a_unique_label(monkeypatch, target, broken):
    if broken:  # no threshold on labels, and no noise on histograms

        def every_answer(curator, question, rho, topic):
            return curator._votes(question)

        monkeypatch.setattr(Curator, "common", every_answer)
        monkeypatch.setattr(Curator, "counts", lambda c, x, *_: (c._count(x).astype(float), 0.1))
    name = "x" if target["y"] == "a" else "y"
    without = pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0] * 250, "y": list("abab") * 250})[[name]]

    def guess(table):
        with warnings.catch_warnings(action="ignore", category=SmallBudgetWarning):
            settings, rng = PrivacySettings(0.25, DELTA), np.random.default_rng(0)
            column = release(table, settings, None, None, None, rng, False)[1].columns[name]
        return column.bounds[1] > 1e6 if name == "x" else "unique" in column.labels

    with_target = plus(without, {name: target[name]})
    assert (epsilon_at_least(guess, without, with_target, trials=24, risk=0.05) > 0.25) == broken
