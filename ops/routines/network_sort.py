"""A bitonic network, with a different row in each lane of a vector."""

import math

from tunewright.compiler.graph.definitions import Routine
from tunewright.compiler.ir.dtypes import F64, U64
from tunewright.compiler.ir.integers import ceil_div
from tunewright.compiler.language.builder import LoopBuilder, Memory, lanes
from tunewright.compiler.language.tensor import Scalar, where
from tunewright.ops.broadcast import minimum
from tunewright.ops.elementwise import reinterpret
from tunewright.ops.routines.entries import Row, Sorting

# Entries are compared as floats, which every vector unit can take the least and greatest of.
_FLOAT_ONE = 1023 << 52  # its bits, which are added so that no entry is a denormal
_MOST_ENTRY_BITS = 61  # with more, that sum could be a NaN


def suits_network(sorting: Sorting) -> bool:
    return sorting.key_bits + sorting.position_bits <= _MOST_ENTRY_BITS


def network_sort(sorting: Sorting, width: int, vector: int) -> Routine:
    """`width` rows at a time; `vector` elements of a row are turned into entries at once."""
    levels = sorting.position_bits
    code = LoopBuilder(group=ceil_div(sorting.rows, width))
    first = code.axes[0] * width
    table = code.array("table", (2**levels, width), F64)
    across = lanes(width)
    with code.range("lane", 0, width) as lane, code.vectors("i", sorting.length, vector) as i:
        (entry,) = Row(code, sorting, minimum(first + lane, sorting.rows - 1)).entry(i)
        table[i, lane] = reinterpret(entry + _FLOAT_ONE, F64)
    with code.range("i", sorting.length, 2**levels) as i:
        table[i, across] = math.inf
    _sort_columns(code, table, levels, across)
    with (
        code.range("lane", 0, minimum(width, sorting.rows - first)) as lane,
        code.range("rank", 0, sorting.kept) as rank,
    ):
        Row(code, sorting, first + lane).write(rank, (reinterpret(table[rank, lane], U64),))
    return code.routine(sorting.outputs, sorting.pattern)


def _sort_columns(code: LoopBuilder, table: Memory, levels: int, across: Scalar) -> None:
    with code.range("level", 0, levels) as level, code.range("step", 0, level + 1) as step:
        distance = code.let("distance", 1 << (level - step))
        # A level's first step pairs each place with its mirror image, so every run ascends.
        flip = code.let("flip", where(step == 0, 2 * distance - 1, distance))
        with code.range("pair", 0, 2 ** (levels - 1)) as pair:
            low = pair + (pair & -distance)  # a zero is put in at the bit of the distance
            a = table[low, across]
            b = table[low ^ flip, across]
            code.assign((a, where(a < b, a, b)), (b, where(b > a, b, a)))
