"""SequenceSynthesizer at default settings: six public panels, two large tables, and its growth.

`large` needs `--python`, an interpreter that can run `sequence_peers.py`. The peers can take
hours, so `--minutes` caps TabularARGN's training and `--par-subjects` PAR's table. With
`--keep FOLDER`, a peer that has run with the same caps is not run again.
"""

import argparse
import json
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import qtabq
from benchmarks import panels
from benchmarks.timing import verdict

# Each table's loader, subject, time, and targets for accuracy and coherence.
LARGE = {
    "prize": (panels.prize, "group_id", None, 0.968, 0.983),
    "baseball": (panels.baseball, "playerID", "yearID", 0.952, 0.972),
}
FOLDS = 4
COPIES = 5  # of the real subjects; at the real size, chance alone moves a coefficient by 0.8 errors


def fitted(
    table: pd.DataFrame, subject: str, time: str | None, seed: int = 0
) -> qtabq.SequenceSynthesizer:
    settings = {"subject": subject, "time": time, "progress": False, "random_state": seed}
    return qtabq.SequenceSynthesizer(**settings).fit(table)


def detection(real: pd.DataFrame, rows: pd.DataFrame, model: qtabq.SequenceSynthesizer) -> float:
    report = qtabq.evaluate(real, rows, model=model)
    return report.histories.summary.at["subject_detection_auc", "synthetic"]


def membership(
    model: qtabq.SequenceSynthesizer, train: pd.DataFrame, holdout: pd.DataFrame
) -> pd.Series:
    return qtabq.audit(model, train, holdout).attacks["success"].filter(like="membership")


def panel(name: str, seed: int) -> dict[str, float]:
    about = panels.PANELS[name]
    table, names = about.load(), (about.subject, about.time)
    model = fitted(table, *names, seed)
    real = about.coefficients(table)
    made = about.coefficients(model.sample(COPIES * model.n_subjects_, random_state=seed))
    errors = ((made["estimate"] - real["estimate"]) / real["error"]).abs()
    # Each quarter of the subjects is held out once, so that the luck of the split cancels.
    owners = pd.factorize(table[about.subject])[0]
    fold = np.random.default_rng(seed).permutation(owners.max() + 1)[owners] % FOLDS
    splits = [(table[fold != k], table[fold == k]) for k in range(FOLDS)]
    aucs = sum(membership(fitted(a, *names, seed), a, b) for a, b in splits) / FOLDS
    return {
        "subjects": model.n_subjects_,
        "detection": detection(table, model.sample(random_state=seed), model),
        **errors.groupby(level=0).mean(),
        "membership": aucs.max(),
    }


def small(args: argparse.Namespace) -> None:
    runs = {}
    for run in product(args.tables or panels.PANELS, range(args.seeds)):
        runs[run] = panel(*run)
        print(*run, pd.Series(runs[run]).round(3).to_dict(), flush=True)
    table = pd.DataFrame(runs).T.groupby(level=0, sort=False).mean()
    print(table.round(3).to_string())
    verdict("highest detection AUC", table["detection"].max(), at_most=0.65)
    for kind in table.filter(["mixed", "cox"]):
        verdict(f"mean error of {kind} coefficients", table[kind].mean(), at_most=1)
    verdict("highest membership AUC", table["membership"].max(), at_most=0.62)


def large(args: argparse.Namespace) -> None:
    for name in args.tables or LARGE:
        load, subject, order, accuracy, coherence = LARGE[name]
        train, holdout = load()
        (folder := Path(args.keep, name)).mkdir(parents=True, exist_ok=True)
        train.to_parquet(folder / "real")
        holdout.to_parquet(folder / "holdout")
        fixed = train.groupby(subject).nunique(dropna=False).max() == 1
        names = ["--subject", subject, "--traits", *fixed.index[fixed]]
        outside = partial(_outside, args.python, folder / "real", names)

        caps = {"TabularARGN": args.minutes, "PAR": args.par_subjects}
        files = {peer: folder / f"{peer}-{caps[peer]}" for peer in args.peers}
        found = {}
        for peer, file in files.items():
            if not (record := file.with_name(f"{file.name}.json")).exists():
                record.write_text(json.dumps(outside(peer, file, "--cap", str(caps[peer]))))
            found[peer] = json.loads(record.read_text())

        start = time.process_time()
        model = fitted(train, subject, order)
        rows = model.sample(random_state=0)
        found |= {"qtabq": {"cpu_seconds": time.process_time() - start}, "holdout": {}}
        rows.to_parquet(folder / "qtabq")
        files |= {role: folder / role for role in ("qtabq", "holdout")}
        for role, scores in zip(files, outside("score", *files.values()), strict=True):
            found[role] |= scores
            found[role]["detection"] = detection(train, pd.read_parquet(files[role]), model)
        print(name, pd.DataFrame(found).T.round(3).to_string(), sep="\n")
        ours = found["qtabq"]
        verdict(f"{name} accuracy", ours["accuracy"], at_least=accuracy)
        verdict(f"{name} coherence", ours["coherence"], at_least=coherence)
        verdict(f"{name} detection AUC", ours["detection"], at_most=0.65)
        unseen = holdout[~holdout[subject].isin(train[subject])]  # baseball's halves share players
        verdict(f"{name} membership AUC", membership(model, train, unseen).max(), at_most=0.62)
        if peer := found.get("TabularARGN"):
            verdict(f"{name} speed", peer["cpu_seconds"] / ours["cpu_seconds"], at_least=20)


def _outside(python: str, real: Path, names: list[str], job: str, *arguments: Path | str) -> Any:
    script = Path(__file__).with_name("sequence_peers.py")
    command = [python, "-P", script, job, real, *arguments, *names]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def walks(subjects: int, length: int) -> pd.DataFrame:
    """Two measurements that drift around each subject's level, and a label, at irregular days."""
    rng, shape = np.random.default_rng(0), (subjects, length)
    level = rng.normal(size=(subjects, 1))
    x, y = (level + rng.normal(0, size, shape).cumsum(axis=1) for size in (0.05, 0.3))
    columns = {"day": rng.integers(1, 9, shape).cumsum(axis=1), "x": x.round(2), "y": y.round(1)}
    columns["state"] = np.where(y + rng.normal(size=shape) > 0, "high", "low")
    table = pd.DataFrame({name: cells.ravel() for name, cells in columns.items()})
    return table.assign(id=np.arange(subjects).repeat(length))


def cost(table: pd.DataFrame) -> np.ndarray:
    """Return the CPU seconds of fitting and sampling, and in a second run the peak megabytes."""
    start = time.process_time()
    fitted(table, "id", "day").sample(random_state=0)
    seconds = time.process_time() - start
    tracemalloc.start()
    fitted(table, "id", "day").sample(random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak / 1e6])


def scale(_: argparse.Namespace) -> None:
    fitted(walks(200, 10), "id", "day").sample()  # compiles
    base = cost(walks(2_000, 20))
    for what, size in {"subjects": (20_000, 20), "length": (2_000, 200)}.items():
        seconds, memory = cost(walks(*size)) / base
        verdict(f"time for ten times the {what}", seconds, at_most=12)
        verdict(f"memory for ten times the {what}", memory, at_most=12)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["panels", "large", "scale"])
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--python")
    parser.add_argument("--peers", nargs="*", default=["TabularARGN", "PAR"])
    parser.add_argument("--minutes", type=int, default=14_400, help="of CPU, for each training")
    parser.add_argument("--par-subjects", type=int, default=500)
    parser.add_argument("--keep")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        arguments.keep = arguments.keep or scratch
        {"panels": small, "large": large, "scale": scale}[arguments.part](arguments)
