"""Which tensors are live at each step of a program, and how the dead hand on their memory.

A kernel's stages and a model's kernels are planned alike. Only their allocators differ.
"""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Usage(Generic[T]):
    """The tensors that one step touches."""

    reads: Sequence[T]
    writes: Sequence[T]


class Allocator(Protocol):
    def allocate(self, size: int) -> int:
        """Returns a place that is free."""

    def free(self, place: int) -> None: ...


class FirstFit:
    """One arena, in which a place is an offset: the lowest at which there is room."""

    def __init__(self) -> None:
        self.size = 0
        self._ends: dict[int, int] = {}  # of what is in use, by its offset

    def allocate(self, size: int) -> int:
        offset = 0
        for start, end in sorted(self._ends.items()):
            if offset + size <= start:
                break
            offset = end
        self._ends[offset] = offset + size
        self.size = max(self.size, offset + size)
        return offset

    def free(self, place: int) -> None:
        del self._ends[place]


class BufferPool:
    """Buffers that grow to fit, of which a place is the number.

    It gives out the one that was freed last, which is the likeliest to be in cache.
    """

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._free: list[int] = []

    def allocate(self, size: int) -> int:
        if not self._free:
            self.sizes.append(size)
            return len(self.sizes) - 1
        number = self._free.pop()
        self.sizes[number] = max(self.sizes[number], size)
        return number

    def free(self, place: int) -> None:
        self._free.append(place)


def assign_places(
    steps: Sequence[Usage[T]],
    size_of: Callable[[T], int],
    allocator: Allocator,
    kept: Container[T] = (),
) -> dict[T, int]:
    """A place for each tensor that is written, which it holds until its last reader is done.

    Those that are `kept` hold theirs to the end.
    """
    places: dict[T, int] = {}
    for step, dead in zip(steps, _dead_after(steps)):
        for tensor in step.writes:
            places[tensor] = allocator.allocate(size_of(tensor))
        for tensor in dead:
            if tensor not in kept:
                allocator.free(places[tensor])
    return places


def _dead_after(steps: Sequence[Usage[T]]) -> list[list[T]]:
    """For each step, the written tensors that no later one touches, the oldest first."""
    last_use: dict[T, int] = {}
    for number, step in enumerate(steps):
        last_use |= dict.fromkeys(step.writes, number)
        last_use |= {tensor: number for tensor in step.reads if tensor in last_use}
    dead: list[list[T]] = [[] for _ in steps]
    for tensor, number in last_use.items():
        dead[number].append(tensor)
    return dead
