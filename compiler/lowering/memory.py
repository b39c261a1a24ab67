"""Where whole intermediate tensors lie in the memory that a kernel is given."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from tunewright.compiler.analysis.liveness import FirstFit, Usage, assign_places
from tunewright.compiler.ir.expr import Buffer
from tunewright.compiler.ir.integers import ceil_div
from tunewright.compiler.lowering.nest import Nest

ALIGNMENT = 64
SLACK_BYTES = 64  # after each tensor, so that a whole vector can be loaded at its end


class Arena(NamedTuple):
    offsets: Mapping[Buffer, int]
    size: int


def room_for(buffer: Buffer) -> int:
    return ceil_div(buffer.nbytes + SLACK_BYTES, ALIGNMENT) * ALIGNMENT


def pack_for_good(buffers: Sequence[Buffer]) -> Arena:
    """No two of them share memory."""
    return _packed([Usage(reads=[], writes=buffers)])


def pack_while_live(nests: Sequence[Nest], elsewhere: Set[Buffer]) -> Arena:
    """The nests' outputs, but for those that have a place elsewhere."""
    steps = []
    for nest in nests:
        writes = [buffer for buffer in nest.outputs if buffer not in elsewhere]
        steps.append(Usage(list(nest.reads), writes))
    return _packed(steps)


def _packed(steps: Sequence[Usage[Buffer]]) -> Arena:
    allocator = FirstFit()
    offsets = assign_places(steps, room_for, allocator)
    return Arena(offsets, allocator.size)
