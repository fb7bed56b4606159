"""The paper's grid on Adult10: the gain from a second worker or, with --whole-grid, all of it."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.datasets import load
from benchmarks.timing import timed, verdict
from qtabq import TabularQGAN
from qtabq.studies.sweeps import PAPER_GRID, sweep


def fresh_sweep(table, grid, seeds: int, n_jobs: int, *, progress: bool = False):
    """Return the report and its seconds, with results stored but none reused."""
    with tempfile.TemporaryDirectory() as store:
        options = {"seeds": seeds, "n_jobs": n_jobs, "store": store, "progress": progress}
        return timed(partial(sweep, TabularQGAN(), table, grid, **options))


def two_workers(table, seeds: int, epochs: int) -> None:
    rates = {"batch_size": 0.1, "generator_rate": 0.1, "discriminator_rate": 0.05}
    grid = {**PAPER_GRID, **rates, "epochs": epochs}
    for n_jobs in 1, 2:  # a whole sweep pays for imports once, so a short one must not
        seconds = fresh_sweep(table, grid | {"epochs": 20}, 1, n_jobs)[1]
        print(f"start-up with n_jobs={n_jobs}: {seconds:.3g} s")
    (alone, one), (shared, two) = (fresh_sweep(table, grid, seeds, n_jobs) for n_jobs in (1, 2))
    assert alone.table.drop(columns="seconds").equals(shared.table.drop(columns="seconds"))
    print(f"{len(alone.table)} fits of {epochs} epochs: one worker {one:.3g} s, two {two:.3g} s")
    verdict("times faster on two workers", one / two, at_least=1.7)


def whole_grid(table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    report, seconds = fresh_sweep(table, "paper", 5, 2, progress=True)
    report.table.drop(columns="cell").to_csv(path, index=False)
    report.plot().savefig(path.with_suffix(".png"), dpi=150)
    print(report)
    verdict("failed fits", len(report.failures), at_most=0)
    verdict(f"minutes for {len(report.table)} fits on two workers", seconds / 60, at_most=20)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--whole-grid", type=Path, metavar="CSV", help="run it; save table and plot"
    )
    parser.add_argument("--seeds", type=int, default=4, help="of the short run, at four depths")
    parser.add_argument("--epochs", type=int, default=3000, help="of the short run")
    given = parser.parse_args()
    if given.whole_grid:
        whole_grid(load("adult10"), given.whole_grid)
    else:
        two_workers(load("adult10"), given.seeds, given.epochs)
