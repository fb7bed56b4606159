"""The TabularQGAN paper's Table 3 and its ablations, beside the paper's figures.

Every fit is stored as it ends, so repeating the command computes only what is missing.
"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from sklearn.base import clone

from benchmarks.reproduce_common import parser_for, positive, run, show
from benchmarks.reproduce_models import fit_circuit, fit_peer, fit_shuffled, measure
from benchmarks.reproduce_tables import DESIGNS, PAPER, Design, paper_table
from qtabq import QuantumSynthesizer, TabularQGAN
from qtabq.studies.runner.cells import Cell
from qtabq.studies.runner.identity import digest

SEEDS = 3
PEERS = ("CTGAN", "CopulaGAN")
PEER_EPOCHS = 300  # SDV's default
LEAST_SAMPLES = 20_000  # or on a short table the scores would mostly measure sampling noise
TABLE_3 = "Table 3"
ABLATED = ("QGAN, Eq. 14", "circuit by likelihood")
_DEPTHS = {f"depth {depth}": {"depth": depth} for depth in (3, 2, 1)}
_ROW_INDEX = {"Unique-Row-Index": {"encoding": "row-index"}}
# Adult15 has no column of two labels, and the open MIMIC demo is too short to tell designs apart.
ABLATIONS = {
    "adult10": {"non-Boolean": {"encoding": "one-hot"}} | _ROW_INDEX | _DEPTHS,
    "adult15": _ROW_INDEX | _DEPTHS,
}


def circuits(design: Design, *, quick: bool) -> dict[str, TabularQGAN | QuantumSynthesizer]:
    # Privacy would fold the demo's two urgent stays into another label, and so change the layout.
    circuit = {"columns": design.columns, "depth": design.depth, "private": False}
    gan = partial(TabularQGAN, **circuit, **({"epochs": 20} if quick else {}))
    short = {"restarts": 1, "steps": 40} if quick else {}
    return {
        "QGAN, Table 4": gan(
            batch_size=design.batch_size,
            generator_rate=design.generator_rate,
            discriminator_rate=design.discriminator_rate,
            generator_loss="paper",
            patience=None,
        ),
        "QGAN, Eq. 14": gan(generator_loss="paper"),
        "QGAN, defaults": gan(),
        "circuit by likelihood": QuantumSynthesizer(ansatz="layered", **circuit, **short),
    }


def cells_for(name: str, table: pd.DataFrame, options: argparse.Namespace) -> Iterator[Cell]:
    samples = max(len(table), 1000 if options.quick else LEAST_SAMPLES)
    rows = digest(table)

    def cells(model, variant, fit, settings, seeds, release=None) -> Iterator[Cell]:
        predictor = options.predictor if variant == TABLE_3 else None
        for seed in range(seeds):
            yield Cell(
                {"table": name, "model": model, "variant": variant, "seed": seed},
                digest(rows, fit.__name__, settings, release, samples, seed, predictor),
                partial(measure, partial(fit, settings), table, samples, seed, predictor),
            )

    ours = circuits(DESIGNS[name], quick=options.quick)
    for model, draft in ours.items():
        yield from cells(model, TABLE_3, fit_circuit, draft, options.seeds)
    for peer in options.peers:
        settings = peer, options.peer_epochs
        yield from cells(peer, TABLE_3, fit_peer, settings, options.peer_seeds, version("sdv"))
    yield from cells("shuffled columns", TABLE_3, fit_shuffled, None, options.seeds)
    for model in ABLATED:
        for variant, change in ABLATIONS.get(name, {}).items():
            draft = clone(ours[model]).set_params(**change)
            yield from cells(model, variant, fit_circuit, draft, options.seeds)


def summary(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    return results.groupby(by, sort=False).agg(
        overall=("score", "mean"),
        lowest=("score", "min"),
        highest=("score", "max"),
        joint_tv=("joint_total_variation", "mean"),
        overlap=("overlap", "mean"),
        downstream=("downstream", "mean"),
        parameters=("parameters", "first"),
        layout=("layout", "first"),
        seeds=("seed", "size"),
        budget=("budget", "first"),
    )


def report(name: str, source: str, results: pd.DataFrame, *, quick: bool) -> None:
    show(
        f"{name}: {source}", summary(results[results["variant"] == TABLE_3], ["model"]).fillna("-")
    )
    if not quick:
        columns = ["overall", "overlap", "downstream", "parameters"]
        paper = pd.DataFrame.from_dict(PAPER[name], "index", columns=columns)
        show(f"{name} in the paper: the best fit of a grid search", paper)
    if name in ABLATIONS:
        ablated = summary(results[results["model"].isin(ABLATED)], ["model", "variant"])
        ablated = ablated.loc[list(ABLATED)].drop(columns=["overlap", "downstream", "budget"])
        show(f"{name}: ablations", ablated)


def read_options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = parser_for(__doc__, list(DESIGNS), SEEDS)
    add = parser.add_argument
    add("--mimic", type=Path, metavar="FOLDER", help="with ADMISSIONS.csv and PATIENTS.csv")
    add("--peers", nargs="*", choices=PEERS, help="SDV's models (default: both; none if quick)")
    add("--peer-epochs", type=positive, default=PEER_EPOCHS, help="default: %(default)s")
    add("--peer-seeds", type=positive, default=1, help="fits per peer (default: 1)")
    options = parser.parse_args(arguments)
    options.seeds = options.seeds or (1 if options.quick else SEEDS)
    options.predictor = "scikit-learn's boosting" if options.quick else "XGBoost"
    if options.peers is None:
        options.peers = () if options.quick else PEERS
    for package, needed in ("sdv", options.peers), ("xgboost", not options.quick):
        if needed and not find_spec(package):
            parser.error(f"{package} is missing. Install qtabq[benchmarks], or pass --quick alone.")
    try:
        options.tables = {
            name: paper_table(name, mimic=options.mimic, quick=options.quick)
            for name in options.tables or DESIGNS
        }
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return options


def main(arguments: Sequence[str] | None = None) -> pd.DataFrame:
    options = read_options(arguments)
    if options.quick:
        print("Quick mode: very short training. These figures say nothing about the paper.")
    print(
        "Scores are means over seeds, against the training rows; lowest and highest are overall "
        f"scores.\nDownstream is the gap with {options.predictor}, averaged over every column as "
        "the target. For it and joint_tv, 0 is best."
    )
    cells = [
        c for name, (rows, _) in options.tables.items() for c in cells_for(name, rows, options)
    ]
    results = run(cells, "tabularqgan-paper", options)
    for name, (rows, source) in options.tables.items():
        own = results[results["table"] == name]
        report(name, f"{len(rows):,} rows of {source}", own, quick=options.quick)
    return results


if __name__ == "__main__":
    main()
