"""Which stages are worth storing. The rest are computed where they are read."""

import math
from dataclasses import replace

from tunewright.compiler.analysis.accesses import is_plain
from tunewright.compiler.graph.definitions import Definition, Formula, Graph, live_definitions
from tunewright.compiler.ir.expr import Expr, Op, loads, walk
from tunewright.compiler.rewrites.inlining import inlined, obstacle_to_absorbing
from tunewright.compiler.rewrites.padding import PaddedLoad

_COSTS = {Op.CALL: 20, Op.DIV: 4, Op.REM: 8, Op.SQRT: 4, Op.CAST: 0, Op.BITCAST: 0}
_COST_OF_STORING = 3
_DEEPEST_INLINED = 200


def fuse(graph: Graph) -> Graph:
    """Injective stages go into their readers first, so that a reduction gets a whole epilogue."""
    definitions = list(graph.definitions)
    for is_worthwhile in (_pays_to_inline, _can_be_epilogue):
        position = 0
        while position < len(definitions):
            producer = definitions[position]
            readers = [d for d in definitions[position:] if producer.outputs[0] in d.reads]
            formulas = [reader for reader in readers if isinstance(reader, Formula)]
            if isinstance(producer, Formula) and producer.buffer not in graph.outputs:
                is_prepared = producer.buffer in graph.known and any(
                    f.buffer not in graph.known for f in formulas
                )
                if formulas == readers and is_worthwhile(producer, formulas, is_prepared):
                    merged: dict[Definition, Definition] = {
                        f: inlined(producer, f) for f in formulas
                    }
                    definitions = [merged.get(d, d) for d in definitions if d is not producer]
                    continue
            position += 1
    return replace(graph, definitions=tuple(live_definitions(definitions, graph.outputs)))


def _pays_to_inline(producer: Formula, readers: list[Formula], is_prepared: bool) -> bool:
    if producer.reduction or producer.body.depth > _DEEPEST_INLINED:
        return False
    size, cost = producer.buffer.size, _cost(producer.body)
    if is_prepared and cost:
        return False
    evaluations = 0
    for reader in readers:
        reads = [load for load in reader.loads if load.buffer is producer.buffer]
        summed = [load for load in reads if reader.reduction and load in loads(reader.reduction)]
        steps = math.prod(axis.extent for axis in reader.reduce_axes)
        if (
            summed
            and reader.buffer.size * steps > 2 * size
            and not _keeps_structure(producer, summed)
        ):
            return False
        evaluations += reader.buffer.size * (len(reads) + len(summed) * (steps - 1))
    return cost * evaluations <= size * (cost + _COST_OF_STORING)


def _keeps_structure(producer: Formula, reads: list[Expr]) -> bool:
    """Whether a product or a window would still see an array, at most a padded one."""
    if not producer.reads:
        return True
    source = PaddedLoad.of(producer.body)
    if source is None or not is_plain(source.load):
        return False
    return producer.body is source.load or all(read.is_safe for read in reads)


def _can_be_epilogue(producer: Formula, readers: list[Formula], is_prepared: bool) -> bool:
    if not producer.reduction or len(readers) != 1 or is_prepared:
        return False
    (reader,) = readers
    if obstacle_to_absorbing(producer, reader):
        return False
    (read,) = (load for load in reader.loads if load.buffer is producer.buffer)
    used = [index for index in read.args if index.range != (0, 0)]
    axes = {axis for axis in reader.axes if axis.extent != 1}
    return set(used) == axes and len(used) == len(axes)


def _cost(body: Expr) -> int:
    """Of the arithmetic on values. Choosing by position is as good as free."""
    nodes = list(walk(body, into=lambda expr: expr.op is not Op.LOAD))
    arithmetic = (
        _COSTS.get(expr.op, 1)
        for expr in nodes
        if expr.args
        and expr.op is not Op.LOAD
        and (expr.args[0].buffers or expr.op is not Op.SELECT)
        if expr.buffers or expr.dtype.kind == "f"
    )
    return sum(arithmetic)
