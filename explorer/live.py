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
from tunewright.tuner.search.tuning import DEFAULT_SECONDS, Options

_SECONDS_BETWEEN_FRAMES = 0.2
_WIDEST = 100


class LiveProgress(Progress):
    """It draws only between trials, never while one is timed."""

    def __init__(self, options: Options, tasks: int) -> None:
        self._options = options
        self._tasks = tasks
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

    def _view(self, search: Search, is_final: bool) -> RenderableType:
        width = min(self._live.console.width, _WIDEST)
        pace = f"{search.trials} trials, {search.trials / search.elapsed:.1f} a second"
        rows = Table.grid(padding=(0, 2))
        rows.add_column(style="dim")
        rows.add_column()
        rows.add_row("progress", ProgressBar(1, self._done(search), width=width - 16))
        rows.add_row("", Text("timing the finalists again, in turns" if is_final else pace))
        rows.add_row("best", Text(self._speed(search), "bold green"))
        rows.add_row(
            "failures",
            Text(", ".join(f"{n} {status}" for status, n in search.failures.items()) or "none"),
        )
        for worker, counts in sorted(search.by_worker.items()):
            rows.add_row(
                "worker",
                Text(
                    literal(
                        f"{worker}: {', '.join(f'{n} {status}' for status, n in counts.items())}"
                    )
                ),
            )
        chart = best_so_far([seconds for _, seconds in search.timeline], width - 4, 5)
        place = f"{self._searches.index(search) + 1} of {self._tasks}, " * (self._tasks > 1)
        body = Group(Text(literal(search.task), "bold"), rows, chart)
        return Panel(
            body,
            title=Text(literal(f"{place}{search.history.target.device}")),
            title_align="left",
            width=width,
        )

    def _done(self, search: Search) -> float:
        options = self._options
        if options.total_seconds:
            return (time.monotonic() - self._start) / options.total_seconds
        seconds = options.seconds or (math.inf if options.trials else DEFAULT_SECONDS)
        return max(search.elapsed / seconds, search.trials / (options.trials or math.inf))

    @staticmethod
    def _speed(search: Search) -> str:
        if search.best == math.inf:
            return "none yet"
        if search.history.target.is_simulated:
            return f"{words.duration(search.best)} in the simulator"
        parts = [words.duration(search.best), words.rate(search.task, search.best)]
        if default := search.default_seconds:
            parts.append(f"{words.ratio(default / search.best)} the default")
        return "   ".join(parts)
