"""Printing. Nothing that is printed is ever read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tunewright.explorer.literal import literal

_PIPED_WIDTH = 10_000


def console() -> Console:
    return Console(
        markup=False,
        emoji=False,
        highlight=False,
        width=None if sys.stdout.isatty() else _PIPED_WIDTH,
    )


def say(text: str) -> None:
    print(literal(text), flush=True)


def say_json(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {literal(message)}", file=sys.stderr, flush=True)


def say_table(
    headings: Sequence[str], rows: Iterable[Sequence[str | Text]], caption: str = ""
) -> None:
    """A heading that starts with `>` is that of a column of figures."""
    columns = [
        Column(name[1:], justify="right", no_wrap=True)
        if name[0] == ">"
        else Column(name, overflow="fold")
        for name in headings
    ]
    table = Table(
        *columns,
        box=box.SIMPLE_HEAD if sys.stdout.isatty() else None,
        pad_edge=False,
        show_edge=False,
    )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(literal(cell)) for cell in row))
    screen = console()
    with screen.capture() as captured:
        screen.print(*[Text(literal(caption), "bold")] * bool(caption), table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)
