"""The tabs on the right. All is built as `Text`, so nothing from a file is ever read as markup."""

import math
from abc import abstractmethod
from collections.abc import Callable

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import ScrollableContainer, VerticalScroll
from textual.widgets import DataTable, Static, TabbedContent, TabPane

from tunewright.compiler.errors import InputError
from tunewright.compiler.lowering import loop_nest
from tunewright.explorer import words
from tunewright.explorer.app.diagnosis import diagnose
from tunewright.explorer.app.evaluator import Evaluator
from tunewright.explorer.app.loop_view import MARGIN, loop_view
from tunewright.explorer.app.session import Session
from tunewright.explorer.charts import best_so_far
from tunewright.explorer.literal import literal
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.logs.record import Record, config_key, latest_of_each_config
from tunewright.tuner.measuring.messages import Listing

_MOST_TRIALS_LISTED = 200  # besides the failures
_CHART_HEIGHT = 4
_NARROWEST_CHART = 20


class Pane(TabPane):
    def __init__(self, title: str, session: Session, evaluator: Evaluator) -> None:
        super().__init__(title, id=title)
        self.session = session
        self.evaluator = evaluator

    @property
    @abstractmethod
    def state(self) -> object:
        """While this stays equal, there is nothing new to draw."""

    @abstractmethod
    def draw(self) -> None: ...


class _TextPane(Pane):
    """One text that follows the config."""

    @property
    def state(self) -> object:
        return config_key(self.session.config)

    @abstractmethod
    def content(self) -> RenderableType: ...

    def compose(self) -> ComposeResult:
        yield ScrollableContainer(Static(classes="code"))

    def draw(self) -> None:
        try:
            content = self.content()
        except InputError as error:
            content = Text(literal(error), "bold red")
        self.query_one(Static).update(content)


class StepsPane(_TextPane):
    def content(self) -> RenderableType:
        return _plain(str(self.session.schedule(self.session.config)))


class FormulaPane(_TextPane):
    def content(self) -> RenderableType:
        return _plain(str(self.session.task.graph))


class _ListingPane(_TextPane):
    """It needs the compiled code, which comes a moment after the config."""

    @property
    def listing(self) -> Listing:
        return self.evaluator.listing(self.session.config)

    @property
    def state(self) -> object:
        return super().state, self.listing


class IrPane(_ListingPane):
    def content(self) -> RenderableType:
        return _plain(self.listing.llvm_ir or "…")


class AssemblyPane(_ListingPane):
    def content(self) -> RenderableType:
        return _plain(self.listing.assembly or "…")


class WhyPane(_ListingPane):
    def compose(self) -> ComposeResult:
        yield VerticalScroll(Static(id="Why-text"))

    def content(self) -> RenderableType:
        schedule = self.session.schedule(self.session.config)
        parts: list[RenderableType] = []
        for heading, remarks in diagnose(schedule, self.session.target, self.listing.assembly):
            rows = Table.grid(padding=(0, 1))
            for remark in sorted(remarks, key=lambda remark: remark.is_fault, reverse=True):
                if remark.is_fault:
                    rows.add_row(Text("!", "bold red"), Text(remark.text))
                else:
                    rows.add_row(Text("·", "dim"), Text(remark.text, "dim"))
            parts += [Text(literal(heading), "bold"), rows]
        return Group(*parts)


class LoopsPane(_TextPane):
    _nest = ""  # the one on screen
    _nest_before = ""

    def content(self) -> RenderableType:
        nest = loop_nest(self.session.schedule(self.session.config))
        if nest != self._nest:
            self._nest_before = self._nest
            self._nest = nest
        view = loop_view(nest, self._nest_before)
        if view.focus is not None:
            self._bring_into_sight(view.focus)
        return view.text

    def _bring_into_sight(self, line: int) -> None:
        window = self.query_one(ScrollableContainer)
        is_in_sight = window.scroll_y <= line < window.scroll_y + window.size.height - MARGIN
        if not (is_in_sight and self._nest_before):
            self.call_after_refresh(window.scroll_to, y=line - MARGIN, animate=False)


class TrialsPane(Pane):
    def __init__(self, title: str, session: Session, evaluator: Evaluator) -> None:
        super().__init__(title, session, evaluator)
        self.rows: list[Record] = []

    @property
    def state(self) -> object:
        return len(self.session.history.records)

    def compose(self) -> ComposeResult:
        yield Static(id="chart")
        yield DataTable[Text](cursor_type="row")

    def on_mount(self) -> None:
        self.query_one(DataTable).add_columns("time", "by", "against the default")

    def draw(self) -> None:
        records = list(self.session.history.records)  # the evaluator's thread may add one
        times = [record.time for record in records if record.phase != "final"]
        width = max(self.query_ancestor(TabbedContent).size.width - 1, _NARROWEST_CHART)
        self.query_one("#chart", Static).update(best_so_far(times, width, _CHART_HEIGHT))

        ranked = sorted(latest_of_each_config(records), key=lambda record: record.time)
        failures = [record for record in ranked[_MOST_TRIALS_LISTED:] if record.time == math.inf]
        self.rows = ranked[:_MOST_TRIALS_LISTED] + failures
        table = self.query_one(DataTable)
        cursor = table.cursor_row
        table.clear()
        for record in self.rows:
            differences = _differences(record.config, self.session.history.default)
            table.add_row(_time_or_failure(record), Text(record.phase, "dim"), Text(differences))
        table.move_cursor(row=cursor)


PANES: dict[str, Callable[[str, Session, Evaluator], Pane]] = {
    "Loops": LoopsPane,
    "Why": WhyPane,
    "Trials": TrialsPane,
    "Steps": StepsPane,
    "Formula": FormulaPane,
    "IR": IrPane,
    "Asm": AssemblyPane,
}


def _plain(text: str) -> Text:
    return Text("\n".join(literal(line.expandtabs()) for line in text.splitlines()), no_wrap=True)


def _time_or_failure(record: Record) -> Text:
    if record.time == math.inf:
        return Text(literal(record.status), "bold red")
    return Text(words.duration(record.time))


def _differences(config: Config, default: Config) -> str:
    changed = {name: value for name, value in config.items() if default.get(name) != value}
    return words.settings(changed) if changed else "the default"
