"""What every figure in qtabq shares. No pyplot: a figure is a plain object that nothing tracks."""

from __future__ import annotations

import base64
import io
import math
import warnings
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#BBBBBB"


def panels(
    count: int = 1, *, columns: int = 4, size: tuple[float, float] = (2.8, 2.2)
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes of `size` inches each, in rows of at most `columns`.

    The figure shows itself in a notebook, and `savefig` writes it.
    """
    from qtabq.display.notebook import NotebookFigure

    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * rows + 0.3), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8)
        ax.set_prop_cycle(color=COLOURS)
    return figure, axes


def plain_label(value: object, *, width: int = 28) -> str:
    r"""Return a user's value as one short line that matplotlib will not read as mathematics.

    >>> print(plain_label("$5 to $10"))
    \$5 to \$10
    """
    text = "".join(c if c.isprintable() else " " for c in str(value))
    if len(text) > width:  # long labels often differ only at their ends
        text = f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"
    return text.replace("$", r"\$")


def png_bytes(figure: Figure) -> bytes:
    """Render a figure as PNG."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="png", dpi=100, facecolor="white")
    return image.getvalue()


def image_tag(figure: Figure, description: str) -> str:
    """Return a figure as a self-contained HTML image."""
    source = f"data:image/png;base64,{base64.b64encode(png_bytes(figure)).decode()}"
    return f'<img alt="{escape(description)}" style="max-width:100%" src="{source}">'
