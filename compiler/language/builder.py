"""The loop builder, for what is no formula: sorting, scattering, sparse products.

Nothing here is checked for bounds. An expression is worked out wherever it is used, so one that
reads a cell follows the cell; `let` takes a copy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tunewright.compiler.graph.definitions import Pattern, Routine, unused_name
from tunewright.compiler.ir import build, loops
from tunewright.compiler.ir.dtypes import I64, DType
from tunewright.compiler.ir.expr import Buffer, Var, lane
from tunewright.compiler.ir.loops import Assign, LoopKind, Stmt, Store
from tunewright.compiler.language.promotion import converted
from tunewright.compiler.language.tensor import Operand, Scalar, as_expr, as_indices, as_value

Key = Operand | Sequence[Operand]


def lanes(count: int) -> Scalar:
    """The vector 0, 1, ..., count - 1. Indexing with it reads or writes that many elements."""
    return Scalar(lane(count))


class Memory:
    """A buffer that a routine may read and write."""

    def __init__(self, builder: "LoopBuilder", buffer: Buffer) -> None:
        self._builder = builder
        self.buffer = buffer

    def __getitem__(self, key: Key) -> Scalar:
        return Scalar(build.load(self.buffer, as_indices(key, self.buffer)))

    def __setitem__(self, key: Key, value: Operand) -> None:
        self._builder.assign((self[key], value))


class LoopBuilder:
    """Collects statements that run once for each point of some axes."""

    def __init__(self, **extents: int) -> None:
        self.axes = tuple(Scalar(Var(name, extent)) for name, extent in extents.items())
        self._names = set(extents)
        self._open: list[Stmt | Buffer] = []  # a buffer lives to the end of its block

    def routine(self, outputs: Sequence[Buffer], pattern: Pattern | None = None) -> Routine:
        axes = tuple(axis.expr for axis in self.axes if isinstance(axis.expr, Var))
        return Routine(tuple(outputs), axes, self._close(), pattern)

    def memory(self, buffer: Buffer) -> Memory:
        return Memory(self, buffer)

    def array(self, name: str, shape: tuple[int, ...], dtype: DType) -> Memory:
        self._open.append(buffer := Buffer(self._fresh(name), shape, dtype))
        return Memory(self, buffer)

    def let(self, name: str, value: Operand, width: int = 1) -> Scalar:
        """A cell that starts with this value. `assign` changes it."""
        expr = as_expr(value)
        width = max(width, expr.lanes)
        index = [lanes(width)] if width > 1 else []
        cell = self.array(name, (width,) * len(index), expr.dtype)[index]
        self.assign((cell, value))
        return cell

    def assign(self, *pairs: tuple[Scalar, Operand]) -> None:
        """Write cells or elements. All the values are worked out before any is written."""
        stores = (
            Store(at.expr.buffer, at.expr.args, converted(as_value(v), at.dtype)) for at, v in pairs
        )
        self._open.append(Assign(tuple(stores)))

    @contextmanager
    def range(
        self,
        name: str,
        start: Operand,
        stop: Operand,
        most: int | None = None,
        kind: LoopKind = LoopKind.SERIAL,
    ) -> Iterator[Scalar]:
        """The caller promises that the counter stays within `range(most)`."""
        first, last = (build.cast(as_expr(end), I64) for end in (start, stop))
        var = Var(self._fresh(name), last.range[1] if most is None else most)
        with self._nested() as body:
            yield Scalar(var)
        self._open.append(loops.For(var, first, last, body[0], kind))

    @contextmanager
    def vectors(self, name: str, extent: int, width: int) -> Iterator[Scalar]:
        """`range(extent)`, that many iterations at a time. The body may use no cells."""
        with (
            self.range(name, 0, -(-extent // width)) as outer,
            self.range(f"{name}_lane", 0, width, kind=LoopKind.VECTOR) as inner,
            self.when(outer * width + inner < extent),
        ):
            yield outer * width + inner

    @contextmanager
    def repeat_while(self, condition: Scalar) -> Iterator[None]:
        with self._nested() as body:
            yield
        self._open.append(loops.While(condition.expr, body[0]))

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        with self._nested() as body:
            yield
        self._open.append(loops.If(condition.expr, body[0], loops.NOTHING))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Directly after a `when`."""
        before = self._open.pop()
        assert isinstance(before, loops.If)
        with self._nested() as body:
            yield
        self._open.append(replace(before, otherwise=body[0]))

    @contextmanager
    def _nested(self) -> Iterator[list[Stmt]]:
        outer, self._open = self._open, []
        body: list[Stmt] = []
        yield body
        body.append(self._close())
        self._open = outer

    def _close(self) -> Stmt:
        rest: Stmt = loops.NOTHING
        for item in reversed(self._open):
            rest = (
                loops.Allocate(item, rest)
                if isinstance(item, Buffer)
                else loops.block([item, rest])
            )
        return rest

    def _fresh(self, name: str) -> str:
        self._names.add(name := unused_name(name, self._names))
        return name
