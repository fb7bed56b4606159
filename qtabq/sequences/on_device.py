"""Draw histories from a device's shots: each step is one request, with a row of angles each."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from qtabq.mitigation.forecast import NoisyCircuitError, NoisyCircuitWarning, PredictedShots
from qtabq.mitigation.invalid_shots import guess_invalid
from qtabq.model.given import ConditionalModel
from qtabq.model.model import Model
from qtabq.notices import warn
from qtabq.sequences.children import ChildModel

if TYPE_CHECKING:
    from qtabq.circuits import Program
    from qtabq.hardware import Device

Plan = list[tuple["Program", list[tuple[int, int]]]]
"""Programs, each with its calls as (rows, shots)."""

_SPARE_SHOTS = 8  # if half of the shots are valid, all of a row's are broken once in 256 rows
_PROBES, _PROBE_SHOTS = 3, 4_000  # chance then moves a qubit's share of ones by under 0.01


@dataclass
class DeviceDraw:
    """A `Draw` that takes `shots` for each row, and keeps the first valid one.

    Where none is valid, chance alone mends the broken registers, and `repaired` counts that.
    """

    device: "Device"
    shots: int | None = None
    rows: int = 0
    repaired: int = 0
    taken: int = 0
    job_ids: list[str] = field(default_factory=list)

    def __call__(
        self, model: ConditionalModel, given: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if not len(given) or not model.folded.num_qubits:
            return np.zeros((len(given), len(model.schema.registers)), np.int64)
        angles, shots = model.folded_angles(given), self.shots_for(model)
        circuit = Model(model.schema, model.folded, angles[0])
        result = self.device.run(
            circuit.program(), angles, shots, random_state=int(rng.integers(1 << 62))
        )
        bits, valid = guess_invalid(circuit, result.bits.reshape(len(given) * shots, -1), rng)
        chosen = shots * np.arange(len(given)) + valid.reshape(-1, shots).argmax(axis=1)
        self.rows += len(given)
        self.repaired += int((~valid[chosen]).sum())
        self.taken += len(bits)
        self.job_ids += result.job_ids
        return model.folded.to_values(bits[chosen])

    def plan(self, children: ChildModel, parents: int, most: int) -> Plan:
        """Return the calls that are made if every one of the `parents` has the `most` rows."""
        from qtabq.circuits import AnsatzProgram

        steps = (children.first, min(most, 1)), (children.later, most - 1)
        return [
            (AnsatzProgram(step.model.folded), [(parents, self.shots_for(step.model))] * count)
            for step, count in steps
            if step is not None and step.model.folded.num_qubits and count > 0 and parents
        ]

    def check_noise(self, model: ConditionalModel, given: np.ndarray, *, allow_noisy: bool) -> None:
        """Refuse a circuit that noise moves half as far as its `given` values do.

        Its rows would then be nearer to rows dealt at random to subjects than to the model's.
        """
        if not model.folded.num_qubits or not len(given):
            return
        rng = np.random.default_rng(0)  # a replay must decide alike

        def ones(rows: np.ndarray) -> np.ndarray:
            drawn = model.draw(rows[np.arange(_PROBE_SHOTS) % len(rows)], rng)
            return model.folded.to_bits(drawn).mean(axis=0)

        overall, noise, signal = ones(given), 0.0, 0.0
        for row in rng.choice(given, (_PROBES, 1)):
            circuit, exact = (
                Model(model.schema, model.folded, model.folded_angles(row)[0]),
                ones(row),
            )
            noisy = PredictedShots.of(circuit, self.device, circuit.angles, _PROBE_SHOTS).bits
            noise += np.abs(noisy.mean(axis=0) - exact).mean()
            signal += np.abs(overall - exact).mean()
        if noise > signal / 2 + _PROBES / np.sqrt(_PROBE_SHOTS):
            message = (
                f"On {self.device.name}, noise is predicted to move a step's qubits by "
                f"{noise / _PROBES:.3f}, and a subject's past by {signal / _PROBES:.3f}, "
                "so the histories would be much like rows dealt at random. Use a profile that "
                "feeds forward, or fit with max_qubits= and max_two_qubit_gates=."
            )
            if not allow_noisy:
                raise NoisyCircuitError(
                    f"{message} Nothing was sent; to send it all the same, pass allow_noisy=True."
                )
            warn(message, NoisyCircuitWarning)

    def attrs(self, subjects: dict[Any, Any]) -> dict[str, Any]:
        """Return the record of a whole sample, from that of the request for its `subjects`."""
        return {name: subjects[name] for name in ("note",) if name in subjects} | {
            "backend": self.device.name,
            "job_ids": [*subjects.get("job_ids", ()), *self.job_ids],
            "shots": subjects.get("shots", 0) + self.taken,
            "repaired_share": self.repaired / max(self.rows, 1),
        }

    def shots_for(self, model: ConditionalModel) -> int:
        can_break = not self.device.feed_forward and any(r.one_hot for r in model.folded.registers)
        return self.shots or (_SPARE_SHOTS if can_break else 1)
