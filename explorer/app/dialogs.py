"""Small screens over the main one."""

from collections.abc import Callable
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from tunewright.compiler.errors import InputError
from tunewright.explorer.literal import literal


class Report(ModalScreen[None]):
    """Shows what a function gives, afresh whenever it is told to."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,enter", "dismiss"),
        Binding("q", "app.quit"),
    ]

    def __init__(self, heading: str, content: Callable[[], RenderableType]) -> None:
        super().__init__()
        self._heading = heading
        self._content = content

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as box:
            box.border_title = Text(literal(self._heading))
            box.border_subtitle = "esc closes"
            yield Static(self._content())

    def show_results(self) -> None:
        for body in self.query(Static):
            body.update(self._content())


class Prompt(ModalScreen[None]):
    """Stays open, and says why, until `accept` takes the text."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, heading: str, hint: str, accept: Callable[[str], None]) -> None:
        super().__init__()
        self._heading = heading
        self._hint = hint
        self._accept = accept

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = Text(literal(self._heading))
            yield steady_input()
            yield Static(Text(self._hint, "dim"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self._accept(event.value)
        except InputError as error:
            self.query_one(Static).update(Text(literal(error), "bold red"))
        else:
            self.dismiss()


def steady_input(placeholder: str = "") -> Input:
    """A blinking cursor would draw while a kernel is timed."""
    field = Input(placeholder=placeholder, select_on_focus=False)
    field.cursor_blink = False
    return field
