"""Whole databases beside SDV's HMA and TabularARGN: validity, children, detection, queries, time.

    python -m benchmarks.databases [NAME ...] [--million]
    python -m benchmarks.databases [NAME ...] --peers PYTHON [--subjects N] [--limit SECONDS]

PYTHON is that of the peers' environment; see `database_peers.py`. With `--subjects` all get the
rows of so many subjects, without orphans, which HMA refuses.
"""

import argparse
import pickle
import resource
import sqlite3
import subprocess
import tempfile
import time
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import qtabq
from benchmarks.public_databases import DATABASES, PublicDatabase
from benchmarks.timing import verdict
from qtabq.database.keys import as_metadata
from qtabq.database.roles import find_roles, owners_of_rows, person_tables, split_people
from qtabq.relational.validity import make_valid

PEERS, BOOTSTRAPS = ("hma", "argn"), 100


def ours(real: qtabq.Database, public: PublicDatabase, samples: int):
    """Return the copies, and the CPU seconds of the fit and the first."""
    start = time.process_time()
    model = qtabq.RelationalSynthesizer(reference=public.reference, progress=False, random_state=0)
    first = model.fit(real).sample(random_state=0)
    seconds = time.process_time() - start
    return [first, *(model.sample(random_state=seed) for seed in range(1, samples))], seconds


def theirs(peer: str, real: qtabq.Database, public: PublicDatabase, python: str, limit: int):
    owners = find_roles(real, public.reference, person_tables(real), private=False).owners
    job = {
        "real": {name: real[name] for name in real.structure.parents_first()},
        "metadata": as_metadata(real.tables, real.structure),
        "owners": {name: (*x.columns, x.parent, *x.parent_columns) for name, x in owners.items()},
        "kept": public.reference,
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "job")).write_bytes(pickle.dumps(job))
        command = [
            python,
            "-I",
            Path(__file__).with_name("database_peers.py"),
            peer,
            file,
            str(limit),
        ]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            raise RuntimeError(f"stopped at {limit} s" if run.returncode < 0 else run.stderr[-900:])
        frames, seconds = pickle.loads(file.read_bytes())
    return [qtabq.Database.of(frames, real.structure)], seconds


def part_of(real: qtabq.Database, subject: str, subjects: int) -> qtabq.Database:
    """Return the rows of so many random subjects, and no orphans."""
    rng, owners = np.random.default_rng(0), owners_of_rows(real, subject)
    owned = {name: real[name][rows >= 0] for name, rows in owners.items()}
    real = qtabq.Database.of(real.tables | owned, real.structure)
    make_valid(real.tables, real.structure, rng)
    return split_people(real, subject, lambda rows: rng.permutation(len(rows)) >= subjects)[0]


def answers(database: qtabq.Database, queries) -> list[pd.DataFrame]:
    with closing(sqlite3.connect(":memory:")) as connection:
        for name, frame in database.tables.items():
            frame.to_sql(name, connection, index=False)
        for at, link in enumerate(database.links):
            connection.execute(f"CREATE INDEX i{at} ON [{link.parent}] ({link.parent_columns[0]})")
        found = [pd.read_sql(query, connection) for query in queries]
    named = (x.set_axis(["parent", "group", "value"], axis=1).dropna() for x in found)
    return [x.groupby(["parent", "group"])["value"].agg(["sum", "size"]) for x in named]


def query_error(real: pd.DataFrame, other: pd.DataFrame, weights=1.0) -> float:
    """The error of the groups' means, each counted by its real rows. A lost group's mean is 0."""
    truth = real.groupby("group")[["sum", "size"]].sum()
    sums = other[["sum", "size"]].mul(weights, axis=0).groupby("group").sum()
    found = (sums["sum"] / sums["size"]).reindex(truth.index).fillna(0)
    return float(np.average((found - truth["sum"] / truth["size"]).abs(), weights=truth["size"]))


def bootstrap_error(real: pd.DataFrame, rng: np.random.Generator) -> float:
    codes, parents = pd.factorize(real.index.get_level_values("parent"))
    draws = rng.multinomial(len(parents), np.full(len(parents), 1 / len(parents)), BOOTSTRAPS)
    return float(np.mean([query_error(real, real, counts[codes]) for counts in draws]))


def loads(database: qtabq.Database) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            qtabq.write_database(database, Path(folder, "copy.sqlite"))
        except ValueError:
            return False
    return True


def measure(real: qtabq.Database, public: PublicDatabase, copies: list, seconds: float) -> dict:
    report, truths = qtabq.evaluate(real, copies[0]), answers(real, public.queries)
    errors = [list(map(query_error, truths, answers(x, public.queries))) for x in copies]
    chance = [bootstrap_error(truth, np.random.default_rng(0)) for truth in truths]
    large = [str(link) for link in real.links if len(real[link.parent]) >= 1000]
    links, aucs = report.links["synthetic"], report.tables["synthetic", "detection_auc"]
    print(report.tables.round(3), report.links.round(3), report.rules.round(3), sep="\n")
    return {
        "loads": all(map(loads, copies)),
        "children, 1,000 parents": links.loc[large, "cardinality"].min(),
        "trends": report.summary.at["trends_one_join", "synthetic"],
        "AUC": aucs.drop(list(public.reference)).mean(),
        "queries": (np.mean(errors, axis=0) / chance).round(1),
        "CPU seconds": seconds,
    }


def million() -> None:
    """A generated bank: 10,000 accounts with a hundred payments each."""
    rng = np.random.default_rng(0)
    accounts = pd.DataFrame({"id": range(10_000), "kind": rng.choice(list("abc"), 10_000)})
    accounts["level"] = rng.normal(4, 1, 10_000).round(2)
    owner = np.repeat(accounts["id"], rng.multinomial(10**6, rng.dirichlet(np.full(10_000, 3))))
    payments = pd.DataFrame({"id": range(10**6), "account": owner.to_numpy()})
    payments["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1500, size=10**6), "D")
    payments["amount"] = rng.lognormal(accounts["level"].to_numpy()[owner], 0.5).round(2)
    payments["shop"] = np.array([f"shop {n}" for n in range(50)])[rng.zipf(1.4, 10**6) % 50]
    frames, links = (
        {"accounts": accounts, "payments": payments},
        {("payments", "account"): "accounts"},
    )
    real = qtabq.Database(frames, keys=dict.fromkeys(frames, "id"), links=links)
    start = time.perf_counter()
    copy = qtabq.RelationalSynthesizer(random_state=0).fit(real).sample()
    verdict(
        f"minutes for {len(copy['payments']):,} child rows",
        (time.perf_counter() - start) / 60,
        at_most=5,
    )
    verdict("GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, at_most=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(DATABASES))
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--only", choices=PEERS, help="run this peer alone")
    parser.add_argument("--subjects", type=int)
    parser.add_argument("--limit", type=int, default=600, help="a peer's CPU seconds")
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--million", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.max_colwidth", 70)
    if args.million:
        million()
        return
    results = {}
    ours(DATABASES["mimic"].load(), DATABASES["mimic"], 1)  # imports and compiling are not timed
    for name in args.names:
        real = (public := DATABASES[name]).load()
        real = part_of(real, public.subject, args.subjects) if args.subjects else real
        results[name, "qtabq"] = measure(real, public, *ours(real, public, args.samples))
        for peer in (x for x in PEERS if args.peers and args.only in (x, None)):
            try:
                made = theirs(peer, real, public, args.peers, args.limit)
            except RuntimeError as error:
                print(f"{peer} did not run on {name}: {error}")
            else:
                results[name, peer] = measure(real, public, *made)
    table = pd.DataFrame(results).T.infer_objects()
    print(table.round(3))
    own = table.xs("qtabq", level=1)
    verdict("share of copies that load", own["loads"].mean(), at_least=1)
    for name, similarity in own["children, 1,000 parents"].dropna().items():
        verdict(f"{name}: children per parent, at worst", similarity, at_least=0.98)
    ratios = np.hstack(own["queries"])
    verdict("queries' median error over a bootstrap's", np.median(ratios), at_most=2)
    verdict("the same for the worst query", ratios.max(), at_most=2)
    for name, row in own.iterrows():
        verdict(f"{name}: detection AUC", row["AUC"], at_most=0.65)
        if len(peers := table.loc[name].drop("qtabq")):
            excess = (row["AUC"] - 0.5) / (peers["AUC"].min() - 0.5)
            verdict(f"{name}: its excess over the best peer's", excess, at_most=0.5)
            verdict(
                f"{name}: speed over the faster peer's",
                peers["CPU seconds"].min() / row["CPU seconds"],
                at_least=10,
            )


if __name__ == "__main__":
    main()
