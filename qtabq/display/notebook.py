"""Figures as PNG. This module imports matplotlib, so the others import it only when they draw."""

import io
import warnings

from matplotlib.figure import Figure


def png_bytes(figure: Figure) -> bytes:
    """Render a figure as PNG."""
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="png", dpi=100, facecolor="white")
    return image.getvalue()


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        return png_bytes(self)
