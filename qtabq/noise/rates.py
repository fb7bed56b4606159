"""Tables of rates by qubit or by pair, and the refusal of those that would miss a circuit."""

import math
from collections.abc import Callable, Iterable
from itertools import combinations
from numbers import Integral, Real
from typing import Any

from qtabq.noise.chip import Chip, Sites

Pair = tuple[int, int]
QubitRates = float | dict[int | None, float]
PairRates = float | dict[Pair | None, float]
ByQubit = dict[int | None, tuple[float, float]]

Site = tuple[str, tuple[int, ...]]

_KINDS = ("readout", "one-qubit", "two-qubit")


def as_table(rates: QubitRates | PairRates) -> dict[Any, float]:
    return rates if isinstance(rates, dict) else {None: rates}


def mapped(rates: Any, change: Callable[[Any, float], float]) -> Any:
    if isinstance(rates, dict):
        return {key: change(key, rate) for key, rate in rates.items()}
    return change(None, rates) if rates else rates


def with_gate_rate(
    sites: Sites, usual: tuple[float, float], error: float | None, seconds: float | None
) -> Sites:
    """Set a gate's error, its seconds or both everywhere. Unlisted qubits start from `usual`."""
    return {
        qubits: (own[0] if error is None else error, own[1] if seconds is None else seconds)
        for qubits, own in {**sites, None: sites.get(None, usual)}.items()
    }


def with_coherence(table: ByQubit, t1: float | None, t2: float | None) -> ByQubit:
    """Set T1, T2 or both everywhere. A qubit's T2 stops at twice its T1, as physics has it."""
    longest = max((t1 or own for own, _ in table.values()), default=math.inf)
    if t2 is not None and t2 > 2 * longest:
        raise ValueError(f"t2={t2:g} is over twice the longest T1, {longest:g}. Raise t1 with it.")
    table = {**table, None: table.get(None, (math.inf, math.inf))}
    return {q: (t1 or own[0], min(t2 or own[1], 2 * (t1 or own[0]))) for q, own in table.items()}


def check_rates(name: str, rates: Any, size: int, least: float, most: float, what: str) -> None:
    """Raise unless each key names `size` qubits, and each rate is finite and within the bounds."""
    seen: set[frozenset] = set()
    for key, rate in as_table(rates).items():
        if not (isinstance(rate, Real) and least <= float(rate) <= most and math.isfinite(rate)):
            raise ValueError(f"{name} must be {what}; got {rate!r}.")
        if key is None:
            continue
        listed = key if isinstance(key, tuple) and size == 2 else (key,)
        qubits = frozenset(q for q in listed if isinstance(q, Integral) and int(q) >= 0)
        if not len(qubits) == len(listed) == size or qubits in seen:
            keys = "qubits, such as 3" if size == 1 else "pairs, such as (3, 4), in one order"
            raise ValueError(f"The keys of {name} are physical {keys}; got {key!r}.")
        seen.add(qubits)


def on_qubits(rates: QubitRates, qubits: Iterable[int]) -> dict[int, float]:
    table = as_table(rates)
    return {qubit: table.get(qubit, table.get(None, 0.0)) for qubit in qubits}


def on_pairs(rates: PairRates, qubits: Iterable[int], chip: Chip) -> dict[Pair, float]:
    """Return the rates above zero among `qubits`: the listed pairs', and the other couplers'."""
    table, used, found = as_table(rates), set(qubits), {}
    if everywhere := table.get(None):
        coupled = combinations(sorted(used), 2) if chip.all_to_all else sorted(chip.couplers)
        found = dict.fromkeys(coupled, everywhere)
    found |= {(min(pair), max(pair)): rate for pair, rate in table.items() if pair}
    return {pair: rate for pair, rate in found.items() if rate and used.issuperset(pair)}


def refuse_elsewhere(name: str, rates: QubitRates | PairRates, qubits: set[int]) -> None:
    """Raise if the rates are listed only for qubits that a circuit does not use.

    A table with a rate for all other qubits, even of 0, leaves none out.
    """
    listed = [key for key, rate in as_table(rates).items() if rate or key is None]
    sites = ({*key} if isinstance(key, tuple) else {key} for key in listed)
    if listed and not any(site <= qubits | {None} for site in sites):
        raise ValueError(
            f"The noise has {name} on {listed}, but touches none of the circuit's qubits "
            f"{sorted(qubits)}. Add it to those, or pin a layout on the qubits that have it."
        )


def refuse_missed(
    listed: Iterable[tuple[str, int]], covers: Callable[..., bool], sites: list[Site]
) -> None:
    """Raise if the noise has errors of a kind that the circuit can suffer, and none applies.

    `listed` has the name and the number of qubits of each instruction that the noise has errors
    for, and `covers(name, qubits)` says whether it describes one of the circuit's `sites`.
    """
    named: dict[str, list[str]] = {}
    for name, size in sorted(listed):
        named.setdefault(_kind(name, size), []).append(name)
    groups: dict[tuple[str, str], list[Site]] = {}
    for name, qubits in sites:
        if name not in ("delay", "rz"):  # rz is a change of frame, which has no error to miss
            # Each entangling gate needs errors of its own: those of cz say nothing about rzz.
            key = _kind(name, len(qubits)), name if len(qubits) == 2 else ""
            groups.setdefault(key, []).append((name, qubits))
    for (kind, _), own in groups.items():
        if kind in named and not any(covers(*site) for site in own):
            raise ValueError(
                f"The noise has {kind} errors on {named[kind]}, but touches none of the "
                f"circuit's {sorted({name for name, _ in own})} on qubits "
                f"{sorted({q for _, qubits in own for q in qubits})}. Add errors to those, or "
                "pin a layout on the qubits that have them."
            )


def _kind(name: str, size: int) -> str:
    return _KINDS[0 if name == "measure" else size]
