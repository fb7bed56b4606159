"""Test the claim that gate counts grow in proportion to the qubits, after transpilation."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.ansatz import Ansatz, as_ansatz
from qtabq.circuits import AnsatzProgram, two_qubit_count
from qtabq.display.figures import GREY, panels, plain_label
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.hardware import Device, GateCounts, Profile, TooLargeError, load_profile, profile_names
from qtabq.notices import progress_bar
from qtabq.studies.scaling_families import SIZES, grown_family, layered_families

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_SIZES = 4  # three constants are fitted
LINEAR_LIMIT = 1.15  # N log N, between 5 and 150 qubits, fits above this
_LINE_SCATTER = 0.1  # of a count; routing by another seed changes it by about that much
_EXPONENTS = np.arange(10, 5001) / 1000


Where = str | Path | Profile | Device

_COUNTS = ("gates", "two_qubit_gates", "depth", "two_qubit_depth")
_HOW_TO_READ = (
    "Two-qubit gates after transpilation are fitted as a * qubits^exponent + b. Linear means that "
    f"the 95% interval ends at {LINEAR_LIMIT} or below; not linear, that it lies above. It reaches "
    "down to 1 where one step in the gates per qubit explains the counts. A verdict holds for the "
    "sizes measured."
)


class PowerLaw(NamedTuple):
    """The k of count = a * qubits**k + b, with its 95% interval."""

    exponent: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if self.low > LINEAR_LIMIT:
            return "not linear"
        return "linear" if self.high <= LINEAR_LIMIT else "inconclusive"


def fit_power_law(qubits: ArrayLike, counts: ArrayLike) -> PowerLaw:
    """Fit by least relative squares; too few sizes give NaN, as does a count that no power fits.

    Without the offset b, an exactly linear count such as 2N - 6 would fit a power well above 1.
    The interval holds the exponents that an F test does not reject against the best one. It reaches
    down to 1 if a line with one step in its slope fits as well: a circuit that outgrows the chip's
    good qubits pays SWAPs from then on, which is a larger constant and no higher power.

    >>> fit_power_law([5, 10, 20, 40], [4, 14, 34, 74])
    PowerLaw(exponent=1.0, low=1.0, high=1.0)
    """
    from scipy.stats import f

    sizes, values = np.asarray(qubits, dtype=float), np.asarray(counts, dtype=float)
    if len(np.unique(sizes)) < MIN_SIZES:
        return PowerLaw(np.nan, np.nan, np.nan)
    if np.ptp(values) == 0:
        return PowerLaw(0.0, 0.0, 0.0)
    errors = _errors((sizes / sizes.max()) ** _EXPONENTS[:, None], values)
    freedom = len(sizes) - 3
    tolerated = errors.min() * (1 + f.ppf(0.95, 1, freedom) / freedom)
    low, high = _EXPONENTS[errors <= tolerated][[0, -1]]
    best = _EXPONENTS[errors.argmin()] if errors.argmin() % (len(errors) - 1) else np.nan
    # Two sizes on either side, or the step could stand for any growth at the end.
    beyond = sizes >= np.unique(sizes)[2:-1, None]
    stepped = _errors(np.stack([sizes * ~beyond, sizes * beyond], axis=-1), values)
    if stepped.min() <= min(tolerated, len(sizes) * _LINE_SCATTER**2):
        low = min(low, 1.0)
    return PowerLaw(float(best), float(low), float(high))


def _errors(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fit `values` by each set of `terms` and an offset; return the summed relative squares."""
    designs = np.dstack([terms, np.ones(terms.shape[:2])]) / np.maximum(values, 1)[:, None]
    wanted = (values / np.maximum(values, 1))[:, None]
    return np.square(designs @ (np.linalg.pinv(designs) @ wanted) - wanted).sum(axis=(1, 2))


@dataclass(frozen=True, eq=False, repr=False)
class ScalingReport(BaseReport):
    """Gate counts against qubits, as `scaling_report` returns them.

    Attributes
    ----------
    table : pandas.DataFrame
        A row per profile, family and size. Counts are missing where the chip is too small.
    fits : pandas.DataFrame
        The exponent, its 95% interval and the verdict, by profile and family.
    verdict : {"linear", "inconclusive", "not linear"}
        The worst of those verdicts.
    """

    table: pd.DataFrame

    @property
    def fits(self) -> pd.DataFrame:
        """The exponent, its interval and the verdict, by profile and family."""
        rows = {}
        for key, group in self.table.groupby(["profile", "family"], sort=False):
            fitted = group.dropna(subset="two_qubit_gates")
            law = fit_power_law(fitted["qubits"], fitted["two_qubit_gates"])
            before = fit_power_law(fitted["qubits"], fitted["unrouted_two_qubit_gates"])
            rows[key] = {
                "largest": fitted["qubits"].max(),
                "unrouted_exponent": before.exponent,
                **law._asdict(),
                "verdict": law.verdict,
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["profile", "family"])

    @property
    def verdict(self) -> str:
        """The worst of the fits' verdicts: "not linear", then "inconclusive", then "linear"."""
        return min(self.fits["verdict"], key=("not linear", "inconclusive", "linear").index)

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw two-qubit gates against qubits on logarithmic axes, a panel per profile."""
        from matplotlib.ticker import LogLocator

        profiles = self.table.groupby("profile", sort=False)
        figure, axes = panels(profiles.ngroups, columns=3, size=(3.8, 3.2), ax=ax)
        fits = self.fits
        for ax, (profile, rows) in zip(axes, profiles, strict=True):
            lines, labels = [], []
            for (family, group), marker in zip(rows.groupby("family", sort=False), cycle("os^xd")):
                counts = group["two_qubit_gates"].astype(float)
                lines += ax.plot(group["qubits"], counts, marker=marker, fillstyle="none", lw=1)
                fit = fits.loc[profile, family]
                labels.append(f"{plain_label(family)}: {fit['exponent']:.2f}, {fit['verdict']}")
            ends = np.array([rows["qubits"].min(), rows["qubits"].max()])
            lines += ax.loglog(ends, ends, "--", color=GREY)
            ax.legend(lines, [*labels, "one gate per qubit"], fontsize=7, frameon=False)
            ax.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("{x:g}")
            ax.tick_params(which="minor", labelsize=8)
            ax.set(title=plain_label(profile), xlabel="qubits", ylabel="two-qubit gates")
        return figure

    def _blocks(self) -> Iterator[Block]:
        yield _HOW_TO_READ
        yield Picture(self.plot, "Two-qubit gates against qubits, for each profile")
        yield Table(self.fits.round(2))
        yield Table(self.table, "Counts", index=False, folded=True)

    def _headline(self) -> str:
        counts = self.fits["verdict"].value_counts()
        return f"Scaling: {self.verdict} ({', '.join(f'{n} {v}' for v, n in counts.items())})"


def scaling_report(
    families: Mapping[str, Iterable[Any]] | None = None,
    *,
    profiles: Where | Iterable[Where] | None = None,
    sizes: Iterable[int] = SIZES,
    depth: int = 2,
    progress: bool = True,
) -> ScalingReport:
    """Transpile circuits of growing width, and fit how their two-qubit gates grow. Nothing is run.

    Parameters
    ----------
    families : mapping of str to iterable, optional
        Ansätze or fitted models of at least four widths, by the family's name. The default is
        the layered circuit in each wiring, and circuits grown on each chip for a generated table.
    profiles : str, path, Profile, Device or an iterable of them, optional
        Where to compile; by default, every shipped profile. A profile is tried with one
        transpiler seed, to save time. A `Device` compiles just as it would for a run.
    sizes : iterable of int, default 5 to 149
        The approximate qubits of the default families.
    depth : int, default 2
        The layers of the default layered circuits.
    progress : bool, default True
        Whether to show a progress bar.

    Returns
    -------
    ScalingReport

    Examples
    --------
    >>> from qtabq.studies.scaling_families import layered_families
    >>> scaling_report(layered_families([5, 9, 17, 29, 45]), profiles="all_to_all").verdict
    'linear'
    """
    devices = _devices(_static_profiles() if profiles is None else profiles)
    sizes = list(sizes)
    given = _ansaetze(layered_families(sizes, depth=depth) if families is None else families)
    rows = []
    with progress_bar(len(devices), "profile", progress) as bar:
        for label, device in devices.items():
            grown = {"grown": grown_family(sizes, device=device)} if families is None else {}
            rows += [
                {"profile": label, "family": name, **_measure(ansatz, device)}
                for name, family in (given | grown).items()
                for ansatz in family
            ]
            bar.update()
    return ScalingReport(pd.DataFrame(rows).astype(dict.fromkeys(_COUNTS, "Int64")))


def _measure(ansatz: Ansatz, device: Device) -> dict[str, int | None]:
    try:
        counts = GateCounts.of(device.compile(AnsatzProgram(ansatz)))
    except TooLargeError:
        counts = None
    return {
        "qubits": ansatz.num_qubits,
        "logical_gates": ansatz.num_gates,
        "unrouted_two_qubit_gates": two_qubit_count(ansatz),
        **{name: getattr(counts, name, None) for name in _COUNTS},
    }


def _ansaetze(families: Mapping[str, Iterable[Any]]) -> dict[str, list[Ansatz]]:
    if not isinstance(families, Mapping) or not families:
        raise ValueError("families must map names to circuits, as in {'mine': [ansatz, ...]}.")
    found = {}
    for name, members in families.items():
        family = [as_ansatz(getattr(member, "ansatz_", member)) for member in members]
        for member in family:
            if not isinstance(member, Ansatz):
                raise TypeError(
                    f"Family {name!r} takes ansätze, circuits or fitted models; got {member!r}."
                )
        if len(widths := {ansatz.num_qubits for ansatz in family}) < MIN_SIZES:
            raise ValueError(
                f"Family {name!r} needs {MIN_SIZES} widths or more to fit an exponent; "
                f"got {sorted(widths)} qubits."
            )
        found[name] = sorted(family, key=lambda ansatz: ansatz.num_qubits)
    return found


def _devices(profiles: Where | Iterable[Where]) -> dict[str, Device]:
    devices: dict[str, Device] = {}
    for entry in [profiles] if isinstance(profiles, Where) else profiles:
        if isinstance(entry, Device):
            label, device = f"{entry.name} ({entry.profile.name})", entry
        else:
            profile = load_profile(entry)
            quick = {"layout": profile.layout.model_copy(update={"seeds": 1})}
            label, device = profile.name, Device(profile.model_copy(update=quick))
        devices[f"{label} {len(devices) + 1}" if label in devices else label] = device
    if not devices:
        raise ValueError(f"Give at least one profile, such as {', '.join(profile_names())}.")
    return devices


def _static_profiles() -> list[str]:
    """Feed-forward has no two-qubit gates to count, and runs no layered circuit."""
    return [name for name in profile_names() if not load_profile(name).feed_forward.enable]
