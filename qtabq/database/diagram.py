"""Draw a database's tables as boxes, with an arrow from each child to its parent."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from qtabq.database.structure import Link, Structure
from qtabq.display.figures import Panels, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INCHES = 1.9, 1.15  # for a box and the room around it


def draw_links(
    structure: Structure,
    captions: Mapping[str, str],
    labels: Mapping[Link, str] | None = None,
    *,
    ax: Panels = None,
) -> "Figure":
    """Put parents above their children. `captions` go in the boxes, and `labels` on the arrows."""
    places = _places(structure)
    xs, ys = np.array(list(places.values())).T
    size = _INCHES[0] * (np.ptp(xs) + 1), _INCHES[1] * (np.ptp(ys) + 1)
    figure, (panel,) = panels(size=size, ax=ax)
    panel.plot(xs, ys, linestyle="none")
    panel.set(xlim=(xs.min() - 0.5, xs.max() + 0.5), ylim=(ys.max() + 0.5, -0.5))
    panel.set_axis_off()
    style: dict[str, Any] = {"ha": "center", "va": "center", "parse_math": False}
    box = {"boxstyle": "round", "facecolor": "#eef3fa", "edgecolor": "C0"}
    boxes = {
        table: panel.text(*place, f"{table}\n{captions[table]}", bbox=box, zorder=3, **style)
        for table, place in places.items()
    }
    for link in structure.links:
        child, parent, label = places[link.child], places[link.parent], (labels or {}).get(link, "")
        if link.child == link.parent:
            panel.text(child[0], child[1] - 0.32, f"links to itself {label}", size=8, **style)
            continue
        ends = {
            "patchA": boxes[link.child].get_bbox_patch(),
            "patchB": boxes[link.parent].get_bbox_patch(),
        }
        panel.annotate("", parent, child, arrowprops={"arrowstyle": "->", "color": "grey", **ends})
        blank = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        x, y = np.mean([child, parent], axis=0)
        panel.text(x, y, label, size=8, bbox=blank, zorder=4, **style)
    return figure


def _places(structure: Structure) -> dict[str, tuple[float, int]]:
    """Give each table the row below its lowest parent, and a place in it near its parents."""
    parents = {t: {link.parent for link in structure.links_from(t)} for t in structure.tables}
    depths: dict[str, int] = {}
    for table in structure.parents_first():
        depths[table] = max((depths[p] + 1 for p in parents[table] if p in depths), default=0)
    places: dict[str, tuple[float, int]] = {}
    for depth in range(max(depths.values()) + 1):
        row = [table for table in depths if depths[table] == depth]
        row.sort(key=lambda t: np.mean([places[p][0] for p in parents[t] if p in places] or [0]))
        places |= {table: (at - (len(row) - 1) / 2, depth) for at, table in enumerate(row)}
    return places
