import numpy as np
import pandas as pd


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
