"""Kept apart from `figures` because it imports matplotlib."""

from matplotlib.figure import Figure

from qtabq.display.figures import png_bytes


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        return png_bytes(self)
