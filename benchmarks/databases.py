"""Whole databases beside SDV's HMA and TabularARGN: validity, children, detection, queries, time.

    python -m benchmarks.databases [NAME ...] [--peers hma argn] [--million]

The peers need their packages; see `external_peers.py` for TabularARGN's. A peer gets each database
without its orphans, which HMA refuses.
"""

import argparse
import resource
import sqlite3
import tempfile
import time
import warnings
from contextlib import closing
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

import qtabq
from benchmarks.public_databases import DATABASES, PublicDatabase
from benchmarks.timing import verdict
from qtabq.database.keys import as_metadata
from qtabq.relational.validity import make_valid

SAMPLES, BOOTSTRAPS = 3, 100


def ours(real: qtabq.Database, public: PublicDatabase):
    model = qtabq.RelationalSynthesizer(reference=public.reference, progress=False, random_state=0)
    model.fit(real)
    return lambda seed: model.sample(random_state=seed)


def hma(real: qtabq.Database, public: PublicDatabase):
    from sdv.metadata import Metadata
    from sdv.multi_table import HMASynthesizer

    described = as_metadata(real.tables, real.structure)
    for table in described["tables"].values():
        if isinstance(table.get("primary_key"), list):
            del table["primary_key"]
    model = HMASynthesizer(Metadata.load_from_dict(described), verbose=False)
    model.fit(real.tables)
    return lambda seed: qtabq.Database.of(model.sample_scale(), real.structure)


def tabular_argn(real: qtabq.Database, public: PublicDatabase):
    from mostlyai.engine import TabularARGN

    if len(real.links) > 1:
        raise ValueError("its engine takes one parent and one child")
    (link,) = real.links
    (key,), parents = link.columns, real[link.parent]
    own = [name for name in real.primary_keys[link.child] if name != key]
    top = TabularARGN(random_state=0, verbose=0).fit(parents.drop(columns=key))
    context = {"ctx_data": parents, "ctx_primary_key": key, "tgt_context_key": key}
    below = TabularARGN(**context, random_state=0, verbose=0).fit(
        real[link.child].drop(columns=own)
    )

    def sample(seed: int) -> qtabq.Database:
        made = top.sample(n_samples=len(parents)).assign(**{key: parents[key].to_numpy()})
        children = below.sample(ctx_data=made)
        children = children.assign(**{name: np.arange(len(children)) for name in own})
        frames = {link.parent: made, link.child: children}
        plain = {
            x: y.astype(object).where(y.notna(), None).infer_objects() for x, y in frames.items()
        }
        return qtabq.Database.of(plain, real.structure)

    return sample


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


def measure(generator, real: qtabq.Database, public: PublicDatabase, samples: int) -> dict:
    start = time.process_time()
    sample = generator(real, public)
    copies = [sample(0)]
    seconds = time.process_time() - start
    copies += [sample(seed) for seed in range(1, samples)]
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
    parser.add_argument("--peers", nargs="*", choices=["hma", "argn"], default=[])
    parser.add_argument("--million", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.max_colwidth", 70)
    if args.million:
        million()
        return
    results = {}
    for name in args.names:
        real = (public := DATABASES[name]).load()
        results[name, "qtabq"] = measure(ours, real, public, SAMPLES)
        make_valid(real.tables, real.structure, np.random.default_rng(0))
        for peer in args.peers:
            try:
                import_module(
                    {"hma": "sdv.multi_table", "argn": "mostlyai.engine"}[peer]
                )  # untimed
                results[name, peer] = measure(
                    {"hma": hma, "argn": tabular_argn}[peer], real, public, 1
                )
            except Exception as error:  # each refuses some databases, with errors of its own
                print(f"{peer} did not run on {name}: {error!s:.300}")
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
