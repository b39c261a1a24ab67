"""A loop nest in colour, with a mark beside each line that has changed."""

import difflib
import re
from typing import NamedTuple

from rich.text import Text

from tunewright.explorer.literal import literal

_STYLES = {  # by a pattern in the line; the first that is found counts
    r" in parallel\(| in blockIdx": "bold magenta",
    r" in threadIdx": "bold blue",
    r" in vector\(": "bold green",
    r" in unrolled\(": "yellow",
    r"^\s*for ": "cyan",
    r"^# |^\s*if |^\s*[\w.]+: ": "dim",
}
_LONGEST_LINE = 300
_TIMED_HEADING = "# in each call"

MARGIN = 2  # the lines that stay in sight above the focus


class LoopView(NamedTuple):
    text: Text
    focus: int | None  # the line to bring into sight


def loop_view(nest: str, before: str) -> LoopView:
    """`before` is the nest that was on screen, or nothing."""
    lines = _lines(nest)
    changed = _changed(_lines(before), lines) if before else set()
    rows = []
    for number, line in enumerate(lines):
        mark = "▌" if number in changed else " "
        rows.append(Text.assemble((mark, "bold red"), (literal(line), _style(line))))
    text = Text("\n", no_wrap=True).join(rows)
    # The stages that run in bind are not timed, so they are of less interest.
    timed_from = lines.index(_TIMED_HEADING) if _TIMED_HEADING in lines else 0
    if timed_from and not before:
        return LoopView(text, focus=timed_from + MARGIN)
    return LoopView(text, min((number for number in changed if number > timed_from), default=None))


def _lines(nest: str) -> list[str]:
    return [line[:_LONGEST_LINE] for line in nest.splitlines()]


def _changed(old: list[str], new: list[str]) -> set[int]:
    """The numbers of the new lines that match no old one."""
    changed = set(range(len(new)))
    for block in difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
        changed.difference_update(range(block.b, block.b + block.size))
    return changed


def _style(line: str) -> str:
    return next((style for pattern, style in _STYLES.items() if re.search(pattern, line)), "")
