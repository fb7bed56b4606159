import subprocess
import sys

import numpy as np
import pandas as pd
from qiskit.circuit import Delay
from qiskit_aer.noise import NoiseModel, ReadoutError, RelaxationNoisePass, depolarizing_error

from qtabq import Ansatz, Device, Noise, Numeric, QuantumKMeans, TabularQGAN
from qtabq.studies.runner.identity import digest


def aer_model(error=0.01, gate="cz", readout=0.0, t1=None):
    model = NoiseModel(["rz", "sx", "cz"])
    model.add_all_qubit_quantum_error(depolarizing_error(error, 2), gate)
    model.add_all_qubit_readout_error(ReadoutError([[1 - readout, readout], [0.1, 0.9]]))
    if t1:
        model._custom_noise_passes.append(RelaxationNoisePass([t1], [t1], op_types=Delay))
    return model


def different_things():
    columns = [
        [1, 2],
        [2, 1],
        [1.0, 2.0],
        [1.0, 2.0 + 1e-15],
        ["1", "2"],
        [1, "2"],
        ["1", None],
        pd.array([1, 2], "Int64"),
        pd.Categorical(["1", "2"]),
        pd.Categorical(["1", "2"], ["2", "1"]),
        pd.to_datetime([1, 2]),
        pd.to_datetime([1, 2], utc=True),
    ]
    noises = [Noise.uniform(readout=0.1), Noise.uniform(readout=(0.1, 0.2)), Noise.uniform(t1=1)]
    noises += [aer_model(), aer_model(0.02), aer_model(gate="cx"), aer_model(readout=0.1)]
    noises += [aer_model(t1=1e-4), aer_model(t1=2e-4)]
    return [
        *(pd.DataFrame({"a": column}) for column in columns),
        pd.DataFrame({"b": [1, 2]}),
        np.array([[1], [2]]),
        *(Device("aer", noise=noise) for noise in [None, *noises]),
        *(Device("line", num_qubits=n) for n in (4, 5)),
        Device("line", num_qubits=4, layout=[1, 0]),
        Device("line", num_qubits=4, profile="heron_fractional"),
        TabularQGAN(),
        TabularQGAN(depth=2),
        TabularQGAN(batch_size=1),
        TabularQGAN(batch_size=1.0),
        TabularQGAN(device=Device()),
        *(TabularQGAN(columns={"a": Numeric(bits=bits)}) for bits in (2, 3)),
        *(TabularQGAN(ansatz=Ansatz.layered("c3", wiring=w)) for w in ("star", "chain")),
        *(QuantumKMeans(1, init=np.full((1, 2), x)) for x in (0.0, 1.0)),
    ]


def test_whatever_can_change_a_result_changes_the_digest_in_any_process():
    digests = [digest(thing) for thing in different_things()]
    assert len(set(digests)) == len(digests)
    code = (
        "from tests.studies.runner.test_identity import *; print(*map(digest, different_things()))"
    )
    root = __file__.rpartition("tests")[0]
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
        == digests
    )


def test_what_changes_no_result_keeps_the_digest():
    assert digest(TabularQGAN(progress=False, random_state=3)) == digest(TabularQGAN())
    assert digest(pd.DataFrame({"a": [1]}, index=[7])) == digest(pd.DataFrame({"a": [1]}))
