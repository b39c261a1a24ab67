"""Charts, as things that rich can print."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.color import Color
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.renderables.sparkline import Sparkline

from tunewright.explorer import words

_LABEL_WIDTH = 9
_EIGHTHS = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"]


class Bar(NamedTuple):
    label: str
    length: float
    note: str


def best_so_far(times: Sequence[float], width: int, height: int) -> RenderableType:
    """The best speed after each trial. It rises from the first time to the best."""
    bests = [best for best in itertools.accumulate(times, min) if best < math.inf]
    if not bests:
        return Text("\n" * (height - 1))
    green = Color.parse("green")
    speeds = [1 / best for best in bests]
    line = Sparkline(
        speeds, width=width - _LABEL_WIDTH, height=height, min_color=green, max_color=green
    )
    labels = words.duration(bests[-1]) + "\n" * (height - 1) + words.duration(bests[0])
    chart = Table.grid(padding=(0, 1))
    chart.add_column(width=_LABEL_WIDTH - 1, justify="right", style="dim")
    chart.add_column(width=width - _LABEL_WIDTH)
    chart.add_row(Text(labels), line)
    return chart


def bar(share: float, width: int) -> str:
    filled = min(max(share, 0), 1) * width
    whole, eighths = divmod(round(filled * len(_EIGHTHS)), len(_EIGHTHS))
    return ("█" * whole + _EIGHTHS[eighths]).ljust(width)


def bars(rows: Sequence[Bar], width: int = 28) -> RenderableType:
    longest = max((row.length for row in rows), default=0) or 1
    chart = Table.grid(padding=(0, 1))
    chart.add_column(justify="right")
    for label, length, note in rows:
        chart.add_row(Text(label), Text(bar(length / longest, width), "green"), Text(note))
    return chart
