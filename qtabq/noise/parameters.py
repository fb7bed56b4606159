"""A `Noise` as a flat vector of parameters, each of which is 0 where there is no such noise."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qtabq.noise.model import NO_GATES, SOURCES, Noise, gate_size
from qtabq.noise.rates import Pair, as_table


class RateKind(NamedTuple):
    """A kind of rate, on sites of `size` qubits. Its parameter is the rate to this `power`.

    The parameter lies between `least` and `most`. One far below `scale` hardly harms a circuit.
    """

    size: int
    scale: float
    most: float
    power: int = 1
    least: float = 0.0


KINDS = {
    "readout_0": RateKind(1, 2e-3, 0.9),  # P(read 1 | 0)
    "readout_1": RateKind(1, 2e-3, 0.9),  # P(read 0 | 1)
    "one_qubit": RateKind(1, 2e-4, 0.4),
    "t1": RateKind(1, 1 / 2e-3, 1 / 1e-6, power=-1),
    "t2": RateKind(1, 1 / 2e-3, 1 / 1e-6, power=-1),
    "detuning": RateKind(1, 4e3**2, 1e6**2, power=2),
    "two_qubit": RateKind(2, 1e-3, 0.7),
    "zz": RateKind(2, 2e4, 1e6, least=-1e6),
    "correlated_readout": RateKind(2, 1e-3, 0.4),
    "over_rotation": RateKind(0, 0.02, 0.5, least=-0.5),
}

_DIGITS = 4  # far finer than shots can tell, and far coarser than two machines' rounding differs


class Rate(NamedTuple):
    """One of `KINDS`, on a qubit, on a pair in its gate's order, or on the whole chip."""

    kind: str
    qubits: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class NoiseParameters:
    """The `rates` of `base` that may vary. Gate errors are those of `sx` and of `entangler`.

    >>> parameters = NoiseParameters.on(Noise.uniform(t1=1e-4), [3], kinds=["readout_1", "t1"])
    >>> parameters.vector().tolist()
    [0.0, 10000.0]
    >>> parameters.noise(np.array([0.05, 1e4])).misread(3)
    (0.0, 0.05)
    """

    base: Noise
    rates: tuple[Rate, ...]
    entangler: str = "cz"

    @classmethod
    def on(
        cls,
        base: Noise,
        qubits: Sequence[int],
        pairs: Sequence[Pair] = (),
        entangler: str = "cz",
        kinds: Iterable[str] = tuple(KINDS),
    ) -> "NoiseParameters":
        """List each of `kinds` on all of its sites."""
        sites: tuple[Sequence[tuple[int, ...]], ...] = [()], [(q,) for q in qubits], pairs
        rates = (Rate(kind, site) for kind in kinds for site in sites[KINDS[kind].size])
        return cls(base, tuple(rates), entangler)

    @cached_property
    def index(self) -> dict[Rate, int]:
        return {rate: position for position, rate in enumerate(self.rates)}

    @cached_property
    def kinds(self) -> np.ndarray:
        return np.array([rate.kind for rate in self.rates])

    def figures(self, name: str) -> np.ndarray:
        """Return one of the fields of `RateKind`, for each parameter."""
        return np.array([getattr(KINDS[rate.kind], name) for rate in self.rates], float)

    def vector(self, noise: Noise | None = None) -> np.ndarray:
        """Return the parameters of `noise`, by default `base`."""
        own = [self._rate(noise or self.base, *rate) for rate in self.rates]
        return np.array(own, float) ** self.figures("power")

    def in_units(self, vector: np.ndarray) -> np.ndarray:
        """Return the rates as `Noise` states them: T1 and T2 in seconds, and detuning in hertz."""
        with np.errstate(divide="ignore"):
            return vector ** (1 / self.figures("power"))

    def noise(self, vector: np.ndarray, *, rounded: bool = False) -> Noise:
        """Return `base` with these parameters. A T2 stops at twice its T1.

        Other gates of a site change by as much as `sx` or the entangler does. With `rounded`, the
        result is the same wherever the vector was computed, and so names the same paid requests.
        """
        base, rates = self.base, self.in_units(vector)
        gates = {name: dict(sites) for name, sites in base.gates.items()}
        coherence, readout = dict(base.coherence), dict(base.readout)
        others: dict[str, Any] = {}
        for position in np.flatnonzero(vector != self._base_vector).tolist():
            (kind, site), rate = self.rates[position], float(rates[position])
            rate = float(f"{rate:.{_DIGITS}g}") if rounded else rate
            if kind in ("readout_0", "readout_1"):
                pair = readout.get(site[0], base.misread(*site))
                readout[site[0]] = (rate, pair[1]) if kind == "readout_0" else (pair[0], rate)
            elif kind in ("t1", "t2"):
                pair = coherence.get(site[0], base.times(*site))
                coherence[site[0]] = (rate, pair[1]) if kind == "t1" else (pair[0], rate)
            elif kind in SOURCES[:2]:
                _add_error(gates, site, rate - self._rate(base, kind, site))
            elif site:
                table = others.setdefault(kind, dict(as_table(getattr(base, kind))))
                table[site[0] if len(site) == 1 else site] = rate
                table.pop(site[::-1], None)
            else:
                others[kind] = rate
        coherence = {qubit: (t1, min(t2, 2 * t1)) for qubit, (t1, t2) in coherence.items()}
        return replace(base, gates=gates, coherence=coherence, readout=readout, **others)

    @cached_property
    def _base_vector(self) -> np.ndarray:
        return self.vector()

    def _rate(self, noise: Noise, kind: str, site: tuple[int, ...]) -> float:
        if kind in ("readout_0", "readout_1"):
            return noise.misread(*site)[kind == "readout_1"]
        if kind in ("t1", "t2"):
            return noise.times(*site)[kind == "t2"]
        if kind in SOURCES[:2]:
            return noise.error("sx" if kind == "one_qubit" else self.entangler, site)
        table = as_table(getattr(noise, kind))
        keys = (site[0],) if len(site) == 1 else (site, site[::-1])
        return next((table[key] for key in (*keys, None) if key in table), 0.0)


def _add_error(gates: dict[str, dict], site: tuple[int, ...], change: float) -> None:
    """Change the error of every gate on `site`, in either direction."""
    names = [name for name in gates if name not in NO_GATES and gate_size(name) == len(site)]
    if not names:
        gates |= {name: gates.get(name, {None: (0.0, 0.0)}) for name in NO_GATES}
        gates[SOURCES[len(site) - 1]] = {None: (0.0, 0.0)}
    for name in names or [SOURCES[len(site) - 1]]:
        for key in dict.fromkeys([site, site[::-1]]):
            if own := gates[name].get(key) or gates[name].get(None):
                most = max(own[0], 1 - 0.5 ** len(site))
                gates[name][key] = min(max(own[0] + change, 0.0), most), own[1]
