"""Printing. Nothing that is printed is ever read as markup."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tunewright.explorer.literal import literal

_PIPED_WIDTH = 10_000


class ExitStatus(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 130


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
    print(json.dumps(fields, default=msgspec.to_builtins), flush=True)


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {literal(message)}", file=sys.stderr, flush=True)


def say_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[str | Text]],
    *,
    figures: Collection[str],
    caption: str = "",
) -> None:
    """`figures` has the headings of the columns that hold numbers."""
    columns = [
        Column(heading, justify="right", no_wrap=True)
        if heading in figures
        else Column(heading, overflow="fold")
        for heading in headings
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
        if caption:
            screen.print(Text(literal(caption), "bold"))
        screen.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)
