"""A matrix in compressed sparse rows, times a dense one."""

from collections.abc import Sequence

from tunewright.compiler.graph.definitions import Pattern, Routine
from tunewright.compiler.ir.dtypes import F16, F32
from tunewright.compiler.ir.expr import Buffer, const
from tunewright.compiler.language.builder import LoopBuilder, lanes
from tunewright.compiler.language.tensor import Scalar
from tunewright.ops.arguments import clamped, signed
from tunewright.ops.broadcast import minimum

_LONGEST_RUN = 512  # of additions into one accumulator, which keeps a long row accurate


def csr_product(pattern: Pattern, outputs: Sequence[Buffer], width: int = 1) -> Routine:
    """Each point sums `width` columns of a row at once."""
    (output,) = outputs
    (rows, columns), (depth, _) = output.shape, pattern.operands[3].shape
    code = LoopBuilder(row=rows, tile=-(-columns // width))
    values, indices, offsets, factor = map(code.memory, pattern.operands)
    row, tile = code.axes
    count = values.buffer.size
    zero = Scalar(const(0, F32 if output.dtype == F16 else output.dtype))

    def multiply(width: int, first: Scalar) -> None:
        across = first + lanes(width)
        start, stop = (
            code.let(name, clamped(offsets[row + n], count))
            for n, name in enumerate(("start", "stop"))
        )
        total = code.let("total", zero, width)
        with code.repeat_while(start < stop):
            run = code.let("run", zero, width)
            with code.range("entry", start, minimum(start + _LONGEST_RUN, stop), count) as entry:
                column = signed(indices[entry])
                with code.when((column >= 0) & (column < depth)):
                    term = values[entry].astype(zero.dtype) * factor[column, across].astype(
                        zero.dtype
                    )
                    code.assign((run, run + term))
            code.assign((total, total + run), (start, start + _LONGEST_RUN))
        code.memory(output)[row, across] = total

    with code.when(tile < columns // width):
        multiply(width, tile * width)
    if columns % width:
        with code.otherwise():
            multiply(columns % width, tile * width)
    return code.routine(outputs, pattern)
