"""The circuits that Runtime's own client sends, and a plain simulation of their coherent errors."""

import numpy as np
from qiskit.circuit import Delay
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Operator
from qiskit.transpiler import PassManager
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDelay
from qiskit_ibm_runtime.executor_sampler.prepare import prepare
from qiskit_ibm_runtime.options_models.sampler import SamplerOptions

from qtabq.hardware import SOURCES, Device
from qtabq.hardware.ibm.sending import profile_options

LINE = [[0, 1], [1, 0], [1, 2], [2, 1], [2, 3], [3, 2]]
CHIP = GenericBackendV2(4, ["cz", "sx", "x", "rz"], coupling_map=LINE, seed=1)
CLEAN = Device(CHIP).noise.without(*SOURCES)  # it keeps the chip's uneven durations


def sent(device, backend, program, row, draws=1):
    """Return the scheduled circuit, rows of its parameters, and the flips that undo twirling."""
    options, isa = SamplerOptions(**profile_options(device.profile)), device.compile(program, row)
    (item,) = prepare([isa], options, shots=64, backend=backend)[0].items
    target = backend.target
    timed = PassManager([ALAPScheduleAnalysis(target=target), PadDelay(target=target)])
    values, flips = np.zeros((1, 0)), np.zeros((draws, isa.num_clbits), int)
    if hasattr(item, "samplex"):
        drawn = item.samplex.sample(item.samplex_arguments, num_randomizations=draws, rng=0)
        values = drawn["parameter_values"]
        if "measurement_flips.meas" in drawn:
            flips = drawn["measurement_flips.meas"][:, 0].astype(int)
    return timed.run(item.circuit), values, flips


def coherent_outcomes(circuit, values, flips, noise, offsets=0.0):
    """Evolve a state vector on `CHIP` for each row of `values`, from midpoint to midpoint.

    `offsets` (rows, qubits) are the frequencies of the qubits while they wait, in hertz.
    """
    n, target = circuit.num_qubits, CHIP.target
    bit = np.arange(2**n)[:, None] >> np.arange(n) & 1
    pairs = {tuple(sorted(edge)) for edge in LINE}
    both = {pair: bit[:, pair[0]] * bit[:, pair[1]] for pair in pairs}
    rate = 2 * np.pi * noise.zz
    events, read = [], {}
    for item, start in zip(circuit.data, circuit.op_start_times, strict=True):
        on = tuple(circuit.find_bit(q).index for q in item.qubits)
        if item.name == "measure":
            read[circuit.find_bit(item.clbits[0]).index] = on[0]
        elif item.name != "barrier":
            waits = isinstance(item.operation, Delay)
            seconds = item.params[0] * target.dt if waits else target[item.name][on].duration
            events.append(
                (round(start + seconds / target.dt / 2, 3) * target.dt, seconds, on, item)
            )
    offsets = np.broadcast_to(offsets, (len(flips), n))
    state, now = np.tile(np.eye(2**n, dtype=complex)[0], (len(flips), 1)), 0.0
    column = {parameter: i for i, parameter in enumerate(circuit.parameters)}
    for time, seconds, on, item in sorted(events, key=lambda event: event[0]):
        state *= np.exp(-1j * rate * (time - now) * sum(both.values()))
        now, own = time, bit[:, on[0]]
        if item.name == "delay":
            state *= np.exp(-2j * np.pi * seconds * offsets[:, on] * own)
        elif item.name == "rz":
            angle = item.params[0]
            state *= np.exp(1j * (values[:, [column[angle]]] if angle in column else angle) * own)
        elif item.name == "cz":  # calibrated with the pair's own ZZ
            angle = np.pi * (1 + noise.over_rotation) + rate * seconds
            state *= np.exp(1j * angle * both[tuple(sorted(on))])
        else:
            gate = Operator(item.operation).power(1 + noise.over_rotation).data
            state = (gate @ state.reshape(len(state), -1, 2, 1 << on[0])).reshape(state.shape)
    weights = 1 << np.arange(len(read))
    outcomes = (bit[:, [read[c] for c in range(len(read))]] @ weights) ^ (flips @ weights)[:, None]
    return np.bincount(outcomes.ravel(), abs(state.ravel()) ** 2) / len(state)
