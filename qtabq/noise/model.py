"""A chip's noise as a small value, to scale, switch off by source, or build from rates.

Channels are superoperators in Qiskit's column-stacking order. They follow Aer's device model:
after each gate, depolarising error and then relaxation for the gate's duration.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, lru_cache
from itertools import permutations
from numbers import Real
from typing import Any

import numpy as np

from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.noise.chip import Chip, Sites, arity
from qtabq.noise.rates import (
    ByQubit,
    PairRates,
    QubitRates,
    Site,
    as_table,
    check_rates,
    mapped,
    refuse_elsewhere,
    refuse_missed,
    with_coherence,
    with_gate_rate,
)
from qtabq.storage import added, fingerprint, storable

UNCALIBRATED = ("zz", "detuning", "correlated_readout")  # by site, and in no chip's calibration
SOURCES = ("one_qubit", "two_qubit", "relaxation", "readout", "over_rotation", *UNCALIBRATED)
RATES: tuple[str, ...] = ("one_qubit", "two_qubit", "t1", "t2", "readout", "over_rotation")
RATES += UNCALIBRATED


NO_GATES = ("rz", "measure")  # neither has a gate's error
_GONE_BAD = 10.0  # times its errors: it takes a good qubit to the worst few of an IBM chip


@storable
@dataclass(frozen=True, repr=False)
class Noise:
    """Error rates by qubit and by gate.

    Start from `Noise.uniform` or from a device's `noise`, and change it with `scaled`, `without`
    and `replace`. In every table the key None stands for all other qubits.

    Parameters
    ----------
    gates : dict, default={}
        For each gate's name, or "one_qubit" and "two_qubit" for all other gates, a dict from
        qubits to the average infidelity that depolarising adds and the duration in seconds.
    coherence : dict, default={}
        T1 and T2 in seconds, by qubit. Qubits relax during gates and while they wait.
    readout : dict, default={}
        P(read 1 | 0) and P(read 0 | 1), by qubit.
    over_rotation : float, default=0.0
        Every gate but `rz` turns too far by this share of its angle.
    zz : float or dict, default=0.0
        The hertz by which a qubit in |1> shifts its neighbour's frequency, at all times. A number
        holds for every coupled pair, and a dict gives it by pair of physical qubits.
    detuning : float or dict, default=0.0
        The standard deviation in hertz of a waiting qubit's frequency, which is constant within
        a shot and drawn anew for the next. A dict gives it by qubit.
    correlated_readout : float or dict, default=0.0
        The chance that the readings of two coupled qubits flip together, on top of `readout`.
        A dict gives it by pair.
    coherent : bool, default=True
        If false, over-rotation, ZZ and detuning are random Pauli errors of the same size, as if
        they were twirled at no cost. That is an approximation, which wide circuits need.

    Raises
    ------
    ValueError
        If a rate is one that no channel can have, such as a T2 above twice T1.

    Examples
    --------
    >>> Noise.uniform(two_qubit=0.01, readout=0.02).scaled(2).without("two_qubit").misread(0)
    (0.04, 0.04)
    """

    gates: dict[str, Sites] = field(default_factory=dict)
    coherence: ByQubit = field(default_factory=dict)
    readout: ByQubit = field(default_factory=dict)
    over_rotation: float = 0.0
    zz: PairRates = added(0.0)  # noqa: RUF009
    detuning: QubitRates = added(0.0)  # noqa: RUF009
    correlated_readout: PairRates = added(0.0)  # noqa: RUF009
    coherent: bool = added(True)

    def __post_init__(self) -> None:
        for name in ("gates", "coherence", "readout"):
            table = getattr(self, name)
            if not isinstance(table, dict) or any(isinstance(x, Real) for x in table.values()):
                raise TypeError(
                    f"{name} must be a dict of the form that help(Noise) describes; got {table!r}. "
                    "For one rate everywhere, use Noise.uniform, as in Noise.uniform(readout=0.05)."
                )
        for name, sites in self.gates.items():
            for error, seconds in sites.values():
                if not (0 <= error <= _worst(name) and 0 <= seconds < math.inf):
                    raise ValueError(
                        f"{name} needs an error from 0 to {_worst(name):.3g} and a duration of 0 "
                        f"or more; got {error} and {seconds}."
                    )
        for t1, t2 in self.coherence.values():
            if not 0 < t2 <= 2 * t1:
                raise ValueError(f"Coherence needs 0 < t2 <= 2 t1; got t1={t1}, t2={t2}.")
        for pair in self.readout.values():
            if len(pair) != 2 or not all(0 <= error <= 1 for error in pair):
                raise ValueError(f"Readout errors are two chances from 0 to 1; got {pair}.")
        boolean("coherent", self.coherent)
        if not math.isfinite(self.over_rotation):
            raise ValueError(f"over_rotation must be finite; got {self.over_rotation}.")
        check_rates("zz", self.zz, 2, -math.inf, math.inf, "a finite frequency in hertz")
        check_rates(
            "detuning", self.detuning, 1, 0, math.inf, "a finite number of hertz, 0 or more"
        )
        check_rates("correlated_readout", self.correlated_readout, 2, 0, 1, "a chance from 0 to 1")

    def __repr__(self) -> str:
        found: dict[str, list[float]] = {"one_qubit": [], "two_qubit": []}
        for name, sites in self.gates.items():
            if name not in NO_GATES:
                found[SOURCES[gate_size(name) - 1]] += [error for error, _ in sites.values()]
        found["t1"], found["t2"] = ([pair[i] for pair in self.coherence.values()] for i in (0, 1))
        found["readout"] = [sum(pair) / 2 for pair in self.readout.values()]
        found |= {name: [*as_table(getattr(self, name)).values()] for name in self.uncalibrated}
        medians = "".join(f"{name}={np.median(v):.3g}, " for name, v in found.items() if v)
        mode = "" if self.coherent else ", coherent=False"
        return f"<Noise: median {medians}over_rotation={self.over_rotation:g}{mode}>"

    @cached_property
    def key(self) -> str:
        """A hash that is the same in every process."""
        return fingerprint(self)

    @property
    def uncalibrated(self) -> list[str]:
        """Those of "zz", "detuning" and "correlated_readout" that are present."""
        return [name for name in UNCALIBRATED if any(as_table(getattr(self, name)).values())]

    @property
    def idle_phases(self) -> bool:
        """Whether there is ZZ or detuning, which dynamical decoupling can echo."""
        return not {"zz", "detuning"}.isdisjoint(self.uncalibrated)

    @property
    def has_coherent_errors(self) -> bool:
        """Whether there is over-rotation, ZZ or detuning, for which `coherent` matters."""
        return bool(self.over_rotation) or self.idle_phases

    @classmethod
    def uniform(
        cls,
        *,
        one_qubit: float = 0.0,
        two_qubit: float = 0.0,
        t1: float = math.inf,
        t2: float | None = None,
        readout: float | tuple[float, float] = 0.0,
        over_rotation: float = 0.0,
        zz: float = 0.0,
        detuning: float = 0.0,
        correlated_readout: float = 0.0,
        one_qubit_seconds: float = 32e-9,
        two_qubit_seconds: float = 80e-9,
    ) -> "Noise":
        """Give every qubit the same rates.

        Parameters
        ----------
        one_qubit, two_qubit : float, default=0.0
            The average gate infidelity from depolarising, on top of relaxation.
        t1 : float, default=inf
            The relaxation time in seconds.
        t2 : float, optional
            The coherence time in seconds. By default it is twice `t1`: no pure dephasing.
        readout : float or (float, float), default=0.0
            The chance of a wrong reading, or P(read 1 | 0) and P(read 0 | 1).
        over_rotation : float, default=0.0
            Every gate but `rz` turns too far by this share of its angle.
        zz : float, default=0.0
            The ZZ interaction of every coupled pair, in hertz.
        detuning : float, default=0.0
            The standard deviation of each qubit's frequency from shot to shot, in hertz.
        correlated_readout : float, default=0.0
            The chance that the readings of two coupled qubits flip together.
        one_qubit_seconds : float, default=32e-9
            The duration of a one-qubit gate.
        two_qubit_seconds : float, default=80e-9
            The duration of a two-qubit gate.

        Returns
        -------
        Noise

        Examples
        --------
        >>> Noise.uniform(readout=(0.01, 0.03)).misread(7)
        (0.01, 0.03)
        """
        numbers = {"one_qubit": one_qubit, "two_qubit": two_qubit, "t1": t1, "t2": t2}
        for name, value in numbers.items():
            if not isinstance(value, Real) and (name, value) != ("t2", None):
                raise TypeError(
                    f"{name} must be one number; got {value!r}. Values by qubit go into the "
                    "tables gates= and coherence=, which help(Noise) describes."
                )
        gates: dict[str, Sites] = {
            "one_qubit": {None: (one_qubit, one_qubit_seconds)},
            "two_qubit": {None: (two_qubit, two_qubit_seconds)},
            "rz": {None: (0.0, 0.0)},
            "measure": {None: (0.0, 0.0)},
        }
        zero, one = np.broadcast_to(readout, 2).tolist()
        coherence = (t1, 2 * t1 if t2 is None else t2)
        others = over_rotation, zz, detuning, correlated_readout
        return cls(gates, {None: coherence}, {None: (zero, one)}, *others)

    @classmethod
    def from_chip(cls, chip: Chip) -> "Noise":
        """Read a calibration. What relaxation leaves unexplained of an error is depolarising."""
        noise = cls({}, dict(enumerate(chip.coherence)), dict(enumerate(chip.readout)))

        def remainder(name: str, qubits: tuple[int, ...], error: float, seconds: float) -> float:
            d = 2 ** len(qubits)
            kept = (math.prod(np.trace(noise.idle(q, seconds)) for q in qubits) / d + 1) / (d + 1)
            excess = min(error, _worst(name)) - (1 - kept)
            if name == "measure" or excess <= 0:
                return 0.0
            return float(min(excess * (d - 1) / (d * kept - 1), _worst(name)))

        gates = {
            name: {
                qubits: (remainder(name, qubits or (0,) * arity(name), error, seconds), seconds)
                for qubits, (error, seconds) in sites.items()
            }
            for name, sites in chip.gates.items()
        }
        return replace(noise, gates=gates)

    def replace(self, **changes: Any) -> "Noise":
        """Return a copy with other values, for instance to add to a calibration.

        Parameters
        ----------
        **changes
            Any parameter of the class or of `Noise.uniform`. The latter are set on every qubit or
            gate, and the other values stay as they are, except that T2 is at most twice T1.

        Returns
        -------
        Noise

        Examples
        --------
        >>> Noise.uniform(readout=0.1).replace(zz={(0, 1): 4e3}, detuning=1e4).detuning
        10000.0
        >>> Noise.uniform(readout=0.1).replace(readout=0.05, two_qubit=0.01).misread(0)
        (0.05, 0.05)
        """
        own = [each.name for each in fields(self)]
        known = [*dict.fromkeys([*RATES, "one_qubit_seconds", "two_qubit_seconds", *own])]
        if unknown := [name for name in changes if name not in known]:
            raise TypeError(f"A Noise has no {unknown[0]!r} to replace. Choose from {known}.")
        rates = {name: changes.pop(name) for name in known if name in changes and name not in own}
        even = Noise.uniform(**rates)  # it checks them, and stands in for gates that are not listed
        if not isinstance(changes.get("readout", {}), dict):
            changes["readout"] = Noise.uniform(readout=changes["readout"]).readout
        noise = replace(self, **changes)
        gates, coherence = noise.gates, noise.coherence
        for size, kind in enumerate(SOURCES[:2], 1):
            error, seconds = rates.get(kind), rates.get(f"{kind}_seconds")
            if error is not None or seconds is not None:
                gates = {name: even.gates[name] for name in (kind, *NO_GATES)} | gates
                gates |= {
                    name: with_gate_rate(sites, even.gates[kind][None], error, seconds)
                    for name, sites in gates.items()
                    if gate_size(name) == size and name not in NO_GATES
                }
        if rates.keys() & {"t1", "t2"}:
            coherence = with_coherence(coherence, rates.get("t1"), rates.get("t2"))
        return replace(noise, gates=gates, coherence=coherence)

    def scaled(self, factor: float, *sources: str) -> "Noise":
        """Multiply error rates by a factor, up to the point of pure noise.

        Parameters
        ----------
        factor : float
            At least 0. Relaxation is scaled by dividing T1 and T2.
        *sources : str
            The sources to scale; by default all. They are "one_qubit", "two_qubit", "relaxation",
            "readout", "over_rotation", "zz", "detuning" and "correlated_readout".

        Returns
        -------
        Noise

        Examples
        --------
        >>> Noise.uniform(readout=0.1).scaled(100, "readout").misread(0)
        (0.5, 0.5)
        """
        if unknown := set(sources) - set(SOURCES):
            raise ValueError(f"Unknown noise source {unknown.pop()!r}. Choose from {SOURCES}.")
        if not 0 <= factor < math.inf:
            raise ValueError(f"The noise factor must be finite and at least 0; got {factor}.")
        return self._times(lambda source, site: factor if source in (sources or SOURCES) else 1.0)

    def drifted(
        self,
        spread: float = 0.5,
        *,
        bad_qubits: int | Iterable[int] = 0,
        qubits: Iterable[int] | None = None,
        random_state: RandomState = None,
    ) -> "Noise":
        """Draw the noise of a chip that has drifted since its calibration.

        Each source of noise, on each qubit and coupler, is multiplied by a factor of its own.

        Parameters
        ----------
        spread : float, default=0.5
            The standard deviation of the factors' logarithms. Their median is 1.
        bad_qubits : int or sequence of int, default=0
            These qubits, or so many at random, get ten times their errors, as do their couplers.
        qubits : sequence of int, optional
            The qubits to draw bad ones from. By default they are all that have rates of their
            own. Rates that are given for all qubits at once drift only on these.
        random_state : int or numpy.random.Generator, optional
            Makes the draw repeatable.

        Returns
        -------
        Noise

        Examples
        --------
        >>> noise = Noise.uniform(readout=0.01).drifted(0, bad_qubits=[1], qubits=range(3))
        >>> noise.misread(0), noise.misread(1)
        ((0.01, 0.01), (0.1, 0.1))
        """
        if not (isinstance(spread, Real) and 0 <= spread <= math.log(_GONE_BAD)):
            raise ValueError(f"spread must be from 0 to 2.3, a factor of ten; got {spread!r}.")
        listed = {*self.coherence, *self.readout} if qubits is None else {*qubits}
        own, rng = sorted(q for q in listed if q is not None), random_generator(random_state)
        if not own:
            raise ValueError("This noise is the same on all qubits. Say which drift, by qubits=.")
        if isinstance(bad_qubits, Iterable):
            bad = {whole_number("a bad qubit", qubit, 0) for qubit in bad_qubits}
        elif whole_number("bad_qubits", bad_qubits, 0) > len(own):
            raise ValueError(f"bad_qubits is {bad_qubits}, but there are only {len(own)} qubits.")
        else:
            bad = set(rng.choice(own, bad_qubits, replace=False).tolist())

        @cache
        def factor(source: str, site: frozenset[int]) -> float:
            drawn = math.exp(spread * rng.standard_normal()) if site else 1.0
            return drawn if bad.isdisjoint(site) else drawn * _GONE_BAD

        return self._spelled_out(sorted({*own, *bad}))._times(factor)

    def without(self, source: str, *more: str) -> "Noise":
        """Switch off sources of noise.

        Parameters
        ----------
        source, *more : str
            The sources whose rates become zero, named as for `scaled`. Gates keep their durations.

        Returns
        -------
        Noise

        Examples
        --------
        >>> Noise.uniform(readout=0.1).without("readout").misread(0)
        (0.0, 0.0)
        """
        return self.scaled(0.0, source, *more)

    def check_touches(self, sites: list[Site]) -> None:
        """Refuse tables, such as another chip's, that leave out all of a circuit's gates."""
        erring = [name for name, own in self.gates.items() if any(e for e, _ in own.values())]
        listed = [(name, gate_size(name)) for name in erring]
        listed += [("measure", 1)] * any(map(any, self.readout.values()))
        refuse_missed(listed, self._covers, sites)
        for name in self.uncalibrated:
            refuse_elsewhere(name, getattr(self, name), {q for _, qubits in sites for q in qubits})

    def error(self, name: str, qubits: tuple[int, ...]) -> float:
        """Return the average infidelity that depolarising adds to a gate."""
        return self._site(name, qubits)[0]

    def infidelity(self, name: str, qubits: tuple[int, ...]) -> float:
        """Return the average infidelity of a gate's `channel`, relaxation included."""
        (error, seconds), d = self._site(name, qubits), 2 ** len(qubits)
        traces = (
            1 + math.exp(-seconds / t1) + 2 * math.exp(-seconds / t2)
            for t1, t2 in map(self.times, qubits)
        )
        mixed = error * d / (d - 1)
        return (d - ((1 - mixed) * math.prod(traces) + mixed) / d) / (d + 1)

    def duration(self, name: str, qubits: tuple[int, ...]) -> float:
        """Return an instruction's seconds."""
        return self._site(name, qubits)[1]

    def misread(self, qubit: int) -> tuple[float, float]:
        """Return P(read 1 | 0) and P(read 0 | 1)."""
        return self.readout.get(qubit) or self.readout.get(None, (0.0, 0.0))

    def times(self, qubit: int) -> tuple[float, float]:
        """Return T1 and T2."""
        return self.coherence.get(qubit) or self.coherence.get(None, (math.inf, math.inf))

    def idle(self, qubit: int, seconds: float) -> np.ndarray:
        """Return the superoperator of a wait."""
        t1, t2 = self.times(qubit)
        excited, phase = math.exp(-seconds / t1), math.exp(-seconds / t2)
        channel = np.diag([1.0, phase, phase, excited])
        channel[0, 3] = 1 - excited
        return channel

    def channel(self, name: str, qubits: tuple[int, ...]) -> np.ndarray:
        """Return the error that follows a gate, or comes before a measurement."""
        if name == "measure":  # decay during readout is part of the readout error
            return np.eye(4)
        error, seconds = self._site(name, qubits)
        d = 2 ** len(qubits)
        mixed, identity = error * d / (d - 1), np.eye(d).ravel()
        depolarising = (1 - mixed) * np.eye(d * d) + mixed / d * np.outer(identity, identity)
        decay = [self.idle(q, seconds) for q in qubits]
        return (side_by_side(*decay) if d == 4 else decay[0]) @ depolarising

    def _times(self, factor: Callable[[str, frozenset[int]], float]) -> "Noise":
        """Multiply each rate by the factor of its source and qubits, which are none under None."""

        def by(source: str, key: Any) -> float:
            qubits = key if isinstance(key, tuple) else () if key is None else (key,)
            return factor(source, frozenset(qubits))

        def grown(error: float, source: str, key: Any, ceiling: float = 0.5) -> float:
            return min(error * by(source, key), max(error, ceiling))

        def gate(name: str, key: Any, error: float) -> float:
            return grown(error, SOURCES[gate_size(name) - 1], key, 1 - 0.5 ** gate_size(name))

        def times(key: int | None, t1: float, t2: float) -> tuple[float, float]:
            slower = 1 / by("relaxation", key) if by("relaxation", key) else math.inf
            return t1 * slower, t2 * slower

        return Noise(
            {
                name: {key: (gate(name, key, error), time) for key, (error, time) in sites.items()}
                for name, sites in self.gates.items()
            },
            {key: times(key, *pair) for key, pair in self.coherence.items()},
            {
                key: (grown(zero, "readout", key), grown(one, "readout", key))
                for key, (zero, one) in self.readout.items()
            },
            self.over_rotation * by("over_rotation", None),
            mapped(self.zz, lambda key, hertz: hertz * by("zz", key)),
            mapped(self.detuning, lambda key, hertz: hertz * by("detuning", key)),
            mapped(self.correlated_readout, lambda key, p: grown(p, "correlated_readout", key)),
            self.coherent,
        )

    def _spelled_out(self, qubits: list[int]) -> "Noise":
        """Give `qubits` and their pairs the entries that None stands for."""

        def spelled(table: dict, keys: Iterable) -> dict:
            return {**dict.fromkeys(keys, table[None]), **table} if None in table else table

        pairs = (
            site for name, sites in self.gates.items() if gate_size(name) == 2 for site in sites
        )
        couplers = sorted({(min(pair), max(pair)) for pair in pairs if pair})

        def on_couplers(rates: PairRates) -> PairRates:
            table = as_table(rates)
            return spelled(table, (p for p in couplers if p[::-1] not in table)) if rates else rates

        return Noise(
            {
                name: spelled(sites, permutations(qubits, gate_size(name)))
                for name, sites in self.gates.items()
            },
            spelled(self.coherence, qubits),
            spelled(self.readout, qubits),
            self.over_rotation,
            on_couplers(self.zz),
            self.detuning and spelled(as_table(self.detuning), qubits),
            on_couplers(self.correlated_readout),
            self.coherent,
        )

    def _site(self, name: str, qubits: tuple[int, ...]) -> tuple[float, float]:
        return self._listed(name, qubits) or (0.0, 0.0)

    def _listed(self, name: str, qubits: tuple[int, ...]) -> tuple[float, float] | None:
        sites = self.gates.get(name) or self.gates.get(SOURCES[len(qubits) - 1], {})
        return sites.get(qubits) or sites.get(None)

    def _covers(self, name: str, qubits: tuple[int, ...]) -> bool:
        if name == "measure":
            return qubits[0] in self.readout or None in self.readout
        return self._listed(name, qubits) is not None


@lru_cache(maxsize=16)
def calibrated_noise(chip: Chip) -> Noise:
    return Noise.from_chip(chip)


def side_by_side(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Join one-qubit channels (..., 4, 4) into a channel on both qubits (..., 16, 16)."""
    low = first.reshape(*first.shape[:-2], 1, 2, 1, 2, 1, 2, 1, 2)
    high = second.reshape(*second.shape[:-2], 2, 1, 2, 1, 2, 1, 2, 1)
    both = low * high
    return both.reshape(*both.shape[:-8], 16, 16)


def gate_size(name: str) -> int:
    return SOURCES.index(name) + 1 if name in SOURCES else arity(name)


def _worst(name: str) -> float:
    d = 2 ** gate_size(name)
    return d / (d + 1)
