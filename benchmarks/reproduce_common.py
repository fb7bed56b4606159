"""What the two reproduction commands share: their options, their store and their printing."""

import argparse
import sys
from collections.abc import Sequence

import pandas as pd

from qtabq.studies.runner.cells import Cell, Store, run_cells


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1; got {text}")
    return int(text)


def parser_for(description: str, tables: Sequence[str], seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    add = parser.add_argument
    add("--quick", action="store_true", help="a short check that needs no download or extra")
    add("--tables", nargs="+", choices=tables, help="only these tables")
    add("--seeds", type=positive, help=f"fits per setting (default: {seeds})")
    add("--store", default=True, metavar="FOLDER", help="for results (default: with the studies)")
    add("--jobs", type=positive, default=1, help="worker processes (default: 1)")
    return parser


def run(cells: Sequence[Cell], study: str, options: argparse.Namespace) -> pd.DataFrame:
    """Compute the missing cells. A mean that silently lacked some would mislead, so none may."""
    store = Store(options.store, study)
    results, computed = run_cells(cells, store, n_jobs=options.jobs, progress=sys.stderr.isatty())
    if len(errors := results["error"].dropna()):
        raise SystemExit(f"{len(errors)} cells failed; the others are stored. {errors.iloc[0]}")
    print(f"Computed {computed} of {len(cells)} cells. Results are in {store.folder}.")
    return results


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format, na_rep='-')}")
