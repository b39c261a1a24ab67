"""Merge sort, from the bottom up and without branches on the data."""

from collections.abc import Sequence

from tunewright.compiler.graph.definitions import Pattern, Routine
from tunewright.compiler.ir.dtypes import I64
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.language.builder import LoopBuilder
from tunewright.compiler.language.tensor import Scalar
from tunewright.ops.broadcast import minimum
from tunewright.ops.routines.entries import Entries, Row, Sorting, either, held, precedes


def merge_sort(pattern: Pattern, outputs: Sequence[Buffer]) -> Routine:
    sorting = Sorting(pattern, outputs)
    length = sorting.length
    code = LoopBuilder(row=sorting.rows)
    row = Row(code, sorting, code.axes[0])
    # Each level merges from one side into the other. A side's last entry is read, but never used.
    runs = Entries.local(code, "runs", (2, length + 1), sorting)
    with code.range("i", 0, length) as i:
        runs[0, i] = row.entry(i)
    for side in range(2):
        runs[side, length] = runs[0, 0]
    passes = max(length - 1, 0).bit_length()
    with code.range("level", 0, passes) as level:
        width = code.let("width", 1 << level)
        start = code.let("start", 0)
        with code.repeat_while(start < length):
            middle = code.let("middle", minimum(start + width, length))
            stop = code.let("stop", minimum(middle + width, length))
            _merge(code, runs, level % 2, start, middle, stop, length)
            code.assign((start, stop))
    with code.range("rank", 0, sorting.kept) as rank:
        row.write(rank, runs[passes % 2, rank])
    return code.routine(outputs, pattern)


def _merge(
    code: LoopBuilder,
    runs: Entries,
    side: Scalar,
    start: Scalar,
    middle: Scalar,
    stop: Scalar,
    length: int,
) -> None:
    """The two runs that meet at `middle` on one side become one on the other."""
    left = code.let("left", start)
    right = code.let("right", middle)
    with code.range("place", start, stop, length) as place:
        a = held(code, "a", runs[side, left])
        b = held(code, "b", runs[side, right])
        takes_left = code.let("takes_left", (left < middle) & ((right >= stop) | precedes(a, b)))
        runs[1 - side, place] = either(takes_left, a, b)
        step = takes_left.astype(I64)
        code.assign((left, left + step), (right, right + 1 - step))
