"""The main screen: knobs on the left, what they give on the right, and the speed below."""

import threading
from collections.abc import Callable
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Static, TabbedContent

from tunewright.compiler.errors import InputError
from tunewright.explorer import words
from tunewright.explorer.app import reports
from tunewright.explorer.app.dialogs import Prompt, Report
from tunewright.explorer.app.evaluator import Evaluator
from tunewright.explorer.app.knob_panel import KnobPanel
from tunewright.explorer.app.panes import PANES, Pane, TrialsPane
from tunewright.explorer.app.readout import readout
from tunewright.explorer.app.session import Session
from tunewright.explorer.literal import literal
from tunewright.ops.templates.knobs import Config
from tunewright.tuner.logs.history import TaskHistory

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
        Binding("u", "undo", "undo"),
        Binding("b", "best", "best"),
        Binding("question_mark", "keys", "keys"),
        Binding("q", "app.quit", "quit"),
        Binding("r", "redo", show=False),
        Binding("d", "default", show=False),
        Binding("l", "lock", show=False),
        Binding("p", "pin", show=False),
        Binding("c", "compare", show=False),
        Binding("i", "importance", show=False),
        Binding("y", "python", show=False),
        Binding("o", "app.pick", show=False),
        *(Binding(str(key), f"tab('{title}')", show=False) for key, title in enumerate(PANES, 1)),
    ]

    class Measured(Message):
        def __init__(self, drawn: threading.Event) -> None:
            super().__init__()
            self.drawn = drawn

    def __init__(self, history: TaskHistory) -> None:
        super().__init__()
        self.session = Session(history)
        self.evaluator = Evaluator(history, self._on_evaluator_thread)
        self._drawn: tuple[Pane, object] | None = None  # the pane in sight, and its state
        self._message = Text()

    def compose(self) -> ComposeResult:
        task = literal(self.session.task)
        device = literal(self.session.target.device)
        yield Static(Text.assemble(" ", (task, "bold"), "  ", device, no_wrap=True), classes="bar")
        with Horizontal():
            yield KnobPanel(self.session)
            with TabbedContent():
                for title, pane in PANES.items():
                    yield pane(title, self.session, self.evaluator)
        yield Static(id="readout")
        yield Static(id="message")
        yield Footer(show_command_palette=False)

    def on_mount(self) -> None:
        self.query_one("Tabs").can_focus = False
        self.query_one(KnobPanel).focus()
        self._moved()
        self.evaluator.start()

    def show_results(self) -> None:
        self.query_one("#readout", Static).update(readout(self.session, self.evaluator))
        self.query_one("#message", Static).update(self._status())
        self._show_tab()

    def on_workbench_measured(self, event: Measured) -> None:
        self.show_results()
        top = self.app.screen
        if isinstance(top, Report):
            top.show_results()
        top.call_after_refresh(event.drawn.set)

    def on_knob_panel_stepped(self, event: KnobPanel.Stepped) -> None:
        if knob := self.query_one(KnobPanel).knob:
            self._do(lambda: self.session.step(knob, event.direction))

    def on_tabbed_content_tab_activated(self) -> None:
        self._show_tab()

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        self._go(self.query_one(TrialsPane).rows[event.cursor_row].config)

    def action_tab(self, tab: str) -> None:
        self.query_one(KnobPanel).focus()
        self.query_one(TabbedContent).active = tab

    def action_enter_value(self) -> None:
        if knob := self.query_one(KnobPanel).knob:
            hint = ", ".join(map(words.setting, knob.options))
            self.app.push_screen(
                Prompt(knob.name, hint, lambda text: self._moved(self.session.enter(knob, text)))
            )

    def action_undo(self) -> None:
        self._do(self.session.undo)

    def action_redo(self) -> None:
        self._do(self.session.redo)

    def action_default(self) -> None:
        self._go(self.session.space.nearest(self.session.fixed))

    def action_best(self) -> None:
        history = self.session.history
        if self.evaluator.search:  # its trials have had no final round yet
            best = history.fastest_within(self.session.fixed)
        else:
            best = history.winner_within(self.session.fixed)
        self._go(best.config if best else self.session.config)

    def action_lock(self) -> None:
        if knob := self.query_one(KnobPanel).knob:
            self.session.locked ^= {knob.name}
            self.evaluator.lock(self.session.fixed)
            state = "locked" if knob.name in self.session.locked else "unlocked"
            self._moved(f"{knob.name} is {state}")

    def action_pin(self) -> None:
        self.session.pin()
        self._moved("pinned; c compares")

    def action_compare(self) -> None:
        if not self.session.pinned:
            self._moved("pin a config with p first")
            return
        self.evaluator.sweep(self.session.pinned)
        self._report("compare", lambda: reports.comparison(self.session, self.evaluator))

    def action_sweep(self) -> None:
        if knob := self.query_one(KnobPanel).knob:
            self.evaluator.sweep([self.session.turned(knob, option) for option in knob.options])
            report = Report(
                f"sweep of {knob.name}", lambda: reports.sweep(self.session, self.evaluator, knob)
            )
            self.app.push_screen(report, callback=lambda _: self.evaluator.sweep([]))

    def action_importance(self) -> None:
        chart = reports.importance(self.session)
        self._report("which knobs matter", lambda: chart)

    def action_python(self) -> None:
        self._report("Python", lambda: Text(reports.python(self.session)))

    def action_keys(self) -> None:
        self._report("keys", lambda: Text(_KEYS))

    def action_search(self) -> None:
        self.evaluator.lock(self.session.fixed)
        self.evaluator.toggle_search()
        self.action_tab("Trials")
        self._moved()

    def _report(self, heading: str, content: Callable[[], RenderableType]) -> None:
        self.app.push_screen(Report(heading, content))

    def _go(self, config: Config) -> None:
        self._do(lambda: self.session.go(config))

    def _do(self, change: Callable[[], str | None]) -> None:
        """Show what the change returns, or why it is refused."""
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

    def _status(self) -> Text:
        evaluator = self.evaluator
        if evaluator.problem:
            return Text(literal(evaluator.problem), "bold red")
        if self._message:
            return self._message
        if evaluator.is_searching:
            search = evaluator.search
            return Text(f"searching: {search.trials if search else 0} trials; s pauses", "green")
        if evaluator.search_ending:
            return Text(f"search: {evaluator.search_ending}; b goes to the best", "dim")
        return Text()

    def _show_tab(self) -> None:
        """Only the one in sight is worked out, and only when what it shows has changed."""
        pane = self.query_one(TabbedContent).active_pane
        if isinstance(pane, Pane) and self._drawn != (pane, pane.state):
            self._drawn = pane, pane.state
            pane.draw()

    def _on_evaluator_thread(self) -> None:
        """The evaluator waits for the drawing, so that it never times a kernel meanwhile."""
        drawn = threading.Event()
        if self.post_message(self.Measured(drawn)):
            drawn.wait(_SECONDS_TO_DRAW)
