"""The regions that a tile of one definition needs of those before it, with no loops written out."""

from collections.abc import Mapping, Sequence

from tunewright.compiler.analysis.regions import Reader, Span, region_read
from tunewright.compiler.caching import memoized
from tunewright.compiler.graph.definitions import Definition
from tunewright.compiler.ir import affine
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Var
from tunewright.compiler.ir.integers import ceil_div


class TileRegions:
    """Along each axis of the consumer, by name, a tile has a size. It starts at a multiple of the
    axis's stride, or at 0 if that has none.

    Lowering may compute more than this: it also covers what a producer's loops would read past
    the end of an uneven split.
    """

    def __init__(
        self,
        consumer: Definition,
        sizes: Mapping[str, int],
        strides: Mapping[str, int],
        readers: Mapping[Buffer, Sequence[Definition]],
    ) -> None:
        spans = {
            axis: _any_tile(axis, sizes[axis.name], strides.get(axis.name))
            for axis in (*consumer.axes, *consumer.reduce_axes)
        }
        self._outer = frozenset().union(*[span.start.variables for span in spans.values()])
        self._readers = readers
        self._regions = {consumer: spans}

    def of(self, producer: Definition) -> list[Span]:
        """All of its readers must be the consumer, or lead to it."""
        return list(self._spans(producer).values())

    def _spans(self, definition: Definition) -> dict[Var, Span]:
        if definition not in self._regions:
            (buffer,) = definition.outputs
            readers = map(self._reader, self._readers.get(buffer, ()))
            region = region_read(buffer, readers, self._outer)
            self._regions[definition] = dict(zip(definition.axes, region))
        return self._regions[definition]

    def _reader(self, definition: Definition) -> Reader:
        spans = self._spans(definition)
        return Reader(definition, dict(zip(spans, map(_any_point, spans, spans.values()))))


# Both give the same variables each time, so that what is worked out from them can be remembered.
@memoized(maxsize=2048)
def _any_tile(axis: Var, size: int, stride: int | None) -> Span:
    if not stride:
        return Span(ZERO, size)
    number = Var(axis.name, ceil_div(axis.extent, stride))
    return Span(affine.linear([(number, stride)]), size)


@memoized(maxsize=2048)
def _any_point(axis: Var, span: Span) -> Expr:
    return affine.linear([(span.start, 1), (Var(axis.name, span.extent), 1)])
