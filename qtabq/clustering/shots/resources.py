"""What one fidelity costs on a chip, for each encoding and each way of measuring it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from qtabq.arguments import whole_number
from qtabq.circuits.template import Program
from qtabq.clustering.encodings.built_in import ENCODINGS, Encoding
from qtabq.clustering.shots.circuits import OverlapProgram, SwapTestProgram
from qtabq.display.figures import add_legend, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qtabq.hardware import DeviceLike

_MEASURES = {
    "qubits": "qubits",
    "gates": "gates",
    "two_qubit_gates": "two-qubit gates",
    "depth": "depth",
}


def encoding_resources(
    device: "DeviceLike", *, features: Iterable[int] = (2, 4, 8, 16, 32)
) -> pd.DataFrame:
    """Return qubits, gates and depth after transpilation, for one row against one centre.

    Nothing is run, and circuits wider than the device are left out.

    Parameters
    ----------
    device : Device or str
        The chip to transpile for.
    features : iterable of int, default (2, 4, 8, 16, 32)
        The lengths of a row.

    Returns
    -------
    pandas.DataFrame
        A line for each encoding, method ("compute-uncompute" or "swap test") and length.

    Examples
    --------
    >>> encoding_resources("aer", features=[2])["qubits"].tolist()
    [2, 1, 1, 5, 3, 3]
    """
    from qtabq.hardware import check_device
    from qtabq.hardware.compiling.gate_counts import GateCounts

    device, lines, counts = check_device(device), [], list(features)
    for name in ENCODINGS:
        for count in counts:
            whole_number("features", count)
            encoding = Encoding.named(name, range(count), pair=(0, 1))
            programs: list[tuple[str, Program, int]] = [
                ("compute-uncompute", OverlapProgram.for_one_pair(encoding), encoding.num_qubits),
                ("swap test", SwapTestProgram(encoding), 2 * encoding.num_qubits + 1),
            ]
            for method, program, qubits in programs:
                if qubits <= (device.num_qubits or qubits):
                    sizes = GateCounts.of(device.compile(program))
                    lines.append((name, method, count, *(getattr(sizes, m) for m in _MEASURES)))
    table = pd.DataFrame(lines, columns=["encoding", "method", "features", *_MEASURES])
    return table.sort_values("method", kind="stable", ignore_index=True)


def plot_encoding_resources(table: pd.DataFrame, *, ax: Any = None) -> "Figure":
    """Draw circuit sizes against the number of features.

    Parameters
    ----------
    table : pandas.DataFrame
        The result of `encoding_resources`.
    ax : list of four matplotlib Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.figure.Figure
    """
    figure, all_axes = panels(len(_MEASURES), size=(2.8, 3.2), ax=ax)
    ticks = sorted(set(table["features"]))
    for axes, (column, title) in zip(all_axes, _MEASURES.items(), strict=True):
        for (name, method), part in table.groupby(["encoding", "method"], sort=False):
            index = ENCODINGS.index(str(name))
            style = "osx"[index] + ("--" if method == "swap test" else "-")
            label = f"{name}, {method}"
            axes.plot(
                part["features"], part[column], style, color=f"C{index}", label=label, mfc="none"
            )
        axes.set_xscale("log")
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.set_xticks(ticks, map(str, ticks))
        axes.set(title=title, xlabel="features", ylim=(-0.2, 2 * max(table[column].max(), 1)))
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.minorticks_off()
    lines, labels = axes.get_legend_handles_labels()
    add_legend(all_axes, dict(zip(labels, lines, strict=True)), inside=ax is not None)
    return figure
