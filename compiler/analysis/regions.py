"""Which box of a tensor one iteration of a loop reads."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from tunewright.compiler.caching import memoized
from tunewright.compiler.ir import affine
from tunewright.compiler.ir.expr import ZERO, Buffer, Expr, Op, Var, const
from tunewright.compiler.ir.recursion import recursive


class Span(NamedTuple):
    start: Expr  # depends on outer variables only
    extent: int


@recursive
def region(buffer: Buffer, reads: Sequence[Sequence[Expr]], outer: Set[Var]) -> list[Span]:
    """A span per axis that covers these indices, while the outer variables stand still."""
    still = frozenset(outer)
    return [
        _covering([_span(indices[axis], still) for indices in reads], extent)
        for axis, extent in enumerate(buffer.shape)
    ]


def _covering(spans: list[Span], extent: int) -> Span:
    gaps = [affine.difference(span.start, spans[0].start) for span in spans]
    if spans and all(gap.op is Op.CONST for gap in gaps):
        low = min(gap.integer for gap in gaps)
        high = max(gap.integer + span.extent for gap, span in zip(gaps, spans))
        start = affine.plus(spans[0].start, low)
        if high - low < extent and affine.is_bounded(start):
            return Span(start, high - low)
    return Span(ZERO, extent)


@memoized(1024)  # the parts of an index may be shared many times over
def _span(index: Expr, outer: frozenset[Var]) -> Span:
    if not index.buffers and index.variables <= outer:
        return Span(index, 1)
    if index.op is Op.AFFINE:
        spans = [
            (_span(atom, outer), factor) for atom, factor in zip(index.args, index.coefficients)
        ]
        backwards = sum(min(factor, 0) * (span.extent - 1) for span, factor in spans)
        start = affine.linear(
            ((span.start, factor) for span, factor in spans), index.offset + backwards
        )
        return Span(start, 1 + sum(abs(factor) * (span.extent - 1) for span, factor in spans))
    whole = Span(const(index.range[0]), index.range[1] - index.range[0] + 1)
    if index.op is Op.FLOORDIV and affine.is_bounded(index.args[0]):
        start, extent = _span(index.args[0], outer)
        slack = affine.mod(start, index.divisor).range[1]
        narrow = Span(
            affine.floordiv(start, index.divisor), (slack + extent - 1) // index.divisor + 1
        )
        return min(whole, narrow, key=lambda span: span.extent)
    return whole
