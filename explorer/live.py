"""The live view of a search."""

import math
import time

from rich.console import Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tunewright.explorer import words
from tunewright.explorer.charts import best_so_far
from tunewright.explorer.commands.output import console
from tunewright.explorer.literal import literal
from tunewright.explorer.progress import Progress
from tunewright.tuner.logs.record import Record
from tunewright.tuner.search.search import Search
from tunewright.tuner.search.tuning import Options

_SECONDS_BETWEEN_FRAMES = 0.2
_WIDEST = 100
_FRAME_WIDTH = 4  # the panel's borders and padding
_LABEL_WIDTH = 12
_CHART_HEIGHT = 5


class LiveProgress(Progress):
    """It draws only between trials, never while one is timed."""

    def __init__(self, options: Options, task_count: int) -> None:
        self._options = options
        self._task_count = task_count
        self._searches: list[Search] = []
        self._start = time.monotonic()
        self._drawn = -math.inf
        self._live = Live(
            console=console(), auto_refresh=False, transient=True, redirect_stdout=False
        )

    def show(self, search: Search, record: Record | None) -> None:
        if search not in self._searches:
            self._searches.append(search)
        if record is None or time.monotonic() > self._drawn + _SECONDS_BETWEEN_FRAMES:
            self._live.start()
            self._live.update(self._view(search, is_final=record is None), refresh=True)
            self._drawn = time.monotonic()

    def close(self) -> None:
        self._live.update("")
        self._live.stop()

    def _view(self, search: Search, *, is_final: bool) -> RenderableType:
        width = min(self._live.console.width, _WIDEST)
        inside = width - _FRAME_WIDTH
        times = [entry.seconds for entry in search.timeline]
        body = Group(
            Text(literal(search.task), "bold"),
            self._facts(search, inside, is_final=is_final),
            best_so_far(times, inside, _CHART_HEIGHT),
        )
        title = str(search.history.target.device)
        if self._task_count > 1:
            title = f"{self._searches.index(search) + 1} of {self._task_count}, {title}"
        return Panel(body, title=Text(literal(title)), title_align="left", width=width)

    def _facts(self, search: Search, width: int, *, is_final: bool) -> Table:
        if is_final:
            activity = "timing the finalists again, in turns"
        else:
            activity = f"{search.trials} trials, {search.trials / search.elapsed:.1f} a second"
        rows = Table.grid(padding=(0, 2))
        rows.add_column(style="dim")
        rows.add_column()
        progress = ProgressBar(total=1, completed=self._spent(search), width=width - _LABEL_WIDTH)
        rows.add_row("progress", progress)
        rows.add_row("", Text(activity))
        rows.add_row("best", Text(_best_speed(search), "bold green"))
        rows.add_row("failures", Text(words.tally(search.failures) or "none"))
        for worker, counts in sorted(search.by_worker.items()):
            rows.add_row("worker", Text(literal(f"{worker}: {words.tally(counts)}")))
        return rows

    def _spent(self, search: Search) -> float:
        """As a share of the budget."""
        if self._options.total_seconds:
            return (time.monotonic() - self._start) / self._options.total_seconds
        return self._options.budget.share_spent(seconds=search.elapsed, trials=search.trials)


def _best_speed(search: Search) -> str:
    if search.best == math.inf:
        return "none yet"
    if search.history.target.is_simulated:
        return f"{words.duration(search.best)} in the simulator"
    return "   ".join(words.speed(search.task, search.best, search.default_seconds))
