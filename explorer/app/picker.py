"""The screen that asks which workload to explore."""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static

from tunewright.compiler.errors import InputError
from tunewright.explorer.app.dialogs import steady_input
from tunewright.explorer.literal import literal
from tunewright.ops import registry
from tunewright.tuner.logs.record import Record
from tunewright.tuner.tasks.task import Task

EXAMPLES = [
    "nn.dense(f32[128,768], const(f32[3072,768]))",
    "nn.conv2d_nchw(f32[1,64,56,56], const(f32[64,64,3,3]), padding=1)",
    "nn.depthwise_conv2d_nchw(f32[1,144,56,56], const(f32[144,1,3,3]), padding=1)",
    "nn.softmax(f32[1536,128])",
    "sum(f32[2048,2048], axis=0)",
    "transpose(f32[2048,2048])",
    "argsort(f32[256,4096])",
]
_INVITATION = "Type a workload, or choose one with ↑ ↓ and enter. Esc leaves."


class _Origin(StrEnum):
    LOG = "log"
    AS_LOGGED = "as logged"  # only the logged graph defines it
    EXAMPLE = "example"
    OPERATOR = "operator"


class _Offer(NamedTuple):
    origin: _Origin
    text: str
    record: Record | None = None


class Picker(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "move(1)", priority=True),
        Binding("up", "move(-1)", priority=True),
        Binding("escape", "leave"),
    ]

    def __init__(
        self,
        logged: Sequence[Record],
        open_task: Callable[[Callable[[], Task]], None],
        leave: Callable[[], None],
    ) -> None:
        super().__init__()
        self._logged = logged
        self._open = open_task
        self._leave = leave
        self._offered: list[_Offer] = []

    def compose(self) -> ComposeResult:
        yield Static(Text(" tunewright explore", "bold"), classes="bar")
        yield steady_input(EXAMPLES[0])
        yield Static(Text(_INVITATION, "dim"), id="hint")
        yield OptionList()

    def on_mount(self) -> None:
        self.query_one(OptionList).can_focus = False
        self._offer("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._offer(event.value.strip())

    def on_input_submitted(self, event: Input.Submitted) -> None:
        highlighted = self.query_one(OptionList).highlighted
        if highlighted is None:
            self._attempt(lambda: Task.parse(event.value or EXAMPLES[0]))
        else:
            self._choose(highlighted)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._choose(event.option_index)

    def action_move(self, distance: int) -> None:
        options = self.query_one(OptionList)
        if distance > 0:
            options.action_cursor_down()
        else:
            options.action_cursor_up()

    def action_leave(self) -> None:
        self._leave()

    def _all_offers(self) -> Iterator[_Offer]:
        for record in self._logged:
            origin = _Origin.LOG if record.is_defined_here else _Origin.AS_LOGGED
            yield _Offer(origin, record.workload, record)
        for workload in EXAMPLES:
            yield _Offer(_Origin.EXAMPLE, workload)
        for name, function in registry.OPERATORS.items():
            yield _Offer(_Origin.OPERATOR, name + registry.signature_text(function))

    def _offer(self, typed: str) -> None:
        """Only the operator's name narrows the list, and not the arguments after it."""
        name, bracket, _ = typed.partition("(")
        self._offered = [offer for offer in self._all_offers() if name + bracket in offer.text]
        prompts = (
            Text.assemble((f"{offer.origin:10}", "dim"), literal(offer.text))
            for offer in self._offered
        )
        self.query_one(OptionList).clear_options().add_options(prompts)

    def _choose(self, number: int) -> None:
        offer = self._offered[number]
        if offer.record:
            self._attempt(offer.record.current_task)
        elif offer.origin is _Origin.EXAMPLE:
            self._attempt(lambda: Task.parse(offer.text))
        else:
            name, _, _ = offer.text.partition("(")
            self._begin_call(name)

    def _begin_call(self, name: str) -> None:
        field = self.query_one(Input)
        field.value = f"{name}("
        field.cursor_position = len(field.value)
        hint = f"{registry.summary(registry.OPERATORS[name])} Give tensors as in f32[128,64]."
        self.query_one("#hint", Static).update(Text(literal(hint)))

    def _attempt(self, define: Callable[[], Task]) -> None:
        try:
            self._open(define)
        except InputError as error:
            self.query_one("#hint", Static).update(Text(literal(error), "bold red"))
