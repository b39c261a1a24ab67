"""Values written at given coordinates."""

from collections.abc import Sequence

from tunewright.compiler.graph.definitions import Pattern, Routine
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.ir.integers import ceil_div
from tunewright.compiler.language.builder import LoopBuilder
from tunewright.ops.broadcast import minimum
from tunewright.ops.coordinates import flat, signed, unflat, within


def scatter(pattern: Pattern, outputs: Sequence[Buffer], parts: int = 1) -> Routine:
    """Each part owns a stretch of the output, and goes through all the coordinates in order."""
    code = LoopBuilder(part=parts)
    indices, values, default = map(code.memory, pattern.operands)
    (output,) = outputs
    out = code.memory(output)
    stretch = ceil_div(output.size, parts)
    start = code.axes[0] * stretch
    stop = minimum(start + stretch, output.size)
    with code.range("place", start, stop) as place:
        out[unflat(place, output.shape)] = default[()]
    with code.range("entry", 0, values.buffer.size) as entry:
        point = [signed(indices[entry, axis]) for axis in range(len(output.shape))]
        offset = flat(point, output.shape)
        with code.when(within(point, output.shape) & (offset >= start) & (offset < stop)):
            out[point] = values[entry]
    return code.routine(outputs, pattern)
