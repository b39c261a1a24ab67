"""The list of knobs."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widget import Widget

from tunewright.explorer import words
from tunewright.explorer.app.session import Session
from tunewright.explorer.literal import literal
from tunewright.ops.templates.knobs import Knob

_VALUE_WIDTH = 14
_FIELD_WIDTH = _VALUE_WIDTH + 2  # with an arrow on each side


class KnobPanel(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("left", "step(-1)", show=False),
        Binding("right", "step(1)", "turn", key_display="←→"),
        Binding("enter", "screen.enter_value", show=False),
    ]

    class Stepped(Message):
        def __init__(self, direction: int) -> None:
            super().__init__()
            self.direction = direction

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._cursor = 0

    @property
    def knob(self) -> Knob | None:
        knobs = self._session.knobs
        return knobs[min(self._cursor, len(knobs) - 1)] if knobs else None

    def render(self) -> Text:
        chosen = self.knob
        if chosen is None:
            return Text("no knobs", "dim")
        visible = self._session.knobs[self._first_visible :]
        return Text("\n").join(
            self._line(knob, is_chosen=knob.name == chosen.name) for knob in visible
        )

    def action_move(self, distance: int) -> None:
        self._cursor = (self._cursor + distance) % max(len(self._session.knobs), 1)
        self.refresh()

    def action_step(self, direction: int) -> None:
        self.post_message(self.Stepped(direction))

    def on_click(self, event: events.Click) -> None:
        """On the left or the right half of a value, a click also turns the knob."""
        offset = event.get_content_offset(self)
        if not offset:
            return
        row = self._first_visible + offset.y
        if row >= len(self._session.knobs):
            return
        self._cursor = row
        self.refresh()
        along_field = offset.x - (self.size.width - _FIELD_WIDTH)
        if along_field >= 0:
            self.action_step(1 if along_field > _VALUE_WIDTH // 2 else -1)

    def on_focus(self) -> None:
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    @property
    def _first_visible(self) -> int:
        cursor = min(self._cursor, len(self._session.knobs) - 1)
        return max(cursor - self.size.height + 1, 0)

    def _line(self, knob: Knob, *, is_chosen: bool) -> Text:
        room = max(self.size.width - _FIELD_WIDTH - 2, 1)  # less the pointer and a gap
        pointer = ">" if is_chosen else " "
        name = literal(knob.name)[-room:].ljust(room)
        value = self._session.config[knob.name]
        shown = words.setting(value).replace(" > ", ">")[:_VALUE_WIDTH]
        is_default = value == self._session.history.default.get(knob.name)
        left, right = self._arrows(knob)
        line = Text.assemble(
            f"{pointer}{name} ",
            (left, "dim"),
            (f"{shown:^{_VALUE_WIDTH}}", "" if is_default else "bold"),
            (right, "dim"),
        )
        if is_chosen and self.has_focus:
            line.stylize("reverse")
        return line

    def _arrows(self, knob: Knob) -> tuple[str, str]:
        if knob.name in self._session.locked:
            return "[", "]"
        if len(knob.options) > 1:
            return "◂", "▸"
        return " ", " "
