"""`qtabq cluster`."""

import argparse
import shlex
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import qtabq
from qtabq.cli.options import add_input, read_input, select

if TYPE_CHECKING:
    import pandas as pd


def cluster_options(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    option = parser.add_argument
    option("-k", "--clusters", type=int, required=True, help="how many")
    option("-o", "--output", type=Path, help="write the input with a cluster column")
    option("--feature-map", choices=["angle", "amplitude", "hybrid"], default="angle")
    option("--distance", choices=["bures", "trace", "weighted"], default="bures")
    option("--truth", metavar="NAME", help="a column of known classes, for the Rand index")
    option("--plot", type=Path, help="draw the clusters into this image file")


def cluster(args: argparse.Namespace) -> None:
    """Cluster a table's rows with quantum k-means."""
    table = read_input(args)
    names = args.columns or [name for name in table if name != args.truth]
    whole = _whole_rows(select(table, names))
    truth = select(table, [args.truth])[args.truth][whole.index] if args.truth else None
    model = qtabq.QuantumKMeans(
        args.clusters, encoding=args.feature_map, distance=args.distance, random_state=args.seed
    ).fit(whole)
    report = qtabq.cluster_report(model, whole, truth, labels=model.labels_)
    print(report)
    if args.output:
        name = "cluster"
        while name in table:
            name += "_"
        labels = whole.assign(**{name: model.labels_})[name].astype("Int64")
        qtabq.write_table(table.assign(**{name: labels}), args.output)
    if args.save:
        model.save(args.save)
    if args.plot:
        report.plot().savefig(args.plot)


def _whole_rows(features: "pd.DataFrame") -> "pd.DataFrame":
    """Return the rows that can be clustered: a shell has no `dropna` to do that first."""
    from qtabq.clustering.inputs import refuse_text

    numeric = shlex.join(map(str, features.select_dtypes(["number", "bool"]))) or "NAME ..."
    refuse_text(features, cure=f"Mend these, or name the columns to use: --columns {numeric}")
    if len(whole := features.dropna()) < len(features):
        names = list(features.columns[features.isna().any()])
        gaps = f"{len(features) - len(whole):,} rows have gaps in {names}"
        if whole.empty:
            raise ValueError(f"All {gaps}. Name others with --columns.")
        warnings.warn(f"{gaps}, and get no cluster.", stacklevel=1)
    return whole
