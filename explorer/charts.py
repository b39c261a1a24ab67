"""Charts, as things that rich can print."""

import itertools
import math
from collections.abc import Sequence

from rich.color import Color
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.renderables.sparkline import Sparkline

from tunewright.explorer import words

_LABEL_WIDTH = 9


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
    labels = [words.duration(bests[-1]), *[""] * (height - 2), words.duration(bests[0])]
    chart = Table.grid(padding=(0, 1))
    chart.add_column(width=_LABEL_WIDTH - 1, justify="right", style="dim")
    chart.add_column(width=width - _LABEL_WIDTH)
    chart.add_row(Text("\n".join(labels)), line)
    return chart
