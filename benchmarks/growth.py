"""How a default fit's time and memory grow with rows and columns, each size in a new process."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.timing import timed, verdict
from qtabq import QuantumSynthesizer


def mixed_table(rows: int, columns: int) -> pd.DataFrame:
    """Prices, counts, labels and spikes that all follow five hidden factors."""
    rng = np.random.default_rng(0)
    factors, table = rng.normal(size=(rows, 5)), {}
    for index in range(columns):
        x = factors @ np.random.default_rng(index).normal(0, 0.5, 5) + rng.normal(size=rows)
        table[f"x{index}"] = [
            lambda x: np.exp(x / 2).round(2),
            lambda x: np.array(list("dafbce"), object)[np.digitize(x, [-2, -1, 0, 0.5, 2])],
            lambda x: np.where(rng.random(rows) < 0.1, np.nan, (40 + 8 * x).round()),
            lambda x: np.where(x > 1, 100 * x, 0).astype(int),
        ][index % 4](x)
    return pd.DataFrame(table)


def measure(rows: int, columns: int) -> tuple[float, float]:
    QuantumSynthesizer().fit(mixed_table(300, 4)).sample(10)
    table = mixed_table(rows, columns)
    model, seconds = timed(lambda: QuantumSynthesizer(progress=False, random_state=0).fit(table))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    sampling = timed(lambda: model.sample(rows))[1]
    print(
        f"{rows:>9,} x {columns:<3} {model.ansatz_.num_qubits} qubits, {model.ansatz_.num_angles} "
        f"angles: fit {seconds:.1f} s, {gigabytes:.2f} GB; sampling as many {sampling:.2f} s",
        flush=True,
    )
    return seconds, gigabytes


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        sizes = [(10_000, 16), (100_000, 16), (1_000_000, 16), (50_000, 100)]
        sizes += [(2000, 50), (2000, 500)]
        found = [fresh.submit(measure, *size).result() for size in sizes]
    small, _, large, wide, fifty, widest = found
    verdict("time for 100 times the rows", large[0] / small[0], at_most=100)
    verdict("memory for 100 times the rows", large[1] / small[1], at_most=100)
    verdict("GB for 100 columns by 50,000 rows", wide[1], at_most=4)
    verdict("time for 10 times the columns", widest[0] / fifty[0], at_most=15)
