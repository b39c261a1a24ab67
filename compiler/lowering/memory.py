"""Where whole intermediate tensors lie in the memory that a kernel is given."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.lowering.nest import Nest

ALIGNMENT = 64
SLACK_BYTES = 64


class Arena(NamedTuple):
    offsets: Mapping[Buffer, int]
    size: int


def room_for(buffer: Buffer) -> int:
    return -(-(buffer.nbytes + SLACK_BYTES) // ALIGNMENT) * ALIGNMENT


def pack_for_good(buffers: Iterable[Buffer]) -> Arena:
    offsets, size = {}, 0
    for buffer in buffers:
        offsets[buffer] = size
        size += room_for(buffer)
    return Arena(offsets, size)


def pack_while_live(nests: Sequence[Nest], placed: Set[Buffer]) -> Arena:
    """A tensor takes the first gap that fits, and leaves it after its last reader."""
    offsets: dict[Buffer, int] = {}
    for position, nest in enumerate(nests):
        needed = {b for later in nests[position:] for b in later.reads}.union(nest.outputs)
        for buffer in (b for b in nest.outputs if b not in placed):
            start = 0
            for other in sorted(needed & offsets.keys(), key=offsets.__getitem__):
                if start + room_for(buffer) > offsets[other]:
                    start = max(start, offsets[other] + room_for(other))
            offsets[buffer] = start
    return Arena(offsets, max((start + room_for(b) for b, start in offsets.items()), default=0))
