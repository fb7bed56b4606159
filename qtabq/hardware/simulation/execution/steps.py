"""What a chip does with a compiled circuit: twirl it, schedule it, decouple it, and read it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from qtabq.hardware.compiling.compiled import Compiled
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.compiling.schedule import Operation, Schedule, Timed
from qtabq.hardware.simulation.execution.idling import decoupled, with_phases
from qtabq.hardware.simulation.execution.readout import Readout
from qtabq.hardware.simulation.execution.twirling import twirled
from qtabq.noise.aer import AerNoise
from qtabq.noise.chip import Chip
from qtabq.noise.model import Noise
from qtabq.noise.rates import on_pairs, on_qubits


@dataclass(frozen=True, eq=False)
class Execution:
    """A chip under one noise, with the scheduling, twirling and decoupling of `profile`."""

    chip: Chip
    noise: Noise | AerNoise
    profile: Profile

    def check_noise(self, compiled: Compiled) -> None:
        """Raise if the noise would miss the circuit."""
        if not compiled.is_derived:
            self.noise.check_touches(compiled.sites)

    def readout(self, compiled: Compiled) -> Readout:
        return Readout(self.noise, compiled.measured, self.chip, self.profile.twirling.measure)

    def steps(self, compiled: Compiled) -> tuple[list[Operation], float]:
        """Return everything that happens to the qubits in a shot, and the shot's seconds."""
        method, noise = self.profile.scheduling.method, self.noise
        if self._twirls:
            steps = self._twirled(compiled)
            schedule = Schedule(steps, range(len(steps)), method, noise.duration)
        else:
            steps, schedule = compiled.steps, compiled.schedule(method, noise.duration)
        timed = list(schedule.timed(steps))
        if not self._adds_only_waits:
            timed = self._with_whole_waits(timed)
        timed = [each for each in timed if each.step.name != "barrier"]
        if not noise.idle_phases:
            return [each.step for each in timed], schedule.seconds
        used = {qubit for _, qubits in compiled.sites for qubit in qubits}
        rates = on_pairs(noise.zz, used, self.chip), on_qubits(noise.detuning, used)
        steps = with_phases(timed, *rates)
        if not noise.coherent:
            phases = ("phase", "detuning")
            steps = [s._replace(twirled=True) if s.name in phases else s for s in steps]
        return steps, schedule.seconds

    def counted_steps(self, compiled: Compiled) -> tuple[Counter[Operation], float]:
        """Like `steps`, but count them without their gates, which is quick for millions."""
        if not self._adds_only_waits:
            steps, seconds = self.steps(compiled)
            return Counter(step._replace(gate=None, slots=()) for step in steps), seconds
        kinds = zip(compiled.kinds, np.bincount(compiled.order).tolist(), strict=True)
        counts = Counter({kind: count for kind, count in kinds if kind.name != "barrier"})
        schedule = compiled.schedule(self.profile.scheduling.method, self.noise.duration)
        _, qubits, waits = schedule.waits
        # Waits that differ by rounding alone count as one kind.
        idle = Counter(zip(qubits.tolist(), waits.round(13).tolist(), strict=True))
        counts.update({Operation("delay", (q,), wait=wait): n for (q, wait), n in idle.items()})
        return counts, schedule.seconds

    @property
    def _adds_only_waits(self) -> bool:
        decouples = self.profile.dynamical_decoupling.enable
        return not (self._twirls or decouples or self.noise.idle_phases)

    @property
    def _twirls(self) -> bool:
        return self.profile.twirling.gates or self.profile.twirling.measure

    def _twirled(self, compiled: Compiled) -> list[Operation]:
        steps = twirled(compiled, self.profile.twirling.gates, self.profile.twirling.measure)
        if not compiled.is_derived:
            kinds = {step[:2] for step in steps if not step.ideal and step.name != "barrier"}
            try:
                self.noise.check_touches(sorted(kinds))
            except ValueError as error:
                raise ValueError(f"Twirling writes one-qubit gates with sx. {error}") from None
        return steps

    def _with_whole_waits(self, timed: list[Timed]) -> list[Timed]:
        """Join the delays that follow each other, and decouple and twirl the waits."""
        result: list[Timed] = []
        latest: dict[int, int] = {}  # the place of each qubit's last step
        waits, in_frame = [], set[int]()
        for each in timed:
            step, place = each.step, latest.get(min(each.step.qubits, default=-1))
            if step.name != "delay":
                in_frame.update(step.qubits if step.twirled else ())
            elif place is not None and (earlier := result[place]).step.name == "delay":
                seconds = earlier.seconds + each.seconds
                result[place] = Timed(earlier.start, seconds, earlier.step._replace(wait=seconds))
                continue
            else:
                each = each._replace(step=step._replace(twirled=step.qubits[0] in in_frame))
                waits += [len(result)] * (place is not None)  # a fresh qubit is left alone
            latest |= dict.fromkeys(step.qubits, len(result))
            result.append(each)
        decoupling = self.profile.dynamical_decoupling
        for place in waits if decoupling.enable else ():
            result[place] = decoupled(result[place], decoupling.sequence, self.noise.duration)
        return result
