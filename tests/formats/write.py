"""Rewrite the stored files of the present format, while it is unreleased.

Run `python -m tests.formats.write` for all of them, or add the names of some.
"""

import json
import shutil
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

from qiskit.circuit.library import real_amplitudes

import qtabq
from qtabq import Device, QuantumSynthesizer
from tests.formats import tables
from tests.formats.tables import FEW, MIXED, orders
from tests.hardware.programs import coins
from tests.hardware.standin import stand_in
from tests.relational.shop import shop
from tests.sequences.panels import stored_cohort

FOLDER = Path(__file__).parent / "v3"
WIDE = ["size", "gift", "net", "tax", "placed"]
_RULES = [
    qtabq.Formula("due", "price * count"),
    qtabq.Formula("share", "paid / due"),
    qtabq.OnlyIf("rebate", {"shop": "a"}),
    qtabq.Unique(["shop", "day"]),
]


def _line():
    return Device("line", num_qubits=6)


def _wide(circuit, **settings):
    return QuantumSynthesizer(ansatz=circuit, steps=5, **settings)


# name: (the table, the unfitted model)
MODELS = {
    "rules": (tables.invoices, lambda: QuantumSynthesizer(rules=_RULES)),
    "words": (tables.samples, QuantumSynthesizer),
    "private": (
        tables.samples,
        lambda: QuantumSynthesizer(epsilon=20, rules=[qtabq.FixedBy("ward", "sick")]),
    ),
    "wide": (
        lambda: orders()[WIDE],
        lambda: _wide(real_amplitudes(26, reps=1, entanglement="linear")),
    ),
    "wide_layered": (tables.gauges, lambda: _wide("layered", depth=1)),
    "on_chip": (lambda: orders()[FEW], lambda: QuantumSynthesizer(optimize_for=_line())),
    "sequences": (stored_cohort, lambda: qtabq.SequenceSynthesizer(subject="patient", time="day")),
    "balances": (tables.ledger, lambda: qtabq.SequenceSynthesizer(subject="account")),
    "kmeans": (lambda: orders()[MIXED], lambda: qtabq.QuantumKMeans(3)),
}


def answers(model, table):
    """What a model says of its table's first rows, which every later release must say too."""
    answer = model.predict if isinstance(model, qtabq.QuantumKMeans) else model.score_samples
    return answer(table)[:20].tolist()


def _model(name):
    table, model = (make() for make in MODELS[name])
    model.set_params(random_state=0).fit(table).save(FOLDER / f"{name}.qtabq")
    (FOLDER / f"{name}.json").write_text(json.dumps(answers(model, table)) + "\n")


def database():
    with tempfile.TemporaryDirectory() as scratch:  # so that it has SQL's types
        qtabq.write_database(shop(60), Path(scratch, "shop.db"))
        real = qtabq.read_database(Path(scratch, "shop.db"))
    tables = real.structure.tables
    tables["customers"] = replace(tables["customers"], checks=("email LIKE '%.test'",))
    model = qtabq.RelationalSynthesizer(reference="categories", random_state=0)
    model.fit(real).save(FOLDER / "database.qtabq")


def learned_noise():
    chip = Device("line", num_qubits=2)
    chip = chip.replace(actual_noise=chip.noise.replace(readout=(0.01, 0.1)))
    found = qtabq.learn_noise(qtabq.Ansatz.layered("n1"), chip, angles=[1.0], random_state=0)
    found.save(FOLDER / "learned_noise.qtabq")


def checkpoint():
    (FOLDER / "checkpoint.qtabq").unlink(missing_ok=True)
    tables.gan(FOLDER / "checkpoint.qtabq", 5).fit(orders()[FEW]).save(FOLDER / "qgan.qtabq")


def home():
    """A journal with a dry run, and a job that was billed in resource units."""
    shutil.rmtree(FOLDER / "home", ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, stand_in(Path(scratch)) as ibm:
        device = ibm.device(max_resource_units=3)
        device.dry_run(coins(4), [1.0] * 4, 50)
        device.run(coins(4), [1.0] * 4, 50, random_state=0)
        qtabq.list_jobs("test", refresh=True)
        others = shutil.ignore_patterns("*.lock", "locks")
        shutil.copytree(Path(scratch, "runs"), FOLDER / "home" / "runs", ignore=others)


def studies():
    shutil.rmtree(store := FOLDER / "studies", ignore_errors=True)
    table = orders()[FEW]
    model = QuantumSynthesizer(optimize_for=_line(), random_state=0).fit(table)
    qtabq.noise_study(model, table, {"drift": [0.5]}, device=_line(), seeds=1, store=store)
    qtabq.sweep(QuantumSynthesizer(), table, {"private": [True]}, seeds=1, store=store)


if __name__ == "__main__":
    warnings.simplefilter("ignore", qtabq.QtabqWarning)
    others = {each.__name__: each for each in (database, learned_noise, checkpoint, home, studies)}
    for name in sys.argv[1:] or [*MODELS, *others]:
        if name in MODELS:
            _model(name)
        else:
            others[name]()
