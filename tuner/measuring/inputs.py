"""Random inputs that make a fair trial: indices in range, and well-formed sparse matrices."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tunewright.compiler.dtypes import F64, INTEGER_RANGES, Array
from tunewright.compiler.graph import Formula, Graph, Routine
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.ir.reducers import PROD
from tunewright.ops.templates.fusion import fuse

_LARGEST_INTEGER = 2**15


def random_inputs(graph: Graph, seed: int = 0, positive: bool = False) -> list[Array]:
    generator = np.random.default_rng(seed)
    special = dict(_indices(fuse(graph), generator))
    products = (d for d in graph.definitions if d.reduction and d.reduction.attr.reducer is PROD)
    factors = max((math.prod(k.extent for k in d.reduce_axes) for d in products), default=0)

    def values(buffer: Buffer) -> Array:
        if buffer.dtype.kind != "f":
            low, high = INTEGER_RANGES[buffer.dtype]
            if buffer in special:
                return np.minimum(special[buffer](), min(high, 2**62)).reshape(buffer.shape)
            ends = max(low, 1 if positive else -_LARGEST_INTEGER), min(high, _LARGEST_INTEGER)
            return generator.integers(*ends, buffer.shape, np.int32, endpoint=True)
        normal = generator.standard_normal(buffer.shape, F64 if buffer.dtype == F64 else np.float32)
        # Near 1, a long product neither overflows nor vanishes.
        return np.exp(normal / math.sqrt(factors or 16)) if factors or positive else normal

    return [np.asarray(values(buffer), buffer.dtype) for buffer in graph.inputs]


def _indices(
    graph: Graph, generator: np.random.Generator
) -> Iterator[tuple[Buffer, Callable[[], Array]]]:
    def below(buffer: Buffer, limit: int | tuple[int, ...]) -> tuple[Buffer, Callable[[], Array]]:
        return buffer, lambda: generator.integers(0, np.maximum(limit, 1), buffer.shape)

    def offsets(count: int, total: int) -> Callable[[], Array]:
        cuts = np.sort(generator.integers(0, total, max(count - 2, 0), endpoint=True))
        return lambda: np.concatenate([[0], cuts, [total]])[:count]

    for definition in graph.definitions:
        if isinstance(definition, Formula):
            for load in definition.loads:
                for index, extent in zip(load.args, load.attr.shape):
                    yield from (below(buffer, extent) for buffer in index.buffers)
        elif isinstance(definition, Routine) and (pattern := definition.pattern):
            match pattern.kind, pattern.operands:
                case "csr", (values, columns, starts, factor):
                    yield below(columns, factor.shape[0])
                    yield starts, offsets(starts.size, values.size)
                case "scatter", (points, *_):
                    yield below(points, definition.outputs[0].shape)
                case "sort", (data, counts):
                    yield below(counts, data.shape[pattern.options["axis"]] + 1)
