"""Small panels whose laws are known."""

import numpy as np
import pandas as pd

from qtabq.synthesis import SequenceSynthesizer


def cohort(subjects=600, seed=0):
    """Visits at irregular days. Each patient has a level and a slope, and sick ones leave early."""
    rng = np.random.default_rng(seed)
    arm, level = rng.choice(["drug", "placebo"], subjects), rng.normal(size=subjects)
    slope = rng.normal(0.3 + 0.3 * (arm == "placebo"), 0.25)
    end = (rng.uniform(1, 9, subjects) * 365 * np.exp(-0.3 * level.clip(-1))).round()
    days = np.cumsum(rng.integers(250, 480, (subjects, 14)), axis=1)
    days -= days[:, :1]
    patient, visit = np.nonzero(days < end[:, None])
    day = days[patient, visit]
    marker = level[patient] + slope[patient] * day / 365 + rng.normal(0, 0.25, len(day))
    stage = pd.Series(rng.random(len(day)) < 0.25).groupby(patient).cumsum().clip(upper=3)
    columns = {"patient": patient + 1, "arm": arm[patient], "end": end[patient].astype(int)}
    return pd.DataFrame(columns | {"day": day, "marker": marker.round(2), "stage": stage})


def fitted(table, subject="id", time=None, **settings):
    return SequenceSynthesizer(subject=subject, time=time, random_state=0, **settings).fit(table)


def resampled(table, n=500, subject="id", time=None, **settings):
    return fitted(table, subject, time, **settings).sample(n, random_state=0)


def ragged(subjects=200, longest=8, seed=0):
    """Return a generator, and a frame of each row's subject and position."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": np.arange(subjects).repeat(rng.integers(2, longest + 1, subjects))})
    return rng, table, table.groupby("id").cumcount()


def stored_cohort():
    """The table behind the stored model, which has every kind of change and of invariant."""
    table, rng = cohort(200), np.random.default_rng(1)
    moves = (rng.random(len(table)) < 0.2) | (table["day"] == 0)
    table["ward"] = pd.Series(rng.choice(list("abcdefgh"), len(table))).where(moves).ffill()
    table["visit"] = table.groupby("patient").cumcount()
    table["dose"] = pd.Series(rng.integers(9, size=len(table))).groupby(table["patient"]).cumsum()
    return table
