"""Radix sort, least significant digit first."""

from tunewright.compiler.graph.definitions import Routine
from tunewright.compiler.ir.dtypes import I32, I64, INTEGER_RANGES
from tunewright.compiler.language.builder import LoopBuilder
from tunewright.compiler.language.tensor import Operand, Scalar
from tunewright.ops.routines.entries import Entries, Entry, Row, Sorting, held


def radix_sort(sorting: Sorting, digit_bits: int, width: int) -> Routine:
    code, length = LoopBuilder(row=sorting.rows), sorting.length
    row = Row(code, sorting, code.axes[0])
    passes, buckets = -(-sorting.key_bits // digit_bits), 2**digit_bits
    lowest = sorting.position_bits if sorting.words == 1 else 0
    sides = [Entries.local(code, "entries", (length,), sorting) for _ in range(min(passes, 2))]
    starts = code.array(
        "starts", (passes, buckets), I32 if length < INTEGER_RANGES[I32][1] else I64
    )

    def bucket(entry: Entry, level: int) -> tuple[Operand, Scalar]:
        return level, (entry[0] >> (lowest + level * digit_bits)) & (buckets - 1)

    with code.range("level", 0, passes) as level, code.vectors("digit", buckets, width) as digit:
        starts[level, digit] = 0
    with code.vectors("i", length, width) as i:
        sides[0][i] = row.entry(i)
    with code.range("i", 0, length) as i:
        for n in range(passes):
            starts[bucket(sides[0][i], n)] += 1
    totals = [code.let("total", starts[0, 0] * 0) for _ in range(passes)]
    with code.range("digit", 0, buckets) as digit:
        for n, total in enumerate(totals):
            code.assign((starts[n, digit], total), (total, total + starts[n, digit]))
    for n in range(passes):
        with code.range("i", 0, length) as i:
            entry = held(code, "entry", sides[n % 2][i])
            place = code.let("place", starts[bucket(entry, n)])
            starts[bucket(entry, n)] = place + 1
            if n + 1 < passes:
                sides[1 - n % 2][place] = entry
            else:
                with code.when((place < sorting.kept) | (sorting.kept == length)):
                    row.write(place, entry)
    return code.routine(sorting.outputs, sorting.pattern)
