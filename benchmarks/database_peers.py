"""Copy a database with SDV's HMA or TabularARGN at their default settings, for `databases.py`.

    python -I database_peers.py hma|argn FILE SECONDS

It imports nothing of qtabq, and runs in the environment of `external_peers.py` with `sdv==2.*`.
FILE holds the pickled job, and then the copy with its CPU seconds. The run is stopped after SECONDS
of CPU time, of which TabularARGN may spend half on training.
"""

import pickle
import resource
import sys
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

Frames = dict[str, pd.DataFrame]


def hma(real: Frames, metadata: dict, **_) -> Frames:
    from sdv.metadata import Metadata
    from sdv.multi_table import HMASynthesizer

    for table in metadata["tables"].values():
        if isinstance(table.get("primary_key"), list):
            del table["primary_key"]
    model = HMASynthesizer(Metadata.load_from_dict(metadata), verbose=False)
    model.fit(real)
    return model.sample_scale()


def argn(real: Frames, metadata: dict, owners: dict, kept: list, seconds: int) -> Frames:
    """Its engine takes one parent, so a table gets the owner that qtabq chooses.

    Links to `kept` tables are labels, and other links are drawn at random.
    """
    from mostlyai.engine import TabularARGN
    from mostlyai.engine._tabular import training

    training.time = SimpleNamespace(time=time.process_time)  # its cap then ignores other programs
    made, rng = {name: real[name] for name in kept}, np.random.default_rng(0)
    links = [x for x in metadata["relationships"] if x["parent_table_name"] not in kept]
    cells = sum(frame.size for name, frame in real.items() if name not in kept)
    for name in (name for name in real if name not in kept):
        key = metadata["tables"][name].get("primary_key")
        keys = [key] if isinstance(key, str) else []
        linked = [x["child_foreign_key"] for x in links if x["child_table_name"] == name]
        rows = real[name].drop(columns=[*keys, *linked])
        minutes = seconds / 120 * (real[name].size / cells + 1 / (len(real) - len(kept))) / 2
        options = {"random_state": 0, "verbose": 0, "max_training_time": minutes}
        if name in owners:
            column, parent, theirs = owners[name]
            rows[theirs] = real[name][column]
            context = {"ctx_primary_key": theirs, "tgt_context_key": theirs}
            model = TabularARGN(ctx_data=real[parent], **context, **options).fit(
                rows.dropna(subset=theirs)
            )
            rows = model.sample(ctx_data=made[parent]).rename(columns={theirs: column})
        elif rows.shape[1]:
            rows = TabularARGN(**options).fit(rows).sample(n_samples=len(rows))
        rows = rows.astype(object).where(rows.notna(), None).infer_objects()
        rows = rows.assign(**{x: np.arange(len(rows)) for x in (*keys, *linked) if x not in rows})
        made[name] = rows[list(real[name])]
    for link in links:
        rows, column = made[link["child_table_name"]], link["child_foreign_key"]
        if column not in owners.get(link["child_table_name"], ())[:1]:
            parents = made[link["parent_table_name"]][link["parent_primary_key"]]
            rows[column] = rng.choice(parents, len(rows))
    return made


if __name__ == "__main__":
    peer, file, seconds = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    import_module({"hma": "sdv.multi_table", "argn": "mostlyai.engine._tabular.training"}[peer])
    job, start = pickle.loads(file.read_bytes()), time.process_time()
    resource.setrlimit(resource.RLIMIT_CPU, (int(start) + seconds,) * 2)
    frames = {"hma": hma, "argn": argn}[peer](**job, seconds=seconds)
    file.write_bytes(pickle.dumps((frames, time.process_time() - start)))
