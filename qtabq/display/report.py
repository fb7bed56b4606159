"""The base of every report: it lists its blocks once, and they render as text and as HTML."""

from __future__ import annotations

import base64
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

from qtabq.storage import StrPath, atomic_path

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LINE_WIDTH = 100


@dataclass(frozen=True, eq=False)
class Table:
    """A table in a report. Empty columns are left out, and a `folded` one shows only in HTML."""

    frame: pd.DataFrame
    caption: str = ""
    index: bool = True
    max_rows: int | None = None
    folded: bool = False

    def text(self) -> str:
        if self.folded or self.frame.empty:
            return ""
        caption = f"{self.caption}:\n" if self.caption else ""
        return caption + self._filled().to_string(line_width=_LINE_WIDTH, **self._style())

    def html(self) -> str:
        if self.frame.empty:
            return ""
        caption, table = escape(self.caption), self._filled().to_html(**self._style())
        if self.folded:
            return f"<details><summary>{caption}</summary>{table}</details>"
        return f"<p>{caption}</p>{table}" if caption else table

    def _filled(self) -> pd.DataFrame:
        return self.frame.dropna(axis=1, how="all")

    def _style(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "max_rows": self.max_rows,
            "float_format": short_number,
            "na_rep": "",
        }


@dataclass(frozen=True, eq=False)
class Picture:
    """A figure in a report. It is drawn only for HTML, where `description` is its alt text."""

    draw: Callable[[], Figure]
    description: str

    def text(self) -> str:
        return ""

    def html(self) -> str:
        from qtabq.display.notebook import png_bytes

        source = f"data:image/png;base64,{base64.b64encode(png_bytes(self.draw())).decode()}"
        return (
            f'<p><img alt="{escape(self.description)}" style="max-width:100%" src="{source}"></p>'
        )


Block = str | Table | Picture
"""A string is a paragraph, in which a newline starts a new line."""


class BaseReport(ABC):
    """A result that prints as text and shows in a notebook as HTML, with users' text escaped.

    A subclass that is a dataclass must pass ``repr=False``.
    """

    @abstractmethod
    def _headline(self) -> str:
        """Return the main finding."""

    @abstractmethod
    def _blocks(self) -> Iterable[Block]:
        """Return what follows the headline, in order."""

    def to_html(self, path: StrPath) -> None:
        """Write the report, with its plots, as one self-contained HTML file."""
        page = f'<!DOCTYPE html><meta charset="utf-8"><title>qtabq</title>{self._repr_html_()}'
        with atomic_path(path) as scratch:
            scratch.write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        blocks = self._headline(), *self._blocks()
        texts = (_wrapped(block) if isinstance(block, str) else block.text() for block in blocks)
        return "\n\n".join(filter(None, texts))

    def _repr_html_(self) -> str:
        body = (_tagged("p", b) if isinstance(b, str) else b.html() for b in self._blocks())
        # The classes keep a notebook from typesetting the text between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"{_tagged('h4', self._headline())}{''.join(body)}</div>"
        )


def short_number(value: float) -> str:
    """Format a number with four significant digits, or with all its whole digits.

    >>> short_number(0.123456), short_number(123456.7)
    ('0.1235', '123,457')
    """
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _wrapped(paragraph: str) -> str:
    lines = paragraph.splitlines()
    return "\n".join(
        textwrap.fill(line, _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for line in lines
    )


def _tagged(tag: str, text: str) -> str:
    return f"<{tag}>{'<br>'.join(map(escape, text.splitlines()))}</{tag}>" if text else ""
