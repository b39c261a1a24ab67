"""From output tensors back to the graph that defines them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tunewright.compiler.errors import InputError
from tunewright.compiler.graph.bounds import check_reads
from tunewright.compiler.graph.definitions import (
    Definition,
    Formula,
    Graph,
    Routine,
    fresh_axes,
    live_definitions,
    unused_name,
)
from tunewright.compiler.ir import build, loops
from tunewright.compiler.ir.expr import Buffer, Expr
from tunewright.compiler.ir.reducers import with_axes
from tunewright.compiler.language.declared import Declared
from tunewright.compiler.language.tensor import Tensor, compute


def trace(inputs: Sequence[Tensor], outputs: Sequence[Tensor], names: Sequence[str] = ()) -> Graph:
    """`names` are for the inputs that have none of their own."""
    given = [tensor.buffer for tensor in inputs]
    results: list[Declared] = []
    for tensor in outputs:
        shared = tensor.buffer in given or tensor.buffer in results
        results.append((_copy(tensor) if shared else tensor).buffer)
    needed = _behind(results)
    for stray in (buffer for buffer in needed if not buffer.definition and buffer not in given):
        raise InputError(
            f"the placeholder {Tensor(stray)!r} is read, but is not an argument of the task"
        )
    definitions = list(dict.fromkeys(buffer.definition for buffer in needed if buffer.definition))

    copies: dict[Buffer, Buffer] = {}
    taken: set[str] = set()
    fallback: dict[Buffer, str] = dict(zip(given, names))
    for buffer in (*given, *(out for definition in definitions for out in definition.outputs)):
        name = unused_name(buffer.name or fallback.get(buffer, "input"), taken)
        copies[buffer] = Buffer(name, buffer.shape, buffer.dtype)
        taken.add(name)

    graph = Graph(
        tuple(copies[buffer] for buffer in given),
        frozenset(copies[buffer] for buffer in given if buffer.const),
        tuple(moved(definition, copies) for definition in definitions),
        tuple(copies[buffer] for buffer in results),
    )
    for definition in graph.definitions:
        if isinstance(definition, Formula):
            check_reads(definition)
    return replace(graph, definitions=tuple(live_definitions(graph.definitions, graph.outputs)))


def placeholders_behind(tensor: Tensor) -> list[Declared]:
    """In the order in which they were declared."""
    return [buffer for buffer in _behind([tensor.buffer]) if buffer.definition is None]


def moved(definition: Definition, buffers: Mapping[Buffer, Buffer]) -> Definition:
    """The same definition on other buffers, with distinct names for its axes."""
    axes = fresh_axes(definition.axes)
    renamed = dict(zip(definition.axes, axes))
    relocate = build.load_rewriter(lambda b, indices: build.load(buffers.get(b, b), indices))

    def change(expr: Expr) -> Expr:
        return build.substitute(relocate(expr), renamed)

    outputs = tuple(buffers.get(buffer, buffer) for buffer in definition.outputs)
    if isinstance(definition, Routine):
        body = loops.map_stores(
            loops.map_expressions(definition.body, change),
            lambda store: replace(store, buffer=buffers.get(store.buffer, store.buffer)),
        )
        if pattern := definition.pattern:
            pattern = replace(pattern, operands=tuple(buffers.get(b, b) for b in pattern.operands))
        return Routine(outputs, axes, body, pattern)
    formula = Formula(outputs[0], axes, change(definition.body))
    if reduce := formula.reduction:
        distinct = with_axes(reduce, fresh_axes(reduce.axes, (axis.name for axis in axes)))
        return formula.rewritten(lambda body: build.replace(body, {reduce: distinct}))
    return formula


def _copy(tensor: Tensor) -> Tensor:
    return compute(tensor.shape, lambda *index: tensor[index], "copy")


def _behind(outputs: Sequence[Declared]) -> list[Declared]:
    """These and all that they depend on, in the order in which they were declared."""
    found: set[Declared] = set()
    pending: list[Buffer] = list(outputs)
    while pending:
        buffer = pending.pop()
        assert isinstance(buffer, Declared)
        if buffer not in found:
            found.add(buffer)
            pending += buffer.definition.reads if buffer.definition else ()
    return sorted(found, key=lambda buffer: buffer.order)
