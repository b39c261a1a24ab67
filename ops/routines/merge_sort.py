"""Merge sort, from the bottom up and without branches on the data."""

from collections.abc import Sequence

from tunewright.compiler.graph.definitions import Pattern, Routine
from tunewright.compiler.ir.dtypes import I64
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.language.builder import LoopBuilder
from tunewright.ops.broadcast import minimum
from tunewright.ops.routines.entries import Entries, Row, Sorting, either, held, precedes


def merge_sort(pattern: Pattern, outputs: Sequence[Buffer]) -> Routine:
    sorting = Sorting(pattern, outputs)
    code, length = LoopBuilder(row=sorting.rows), sorting.length
    row = Row(code, sorting, code.axes[0])
    runs = Entries.local(code, "runs", (2, length + 1), sorting)  # the last is read, but never used
    with code.range("i", 0, length) as i:
        runs[0, i] = row.entry(i)
    for side in range(2):
        runs[side, length] = runs[0, 0]
    passes = max(length - 1, 0).bit_length()
    with code.range("level", 0, passes) as level:
        width, start = code.let("width", 1 << level), code.let("start", 0)
        with code.repeat_while(start < length):
            middle = code.let("middle", minimum(start + width, length))
            stop = code.let("stop", minimum(middle + width, length))
            left, right = code.let("left", start), code.let("right", middle)
            with code.range("place", start, stop, length) as place:
                a, b = (
                    held(code, "a", runs[level % 2, left]),
                    held(code, "b", runs[level % 2, right]),
                )
                takes_left = code.let(
                    "takes_left", (left < middle) & ((right >= stop) | precedes(a, b))
                )
                runs[1 - level % 2, place] = either(takes_left, a, b)
                step = takes_left.astype(I64)
                code.assign((left, left + step), (right, right + 1 - step))
            code.assign((start, stop))
    with code.range("rank", 0, sorting.kept) as rank:
        row.write(rank, runs[passes % 2, rank])
    return code.routine(outputs, pattern)
