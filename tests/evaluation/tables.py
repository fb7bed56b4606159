import numpy as np
import pandas as pd


def visits(people, seed, each=6):
    """Repeated visits: three columns describe the person, and two the visit."""
    rng = np.random.default_rng(seed)
    persons = pd.DataFrame(
        {
            "patient": rng.choice(10**6, people, replace=False),
            "status": rng.choice(["pos", "neg"], people),
            "salary": rng.lognormal(10.7, 0.5, people).round(),
            "age": rng.uniform(20, 80, people).round(3),
        }
    )
    rows = persons.loc[persons.index.repeat(each)].reset_index(drop=True)
    pulse = rng.normal(70, 10, len(rows)) + rows["age"] / 4
    return rows.assign(pulse=pulse.round(), ward=rng.choice(list("abc"), len(rows)))


def related(rows, seed):
    """Rows of one population in which every column depends on the others."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pd.DataFrame(
        {
            "x": x,
            "y": x + rng.normal(scale=0.3, size=rows),
            "size": np.take(["low", "mid", "high"], np.digitize(x, [-0.5, 0.5])),
            "flag": x + rng.normal(scale=0.5, size=rows) > 0,
        }
    )
