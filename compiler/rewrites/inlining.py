"""A formula computed where it is read, so that nothing of it is stored."""

from collections.abc import Iterable
from typing import TypeVar

from tunewright.compiler.graph.definitions import Definition, Formula, fresh_axes
from tunewright.compiler.ir import build
from tunewright.compiler.ir.expr import Buffer, Expr
from tunewright.compiler.ir.reducers import with_axes

Reader = TypeVar("Reader", Formula, Definition)


def inlined(producer: Formula, reader: Reader, taken: Iterable[str] = ()) -> Reader:
    """The reader, computing the producer's elements where it used to load them.

        a[i] = x[i] * 2
        b[j] = a[j + 1] + 1   ->   b[j] = x[j + 1] * 2 + 1

    A reduction must have no obstacle to being absorbed. The axes that it brings get names that
    differ from the reader's, and from those taken.
    """
    if reduction := producer.reduction:
        assert obstacle_to_absorbing(producer, reader) is None
        axes = fresh_axes(producer.reduce_axes, [*taken, *(axis.name for axis in reader.axes)])
        producer = producer.rewritten(build.replacer({reduction: with_axes(reduction, axes)}))

    def element(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr | None:
        return producer.at(indices) if buffer is producer.buffer else None

    return reader.rewritten(build.load_rewriter(element))


def obstacle_to_absorbing(producer: Formula, reader: Definition) -> str | None:
    """Why the reader cannot become the epilogue of the producer's reduction, if it cannot."""
    if not isinstance(reader, Formula) or reader.reduction:
        return "has loops of its own"
    reads = [load for load in reader.loads if load.buffer is producer.buffer]
    if len(reads) > 1:
        return "reads it at several places"
    if not all(read.is_safe for read in reads):
        return "reads it only under a condition"
    return None
