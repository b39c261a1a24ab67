"""The first k of a row without sorting it: a heap of the best so far, behind a vector filter."""

from tunewright.compiler.graph.definitions import Routine
from tunewright.compiler.ir import build
from tunewright.compiler.ir.dtypes import I64, U64
from tunewright.compiler.ir.expr import Op
from tunewright.compiler.language.builder import LoopBuilder, lanes
from tunewright.compiler.language.tensor import Scalar
from tunewright.ops.routines.entries import Entries, Entry, Row, Sorting, either, held, precedes


def heap_select(sorting: Sorting, width: int) -> Routine:
    code, kept = LoopBuilder(row=sorting.rows), sorting.kept
    row = Row(code, sorting, code.axes[0])
    heap = Entries.local(code, "heap", (kept + 1,), sorting)  # its root is the last that is kept

    def sink(entry: Entry, start: Scalar | int, size: Scalar | int) -> None:
        moving = held(code, "moving", entry)
        hole, child = code.let("hole", start), code.let("child", 2 * start + 1)
        with code.repeat_while(child < size):
            goes_right = code.let(
                "goes_right", (child + 1 < size) & precedes(heap[child], heap[child + 1])
            )
            later = held(code, "later", either(goes_right, heap[child + 1], heap[child]))
            with code.when(precedes(moving, later)):
                heap[hole] = later
                code.assign((hole, child + goes_right), (child, 2 * (child + goes_right) + 1))
            with code.otherwise():
                code.assign((child, size))
        heap[hole] = moving

    def consider(position: Scalar) -> None:
        with code.when(precedes(row.entry(position), heap[0])):
            sink(row.entry(position), 0, kept)
            code.assign((threshold, row.value(row.position_of(heap[0]))))

    with code.range("i", 0, kept) as i:
        heap[i] = row.entry(i)
    heap[kept] = heap[0]
    with code.range("i", 0, kept // 2) as i:
        sink(heap[kept // 2 - 1 - i], kept // 2 - 1 - i, kept)
    threshold = code.let("threshold", row.value(row.position_of(heap[0])))
    chunks = (sorting.length - kept) // width
    with code.range("chunk", 0, chunks) as chunk:
        start = kept + chunk * width
        values = row.value(start + lanes(width))
        # Asked this way round, NaNs pass the filter, and the entries decide.
        loses = values >= threshold if sorting.pattern.options["ascending"] else values <= threshold
        passed = code.let("passed", Scalar(build.make(Op.LANE_BITS, U64, ((~loses).expr,))))
        with code.repeat_while(passed != 0):
            consider(start + Scalar(build.apply(Op.LOWEST_BIT, passed.expr)).astype(I64))
            code.assign((passed, passed & (passed - 1)))
    with code.range("i", kept + chunks * width, sorting.length) as i:
        consider(i)
    with code.range("i", 0, kept) as i:
        last = kept - 1 - i
        row.write(last, heap[0])
        sink(heap[last], 0, last)
    return code.routine(sorting.outputs, sorting.pattern)
