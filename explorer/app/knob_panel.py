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
        session, lines, chosen = self._session, [], self.knob
        room = max(self.size.width - _VALUE_WIDTH - 4, 1)
        for knob in session.knobs[self._first :]:
            is_locked, is_chosen = (
                knob.name in session.locked,
                bool(chosen and knob.name == chosen.name),
            )
            arrows = "[]" if is_locked else "◂▸" if len(knob.options) > 1 else "  "
            value = words.setting(session.config[knob.name]).replace(" > ", ">")[:_VALUE_WIDTH]
            name = f"{'>' if is_chosen else ' '}{literal(knob.name)[-room:]:<{room}} "
            is_turned = session.config[knob.name] != session.history.default.get(knob.name)
            line = Text.assemble(
                name,
                (arrows[0], "dim"),
                (f"{value:^{_VALUE_WIDTH}}", "bold" * is_turned),
                (arrows[1], "dim"),
            )
            line.stylize("reverse" * (is_chosen and self.has_focus))
            lines.append(line)
        return Text("\n").join(lines) if lines else Text("no knobs", "dim")

    def action_move(self, distance: int) -> None:
        self._cursor = (self._cursor + distance) % max(len(self._session.knobs), 1)
        self.refresh()

    def action_step(self, direction: int) -> None:
        self.post_message(self.Stepped(direction))

    def on_click(self, event: events.Click) -> None:
        """On the left or the right half of a value, a click also turns the knob."""
        if (at := event.get_content_offset(self)) and self._first + at.y < len(self._session.knobs):
            self._cursor = self._first + at.y
            self.refresh()
            if (along := at.x - (self.size.width - _VALUE_WIDTH - 2)) >= 0:
                self.action_step(1 if along > _VALUE_WIDTH // 2 else -1)

    def on_focus(self) -> None:
        self.refresh()

    on_blur = on_focus

    @property
    def _first(self) -> int:
        return max(min(self._cursor, len(self._session.knobs) - 1) - self.size.height + 1, 0)
