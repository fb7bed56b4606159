"""Fit MST or AIM to a CSV file of levels, write as many rows, and print the fit's CPU seconds.

Both come from `dpmm`, which packages their reference code. It pins old versions of NumPy and
pandas, so this script imports nothing of qtabq and runs in an environment of its own:

    python3.11 -m venv private-peers
    private-peers/bin/pip install dpmm==0.1.9
    private-peers/bin/pip install scipy==1.13.1  # later versions' logsumexp slows both peers
"""

import json
import sys
import time

import pandas as pd
from dpmm.models.aim import AIMGM
from dpmm.models.mst import MSTGM


def fit_mst(table: pd.DataFrame, options: dict) -> MSTGM:
    model = MSTGM(
        n_iters=1000, **options
    )  # as in the reference code; dpmm's 5,000 only take longer
    model.fit(table)
    return model


def fit_aim(table: pd.DataFrame, options: dict) -> AIMGM:
    """Aim at every 3-way marginal of at most 10,000 cells.

    The default model size of 80 MB, with 1,000 steps a round, needs hours on Adult.
    """
    model = AIMGM(degree=3, max_model_size=2, n_iters=500, **options)
    model.fit(table, marginals_only=True)
    # As in the reference code, the last fit goes on from the last round's. dpmm would start anew.
    aim = model.generator
    aim.engine.iters = 2500
    aim.model, aim.fit_state = aim.engine.estimate(aim.measures), "trained"
    return model


def main() -> None:
    name, settings, source, destination = sys.argv[1:]
    options = json.loads(settings) | {"n_jobs": 1}  # epsilon, delta and domain
    table = pd.read_csv(source)
    start = time.process_time()
    model = {"MST": fit_mst, "AIM": fit_aim}[name](table, options)
    seconds = time.process_time() - start
    model.generate(len(table)).to_csv(destination, index=False)
    print(seconds)


if __name__ == "__main__":
    main()
