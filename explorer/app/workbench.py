"""The main screen: knobs on the left, what they give on the right, and the speed below."""

import math
import threading
from collections.abc import Callable
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, ScrollableContainer, VerticalScroll
from textual.message import Message
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Static, TabbedContent, TabPane

from tunewright.compiler.errors import InputError
from tunewright.compiler.lowering import loop_nest
from tunewright.explorer import words
from tunewright.explorer.app import views
from tunewright.explorer.app.dialogs import Prompt, Report
from tunewright.explorer.app.evaluator import Evaluator
from tunewright.explorer.app.knob_panel import KnobPanel
from tunewright.explorer.app.session import Session
from tunewright.explorer.charts import best_so_far
from tunewright.explorer.literal import literal
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.logs.history import TaskHistory
from tunewright.tuner.logs.record import Record, config_key

_TABS = ["Loops", "Why", "Trials", "Steps", "Formula", "IR", "Asm"]
_MOST_ROWS = 200
_SECONDS_TO_DRAW = 0.5
_KEYS = """\
↑ ↓      choose a knob             u r      undo, redo
← →      turn it; or click on it   d b      go to the default, the best
enter    type its value            p c      pin a config, compare two
l        lock or unlock it         s        search the unlocked knobs; pause
w        sweep its values          i        which knobs matter most
1 to 7   show a tab                y        the Python that builds this
tab      move to the pane and back o        open another workload
?        these keys                q        quit

In Loops, ▌ marks the lines that changed. In Trials, enter goes to a trial.
Every timing is written to the log, where apply_best finds it."""


class Workbench(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "search", "search"),
        Binding("w", "sweep", "sweep"),
        Binding("u", "travel(True)", "undo"),
        Binding("b", "best", "best"),
        Binding("question_mark", "keys", "keys"),
        Binding("q", "app.quit", "quit"),
        *(Binding(str(n), f"tab('{tab}')", show=False) for n, tab in enumerate(_TABS, 1)),
        *(
            Binding(key, action, show=False)
            for key, action in {
                "r": "travel(False)", "d": "default", "l": "lock", "p": "pin", "c": "compare",
                "i": "importance", "y": "python", "o": "app.pick",
            }.items()
        ),
    ]  # fmt: skip

    class Measured(Message):
        def __init__(self, drawn: threading.Event) -> None:
            super().__init__()
            self.drawn = drawn

    def __init__(self, history: TaskHistory) -> None:
        super().__init__()
        self.session = Session(history)
        self.evaluator = Evaluator(history, self._on_evaluator_thread)
        self._nests = ("", "")  # the one before, and the one on screen
        self._trials: list[Record] = []
        self._drawn: object = None
        self._message = Text()

    def compose(self) -> ComposeResult:
        title = Text.assemble(
            " ",
            (literal(self.session.task), "bold"),
            f"  {literal(self.session.target.device)}",
            no_wrap=True,
        )
        yield Static(title, classes="bar")
        with Horizontal():
            yield KnobPanel(self.session)
            with TabbedContent():
                for tab in _TABS:
                    with TabPane(tab, id=tab):
                        if tab == "Trials":
                            yield Static(id="chart")
                            yield DataTable[Text](cursor_type="row")
                        else:
                            pane = VerticalScroll if tab == "Why" else ScrollableContainer
                            yield pane(
                                Static(id=f"{tab}-text", classes="" if tab == "Why" else "code")
                            )
        yield Static(id="readout")
        yield Static(id="message")
        yield Footer(show_command_palette=False)

    def on_mount(self) -> None:
        self.query_one(DataTable).add_columns("time", "by", "against the default")
        self.query_one("Tabs").can_focus = False
        self.query_one(KnobPanel).focus()
        self._moved()
        self.evaluator.start()

    def show_results(self) -> None:
        evaluator = self.evaluator
        self.query_one("#readout", Static).update(views.readout(self.session, evaluator))
        status = (
            Text(literal(evaluator.problem), "bold red") if evaluator.problem else self._message
        )
        if not status and evaluator.is_searching:
            status = Text(
                f"searching: {evaluator.search.trials if evaluator.search else 0} trials; s pauses",
                "green",
            )
        elif not status and evaluator.search_ending:
            status = Text(f"search: {evaluator.search_ending}; b goes to the best", "dim")
        self.query_one("#message", Static).update(status)
        self._show_tab()

    def on_workbench_measured(self, event: Measured) -> None:
        self.show_results()
        if isinstance(top := self.app.screen, Report):
            top.show_results()
        top.call_after_refresh(event.drawn.set)

    def on_knob_panel_stepped(self, event: KnobPanel.Stepped) -> None:
        if knob := self.query_one(KnobPanel).knob:
            self._do(lambda: self.session.step(knob, event.direction))

    def on_tabbed_content_tab_activated(self) -> None:
        self._show_tab()

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        self._go(self._trials[event.cursor_row].config)

    def action_tab(self, tab: str) -> None:
        self.query_one(KnobPanel).focus()
        self.query_one(TabbedContent).active = tab

    def action_enter_value(self) -> None:
        if knob := self.query_one(KnobPanel).knob:
            hint = ", ".join(map(words.setting, knob.options))
            self.app.push_screen(
                Prompt(knob.name, hint, lambda text: self._moved(self.session.enter(knob, text)))
            )

    def action_travel(self, is_back: bool) -> None:
        self._do(lambda: self.session.travel(is_back))

    def action_default(self) -> None:
        self._go(self.session.space.nearest(self.session.fixed))

    def action_best(self) -> None:
        history, fixed = self.session.history, self.session.fixed
        if self.evaluator.search:
            best = next(iter(history.fastest(fixed)), None)
        else:
            best = history.winner_within(fixed)
        self._go(best.config if best else self.session.config)

    def action_lock(self) -> None:
        if knob := self.query_one(KnobPanel).knob:
            self.session.locked ^= {knob.name}
            self.evaluator.set_searching(self.evaluator.is_searching, self.session.fixed)
            self._moved(f"{knob.name} is {'' if knob.name in self.session.locked else 'un'}locked")

    def action_pin(self) -> None:
        self.session.pinned = [*self.session.pinned, self.session.config][-2:]
        self._moved("pinned; c compares")

    def action_compare(self) -> None:
        if not self.session.pinned:
            self._moved("pin a config with p first")
            return
        self.evaluator.sweep(self.session.pinned)
        self.app.push_screen(
            Report("compare", lambda: views.comparison(self.session, self.evaluator))
        )

    def action_sweep(self) -> None:
        if knob := self.query_one(KnobPanel).knob:
            self.evaluator.sweep([self.session.turned(knob, option) for option in knob.options])
            report = Report(
                f"sweep of {knob.name}", lambda: views.sweep(self.session, self.evaluator, knob)
            )
            self.app.push_screen(report, lambda _: self.evaluator.sweep([]))

    def action_importance(self) -> None:
        chart = views.importance(self.session)
        self.app.push_screen(Report("which knobs matter", lambda: chart))

    def action_python(self) -> None:
        self.app.push_screen(Report("Python", lambda: Text(views.python(self.session))))

    def action_keys(self) -> None:
        self.app.push_screen(Report("keys", lambda: Text(_KEYS)))

    def action_search(self) -> None:
        self.evaluator.set_searching(not self.evaluator.is_searching, self.session.fixed)
        self.action_tab("Trials")
        self._moved()

    def _go(self, config: Config) -> None:
        self._do(lambda: self.session.go(config))

    def _do(self, change: Callable[[], str | None]) -> None:
        try:
            self._moved(change() or "")
        except InputError as error:
            self._message = Text(literal(error), "bold red")
            self.show_results()

    def _moved(self, message: str = "") -> None:
        self._message = Text(literal(message), "yellow")
        self.evaluator.want(self.session.config)
        self.query_one(KnobPanel).refresh()
        self.show_results()

    def _show_tab(self) -> None:
        """Only the one in sight is worked out, and only when what it shows has changed."""
        tab, key, evaluator = (
            self.query_one(TabbedContent).active,
            config_key(self.session.config),
            self.evaluator,
        )
        listing = evaluator.listing[1:] if evaluator.listing[0] == key else ("", "")
        state = (
            tab,
            len(self.session.history.records)
            if tab == "Trials"
            else (key, tab in ("Why", "IR", "Asm") and listing),
        )
        if state == self._drawn or not tab:
            return
        self._drawn = state
        if tab == "Trials":
            self._show_trials()
            return
        try:
            content = self._content(tab, *listing)
        except InputError as error:
            content = Text(literal(error), "bold red")
        self.query_one(f"#{tab}-text", Static).update(content)

    def _content(self, tab: str, ir: str, assembly: str) -> RenderableType:
        session = self.session
        if tab == "Why":
            return views.why(session, assembly)
        if tab != "Loops":
            texts = {"Formula": session.task.graph, "IR": ir or "…", "Asm": assembly or "…"}
            return views.plain(str(texts.get(tab) or session.schedule(session.config)))
        if (nest := loop_nest(session.schedule(session.config))) != self._nests[1]:
            self._nests = self._nests[1], nest
        lines, first = views.loop_lines(nest, self._nests[0])
        if first is not None:
            pane = self.query_one("#Loops ScrollableContainer")
            if not (
                self._nests[0] and pane.scroll_y <= first < pane.scroll_y + pane.size.height - 2
            ):
                self.call_after_refresh(pane.scroll_to, y=first - 2, animate=False)
        return lines

    def _show_trials(self) -> None:
        history, table = self.session.history, self.query_one(DataTable)
        records, row = list(history.records), table.cursor_row
        times = [record.time for record in records if record.phase != "final"]
        self.query_one("#chart", Static).update(
            best_so_far(times, max(self.query_one(TabbedContent).size.width - 1, 20), 4)
        )
        ranked = views.leaderboard(records)
        self._trials = ranked[:_MOST_ROWS] + [
            record for record in ranked[_MOST_ROWS:] if record.time == math.inf
        ]
        table.clear()
        for record in self._trials:
            time = (
                Text(words.duration(record.time))
                if record.time < math.inf
                else Text(literal(record.status), "bold red")
            )
            table.add_row(
                time,
                Text(record.phase, "dim"),
                Text(views.differences(record.config, history.default)),
            )
        table.move_cursor(row=row)

    def _on_evaluator_thread(self) -> None:
        """The evaluator waits for the drawing, so that it never times a kernel meanwhile."""
        drawn = threading.Event()
        if self.post_message(self.Measured(drawn)):
            drawn.wait(_SECONDS_TO_DRAW)
