"""What every figure in qtabq shares. No pyplot: a figure is a plain object that nothing tracks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Panels: TypeAlias = "Axes | Sequence[Axes] | None"
"""What a plot takes as `ax`: one Axes for each of its panels, or None for a new figure."""

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#BBBBBB"


def panels(
    count: int = 1,
    *,
    columns: int = 4,
    size: tuple[float, float] = (2.8, 2.2),
    ax: Panels = None,
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes of `size` inches each, in rows of at most `columns`.

    The figure shows itself in a notebook, and `savefig` writes it. If the user passed `ax`, one
    Axes for each panel, those are returned instead, with their figure, and keep their style.
    """
    from qtabq.display.notebook import NotebookFigure

    if ax is not None:
        return _given_panels(count, ax)
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * rows + 0.3), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8)
        panel.set_prop_cycle(color=COLOURS)
    return figure, axes


def _given_panels(count: int, ax: Any) -> tuple[Figure, list[Axes]]:
    from matplotlib.axes import Axes

    axes = list(np.ravel(ax))
    if not all(isinstance(panel, Axes) for panel in axes):
        raise TypeError(f"ax must be a matplotlib Axes or a list of them; got {ax!r}.")
    if len(axes) != count:
        raise ValueError(
            f"This plot has {count} panel{'s' * (count > 1)}, but ax holds {len(axes)}. "
            "Pass one Axes for each panel, or leave ax out."
        )
    return axes[0].figure.figure, axes  # the whole figure, also from a subfigure


def add_legend(axes: Sequence[Axes], entries: dict[str, Any], *, inside: bool = False) -> None:
    """Put one legend under all panels, in as many columns as fit.

    With `inside`, which is for a user's own figure, it goes in the first panel instead.
    """
    style: dict[str, Any] = {"fontsize": 8, "frameon": False}
    if inside:
        axes[0].legend(entries.values(), entries, **style)
        return
    figure: Any = axes[0].figure
    widest = max(map(len, entries), default=0)
    columns = max(1, int(figure.get_figwidth() / (0.6 + 0.065 * widest)))  # inches, at 8 points
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(entries) // columns))
    columns = min(columns, len(entries))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, **style)


def name_ticks(ax: Axes, names: Iterable[Any]) -> None:
    """Label the places 0, 1, ... on the x axis."""
    labels = [plain_label(name, width=20) for name in names]
    long = sum(map(len, labels)) > 32
    ax.set_xticks(range(len(labels)), labels, rotation=30 * long, ha="right" if long else "center")
    ax.set_xlim(-0.5, len(labels) - 0.5)


def plain_label(value: object, *, width: int = 28) -> str:
    r"""Return a user's value as one short line that matplotlib will not read as mathematics.

    >>> print(plain_label("$5 to $10"))
    \$5 to \$10
    """
    text = "".join(c if c.isprintable() else " " for c in str(value))
    if len(text) > width:  # long labels often differ only at their ends
        text = f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"
    return text.replace("$", r"\$")
