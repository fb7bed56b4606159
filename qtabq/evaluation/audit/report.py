"""What `audit` returns, and how it shows itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.display.figures import COLOURS, Panels, add_legend, panels
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.evaluation.audit.findings import LEAK, NO_LEAK, SLIGHT, VERDICTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEMBERSHIP = "a member ranks above a held-out subject {success:.0%} of the time; chance is 50%."
_GUESS = "the guess at {detail} is right for {success:.1%} of members and {baseline:.1%} of others."
_EXPLANATIONS = {
    "membership_from_scores": f"By the model's scores, {_MEMBERSHIP}",
    "membership_from_nearest_rows": f"By the nearest synthetic row, {_MEMBERSHIP}",
    "membership_from_histories": f"By the nearest synthetic history, {_MEMBERSHIP}",
    "attribute_inference": f"Given a subject's other columns, {_GUESS}",
    "attribute_lookup": f"Given a value that only one subject has, {_GUESS}",
    "singling_out": "A synthetic {detail} singles out {success:.1%} of members and "
    "{baseline:.1%} of others.",
    "extreme_values": "Synthetic rows reveal one member's outlier, the {detail}: they reach "
    "{success:,.1f} times as far from the median as anyone else's value.",
}
_COLOURS = {NO_LEAK: COLOURS[0], SLIGHT: COLOURS[4], LEAK: COLOURS[1]}


@dataclass(frozen=True, eq=False, repr=False)
class AuditReport(BaseReport):
    """What each attack achieved against the training subjects, beside its baseline.

    Attributes
    ----------
    attempts : DataFrame
        A row for each column or combination that an ``attack`` tried, named in ``detail``.
        ``success`` is an AUC for membership, a ratio for extreme values, and otherwise a share of
        members. ``low`` and ``high`` are its interval, ``baseline`` is the success without any
        leak, and ``verdict`` is "no leak found", "slight advantage" or "leak".
    members, others : int
        The number of training subjects, and of held-out ones.
    synthetic_rows : int
        The number of rows that the attacker had.
    alpha : float
        The greatest chance that rows without a leak get any verdict but "no leak found".
    notes : tuple of str
        What to keep in mind when reading the verdicts.
    """

    attempts: pd.DataFrame
    members: int
    others: int
    synthetic_rows: int
    alpha: float
    notes: tuple[str, ...]

    @property
    def attacks(self) -> pd.DataFrame:
        """The most successful of each attack's `attempts`, indexed by the attack."""
        attempts = self.attempts
        gain, severity = attempts["success"] - attempts["baseline"], attempts["verdict"]
        worst = attempts.iloc[np.lexsort([-gain, -severity.map(VERDICTS.index)])]
        return worst.drop_duplicates("attack").sort_index().set_index("attack")

    @property
    def leaks(self) -> pd.DataFrame:
        """The `attempts` whose verdict is "leak"."""
        return self.attempts[self.attempts["verdict"] == LEAK]

    @property
    def verdict(self) -> str:
        """The worst verdict: "leak", then "slight advantage", then "no leak found"."""
        return max(self.attempts["verdict"], key=VERDICTS.index)

    @property
    def passed(self) -> bool:
        """Whether no attack has the verdict "leak"."""
        return self.leaks.empty

    def plot(self, *, ax: Panels = None) -> Figure:
        """Draw each attack's success, interval and baseline, on `ax` if given.

        Extreme values are measured on another scale, and are left out.
        """
        attacks = self.attacks.drop("extreme_values", errors="ignore")
        figure, (panel,) = panels(size=(6.5, 0.8 + 0.4 * len(attacks)), ax=ax)
        places = np.arange(len(attacks))
        entries: dict[str, Any] = {}
        (entries["baseline"],) = panel.plot(attacks["baseline"], places, "k|", ms=14, zorder=3)
        for verdict, own in attacks.assign(place=places).groupby("verdict"):
            reach = np.abs(own[["low", "high"]].to_numpy().T - own["success"].to_numpy())
            entries[str(verdict)] = panel.errorbar(
                own["success"], own["place"], xerr=reach, fmt="o", color=_COLOURS[str(verdict)]
            )
        panel.set_yticks(places, attacks.index.str.replace("_", " "))
        panel.set(xlim=(-0.02, 1.02), ylim=(len(attacks) - 0.5, -0.5))
        panel.set_xlabel("success against members (AUC or share), with its interval", fontsize=9)
        add_legend([panel], entries, inside=ax is not None)
        return figure

    def _headline(self) -> str:
        return (
            f"Privacy audit: {self.verdict}\n{self.synthetic_rows:,} synthetic rows, against "
            f"{self.members:,} training subjects (members) and {self.others:,} held-out ones"
        )

    def _blocks(self) -> Iterator[Block]:
        attacks = self.attacks
        shown = {
            "success": attacks["success"].map("{:,.3f}".format),
            "interval": attacks["low"].combine(attacks["high"], "{:,.3f} to {:,.3f}".format),
            "baseline": attacks["baseline"].map("{:.3f}".format),
            "verdict": attacks["verdict"],
        }
        table = pd.DataFrame(shown)
        # Its success is a ratio of distances, which would be misread among AUCs and shares.
        table.loc[attacks.index == "extreme_values", ["success", "interval", "baseline"]] = ""
        yield Table(table.set_axis(list(attacks.index.str.replace("_", " "))))
        yield "\n".join(
            f"{row['verdict'].capitalize()}. {_EXPLANATIONS[str(name)].format(**row)}"
            for name, row in attacks[attacks["verdict"] != NO_LEAK].iterrows()
        )
        limits = (
            f"The intervals allow for all {len(self.attempts):,} attempts, at a false-alarm rate "
            f"of {self.alpha * 100:g}%. An audit can show a leak, but cannot rule one out."
        )
        yield "\n".join([*self.notes, limits])
        yield Picture(self.plot, "Each attack's success beside its baseline")
        yield Table(self.attempts, "Every attempt", index=False, max_rows=200, folded=True)
