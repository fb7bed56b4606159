"""`qtabq cluster`."""

import argparse
from pathlib import Path

import qtabq
from qtabq.cli.options import (
    add_column_types,
    add_input,
    column_types,
    read_input_and_cells,
    select,
)


def cluster_options(parser: argparse.ArgumentParser) -> None:
    add_input(parser)
    option = parser.add_argument
    option("-k", "--clusters", type=int, help="how many (default: chosen with the other settings)")
    option("-o", "--output", type=Path, help="write the input with a cluster column")
    option("--feature-map", choices=["angle", "amplitude", "hybrid"], help="the encoding")
    option("--distance", choices=["bures", "trace", "weighted"])
    option("--scaling", choices=["minmax", "rank"], help="rank suits long tails and outliers")
    option("--algorithm", choices=["lloyd", "kernel"], help="kernel finds curved shapes")
    add_column_types(parser)
    option("--truth", metavar="NAME", help="a column of known classes, for the Rand index")
    option("--plot", type=Path, help="draw the clusters into this image file")


def cluster(args: argparse.Namespace) -> None:
    """Cluster a table's rows with quantum k-means."""
    from qtabq.clustering import choose_clustering

    table, cells = read_input_and_cells(args)
    features = select(table, args.columns or [name for name in table if name != args.truth])
    truth = select(table, [args.truth])[args.truth] if args.truth else None
    given = {
        "encoding": args.feature_map,
        "distance": args.distance,
        "scaling": args.scaling,
        "algorithm": args.algorithm,
        "columns": column_types(args) or None,
        "random_state": args.seed,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    if args.clusters is None:
        choice = choose_clustering(features, **settings)
        print(choice, end="\n\n")
        model = choice.model
    else:
        model = qtabq.QuantumKMeans(args.clusters, **settings).fit(features)
    report = qtabq.cluster_report(model, features, truth, labels=model.labels_)
    print(report)
    if args.output:
        name = "cluster"
        while name in cells:
            name += "_"
        qtabq.write_table(cells.assign(**{name: model.labels_}), args.output)
    if args.save:
        model.save(args.save)
    if args.plot:
        report.plot().savefig(args.plot)
