"""Which values are in registers already, and where the code of a new one goes.

Each is worked out once, for as long as it stays valid, and outside the loops that do not change
it. That leaves LLVM's loop passes, which are its slowest, with nothing to do.
"""

from collections.abc import Callable, Hashable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from tunewright.compiler.ir.expr import Buffer, Expr, Op, Var
from tunewright.compiler.llvm.text import Function, InsertionPoint, Value

# An expression; or one with what tells a form of it apart, such as the lanes of a broadcast.
Key: TypeAlias = Expr | tuple[Expr, Hashable]

_MOST_HOISTED_READS = 16  # more would only be spilled


@dataclass
class _OpenLoop:
    """A loop that is being written, and how things stand just before it."""

    var: Var
    written: Set[Buffer]
    before: InsertionPoint
    known_before: dict[Key, Value]
    branches_before: int
    hoisted_reads: int = 0


class ValueCache:
    def __init__(self, code: Function) -> None:
        self.known: dict[Key, Value] = {}  # what the code at the insertion point may use
        self._code = code
        self._readers: dict[Buffer, list[Key]] = {}
        self._loops: list[_OpenLoop] = []  # from the outermost
        self._branches = 0  # how many are open
        self._is_hoisting = False

    def add(self, key: Key, expr: Expr, emit: Callable[[], Value]) -> Value:
        """Run `emit` in the outermost loop that the expression allows, and remember its value."""
        if expr.op is Op.CONST:  # which takes no instruction
            return self.remember(key, expr, emit())
        depth = self.depth(expr)
        if depth == len(self._loops):
            return self.remember(key, expr, emit())
        left = self._loops[depth]
        if key not in left.known_before:
            self._hoist(depth, key, expr, emit)
            if expr.buffers:
                left.hoisted_reads += 1
        return self.remember(key, expr, left.known_before[key])

    def remember(self, key: Key, expr: Expr, value: Value) -> Value:
        self.known[key] = value
        for buffer in expr.buffers:
            self._readers.setdefault(buffer, []).append(key)
        return value

    def forget(self, *buffers: Buffer) -> None:
        """Drop what was read from buffers that have been written."""
        for buffer in buffers:
            for key in self._readers.pop(buffer, ()):
                self.known.pop(key, None)

    def depth(self, expr: Expr) -> int:
        """How many of the open loops it has to stay in. A read leaves one at most."""
        depth = len(self._loops)
        while depth and self._loops[depth - 1].var not in expr.variables:
            if expr.buffers:
                return depth - 1 if self._may_read_before(self._loops[depth - 1], expr) else depth
            depth -= 1
        return depth

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Around code that may not run."""
        self._branches += 1
        with self._scope():
            yield
        self._branches -= 1

    @contextmanager
    def loop(self, var: Var, written: Set[Buffer]) -> Iterator[None]:
        """Around the whole of a loop that runs at least once."""
        before = self._code.insertion_point
        self._loops.append(_OpenLoop(var, written, before, dict(self.known), self._branches))
        with self._scope():
            yield
        self._loops.pop()

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Nothing that is worked out inside can be used after it."""
        known = self.known
        readers = self._readers
        self.known = dict(known)
        self._readers = {buffer: list(keys) for buffer, keys in readers.items()}
        yield
        self.known = known
        self._readers = readers

    def _may_read_before(self, loop: _OpenLoop, expr: Expr) -> bool:
        is_guarded = not expr.is_safe and self._branches != loop.branches_before
        has_room = loop.hoisted_reads < _MOST_HOISTED_READS and not self._is_hoisting
        return has_room and not is_guarded and loop.written.isdisjoint(expr.buffers)

    def _hoist(self, depth: int, key: Key, expr: Expr, emit: Callable[[], Value]) -> None:
        """Go back to just before the loop at that depth, add the value there, and return."""
        inside = self._code.insertion_point, self.known, self._loops, self._is_hoisting
        left = self._loops[depth]
        self._code.insertion_point = left.before
        self.known = left.known_before
        self._loops = self._loops[:depth]
        self._is_hoisting = True
        self.add(key, expr, emit)
        self._code.insertion_point, self.known, self._loops, self._is_hoisting = inside
