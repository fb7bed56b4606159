"""Put a feed-forward plan on a chip: its readout, its qubits, its timing and IBM's limit."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from qiskit.circuit import IfElseOp, Instruction, Measure, Reset
from qiskit.transpiler import InstructionProperties, Target

from qtabq.circuits.feed_forward import FeedForwardPlan
from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.compiling.schedule import Durations
from qtabq.noise.chip import DEAD, Chip

# IBM says that a job holds about 2,400 broadcasts of one bit, or 300 of 60 bits. On the line
# through those two points, a broadcast takes this many bits of memory besides its own.
_BROADCAST_OVERHEAD = (300 * 60 - 2400) / (2400 - 300)
_BROADCAST_MEMORY = 2400 * (_BROADCAST_OVERHEAD + 1)


@lru_cache(maxsize=16)
def for_feed_forward(chip: Chip, use_measure_2: bool) -> Chip:
    """Return the chip with the readout that feed-forward uses: `measure_2`'s, if it has that."""
    calibrated = chip.num_qubits and chip.dynamic is not None
    needed = {"rz", "sx", *(("if_else", "reset") if calibrated else ())}
    if lacking := needed - {*chip.gates, *(chip.dynamic or ())}:
        raise ValueError(
            f"Feed-forward needs {', '.join(sorted(lacking))}, which {chip.name} lacks. Use "
            "another profile, or a chip such as 'fake_boston'."
        )
    if chip.dynamic is None or (sites := chip.dynamic.get("measure_2")) is None:
        return chip
    if not use_measure_2:
        return replace(chip, dynamic={k: v for k, v in chip.dynamic.items() if k != "measure_2"})
    errors = (min(sites.get((q,), (1.0,))[0], 0.5) for q in range(len(chip.readout)))
    readout = tuple((error, error) for error in errors)
    return replace(chip, gates=chip.gates | {"measure": sites}, readout=readout)


def measurement(chip: Chip) -> Instruction:
    if "measure_2" not in (chip.dynamic or ()):
        return Measure()
    from qiskit_ibm_runtime.circuit import MidCircuitMeasure

    return MidCircuitMeasure()


def dynamic_target(chip: Chip) -> Target:
    """Return the chip's target, with the instructions of dynamic circuits."""
    target = chip.target()
    target.add_instruction(IfElseOp, name="if_else")
    for instruction in (Reset(), measurement(chip)):
        if instruction.name not in target:
            sites = (chip.dynamic or {}).get(instruction.name, {None: (0.0, 0.0)})
            known = {on: InstructionProperties(time, error) for on, (error, time) in sites.items()}
            target.add_instruction(instruction, known)
    return target


def choose_qubits(plan: FeedForwardPlan, chip: Chip, profile: Profile) -> tuple[int, ...]:
    """Return the best-read qubits, no more than there are stages. Stages take them in turn."""
    if chip.num_qubits is None:
        return tuple(range(len(plan.stages)))
    limits, misread = profile.layout, np.mean(chip.readout, axis=1)
    coherence = np.min(chip.coherence, axis=1)
    gate = np.array([chip.site("sx", (q,))[0] for q in range(chip.num_qubits)])
    alive = np.maximum(misread, gate) < DEAD
    if not alive.any():
        raise TooLargeError(f"{chip.name} has no working qubit. Use another chip.")
    good = alive & (np.maximum(misread, gate) <= limits.max_readout_error)
    good &= coherence >= limits.min_coherence_us * 1e-6
    usable = np.flatnonzero(good if good.any() else alive)
    turns = -(-len(plan.stages) // len(usable))
    count = -(-len(plan.stages) // turns)
    # A stage is one reading and, at the least, one rotation of two SX gates.
    chosen = usable[np.argsort((misread + 2 * gate)[usable], kind="stable")[:count]]
    # A qubit waits through the tests of its stages, so the most tests get the longest coherence.
    tests = np.bincount(np.arange(len(plan.stages)) % count, [s.num_tests for s in plan.stages])
    by_coherence = chosen[np.argsort(coherence[chosen], kind="stable")]
    return tuple(by_coherence[np.argsort(tests, kind="stable").argsort()].tolist())


@dataclass(frozen=True, eq=False)
class PlacedPlan:
    """A plan whose stages take the qubits of `layout` in turn. An `if` takes `latency` seconds."""

    plan: FeedForwardPlan
    chip: Chip
    layout: tuple[int, ...]
    latency: float

    def qubit_of(self, stage: int) -> int:
        return self.layout[stage % len(self.layout)]

    def stage_seconds(self, duration: Durations) -> np.ndarray:
        """Return how long each stage takes. An `if` takes its gates' time too, met or not."""
        stages, resets, seconds = self.plan.stages, (self.chip.dynamic or {}).get("reset", {}), []
        for index, stage in enumerate(stages):
            qubit = (self.qubit_of(index),)
            reading = duration("measure", qubit)
            own = stage.num_tests * self.latency + 2 * len(stage.rotations) * duration("sx", qubit)
            if index + len(self.layout) < len(stages):
                own += resets.get(qubit, (0.0, 0.0))[1] or reading  # a reset measures, then flips
            seconds.append(own + reading)
        return np.array(seconds)


def broadcast_shares(plan: FeedForwardPlan) -> tuple[float, float]:
    """Return the share of a job's memory for broadcasts that one circuit takes, and a worst case.

    IBM says that unchanged bits are not broadcast again, so a test counts, with all its bits,
    only if one of them is new. In the worst case that holds only for tests of the very same bits.
    """
    sent: set[int] = set()
    usual = worst = 0.0
    for readings in dict.fromkeys(plan.tested_readings()):
        share = (_BROADCAST_OVERHEAD + len(readings)) / _BROADCAST_MEMORY
        usual, worst = usual + share * (not readings <= sent), worst + share
        sent |= readings
    return round(usual, 9), round(worst, 9)
