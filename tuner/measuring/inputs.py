"""Inputs to check a kernel on. Indices are in range, and sparse matrices are well formed."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from tunewright.compiler.graph.definitions import Formula, Graph, Routine
from tunewright.compiler.ir.dtypes import BOOL, F64, INTEGER_RANGES, Array
from tunewright.compiler.ir.expr import Buffer, Op, walk
from tunewright.compiler.ir.meaning import convert
from tunewright.compiler.ir.reducers import PROD
from tunewright.compiler.runtime.signature import Signature
from tunewright.ops.templates.grouping.inlining import inline_producers

_LARGEST_INTEGER = 2**15
_WIDEST_EXPONENT = 12  # past where exp overflows, in any dtype
_OUTLIER = 1e30
_MOST_OUTLIERS = 3
_ELEMENTS_PER_OUTLIER = 16
_ELEMENTS_WANTED = 1024  # in all the harsh draws of one kind
_MOST_DRAWS = 8


def random_inputs(graph: Graph, seed: int = 0, positive: bool = False) -> list[Array]:
    """Mild ones, which make a fair timing."""
    generator = np.random.default_rng(seed)
    special = dict(_indices(inline_producers(graph)[0], generator))
    products = (d for d in graph.definitions if d.reduction and d.reduction.reducer is PROD)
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


def harsh_draws(signature: Signature) -> int:
    """How many sets of harsh inputs a task needs. One small set would miss too much."""
    elements = max((math.prod(parameter.shape) for parameter in signature.inputs), default=0)
    return 2 * min(math.ceil(_ELEMENTS_WANTED / elements), _MOST_DRAWS) if elements else 0


def harsh_inputs(graph: Graph, seed: int, draw: int, positive: bool = False) -> list[Array]:
    """Even draws range widely and crowd around the formula's constants; odd ones have outliers
    among ordinary values, and stretches of zeros.
    """
    generator = np.random.default_rng([seed, draw])
    indices = dict(_indices(inline_producers(graph)[0], generator))
    constants = _constants(graph)
    arrays = []
    for buffer, mild in zip(graph.inputs, random_inputs(graph, seed + draw + 1)):
        if buffer in indices or buffer.dtype == BOOL or not buffer.size:
            arrays.append(mild)
            continue
        with np.errstate(all="ignore"):
            harsh = _spiked(mild, generator) if draw % 2 else _wide(mild, constants, generator)
        arrays.append(np.asarray(np.abs(harsh) if positive else harsh, buffer.dtype))
    return arrays


def _constants(graph: Graph) -> list[float]:
    """Those that values, and not only indices, are compared or combined with."""
    bodies = [each.body for each in graph.definitions if isinstance(each, Formula)]
    on_values = (expr for expr in walk(*bodies) if expr.buffers and expr.op is not Op.LOAD)
    found = {arg.value for expr in on_values for arg in expr.args if arg.op is Op.CONST}
    return sorted({0, 1, *(abs(value) for value in found if math.isfinite(value))})


def _wide(mild: Array, constants: list[float], generator: np.random.Generator) -> Array:
    dtype = mild.dtype
    special = convert(np.array([*constants, *np.negative(constants, dtype=F64)]), dtype)
    if dtype.kind == "f":
        exponents = generator.integers(-_WIDEST_EXPONENT, _WIDEST_EXPONENT, mild.shape, np.int8)
        ranging = np.ldexp(mild, exponents)
        beside = [np.nextafter(special, dtype.type(end)) for end in (-np.inf, np.inf)]
        beside += [special * dtype.type(factor) for factor in (0.9, 1.1)]
    else:
        least, greatest = INTEGER_RANGES[dtype]
        ranging = generator.integers(least, greatest, mild.shape, dtype, endpoint=True)
        beside = [special - 1, special + 1, np.array([least, greatest], dtype)]
    near = np.concatenate([special, *beside])
    if dtype.kind == "f":  # arithmetic on subnormals is slow, and which zero a maximum is, is open
        near = np.where(np.abs(near) < np.finfo(dtype).smallest_normal, 0, near)
    picks = generator.integers(0, 2 * len(near), mild.shape, np.int32)
    return np.asarray(np.where(picks < len(near), near[picks % len(near)], ranging))


def _spiked(mild: Array, generator: np.random.Generator) -> Array:
    values = mild.copy()
    long_axes = [axis for axis, extent in enumerate(values.shape) if extent > 2]
    for axis in {*long_axes[:1], *long_axes[-1:]}:
        values.swapaxes(0, axis)[: values.shape[axis] // 3] = 0
    is_float = values.dtype.kind == "f"
    largest = min(_OUTLIER, float(np.finfo(values.dtype).max)) if is_float else None
    count = min(math.ceil(values.size / _ELEMENTS_PER_OUTLIER), _MOST_OUTLIERS)
    ends = [-largest, largest] if largest else INTEGER_RANGES[values.dtype]
    places = generator.integers(0, values.size, count)
    values.flat[places] = generator.choice(np.array(ends, values.dtype), count)
    return values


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
                for index, extent in zip(load.args, load.buffer.shape):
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
