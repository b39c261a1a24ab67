"""Statements as LLVM basic blocks."""

from tunewright.compiler.ir import build, loops
from tunewright.compiler.ir.expr import TRUE, Buffer, Expr, Op, walk
from tunewright.compiler.ir.loops import Allocate, Assign, Block, For, If, Stmt, While
from tunewright.compiler.llvm import accesses
from tunewright.compiler.llvm.text import Value
from tunewright.compiler.llvm.values import Values
from tunewright.compiler.lowering.memory import ALIGNMENT, room_for

_MOST_HOISTED = 16


class Emitter(Values):
    """A target adds its own kinds of loop, and places the buffers that do not fit a stack."""

    def emit(self, statement: Stmt) -> None:
        match statement:
            case Assign():
                self._assign(statement)
            case Block():
                for inner in statement.statements:
                    self.emit(inner)
            case For():
                self.loop(statement)
            case Allocate():
                self.allocate(statement)
            case If():
                self._branch(statement)
            case While():
                self._repeat(statement)

    def allocate(self, statement: Allocate) -> None:
        """On the stack, from where LLVM moves whatever is read only at fixed places to registers."""
        buffer, code = statement.buffer, self.code
        count, element = (
            room_for(buffer) // buffer.dtype.itemsize,
            accesses.element_of(buffer.dtype),
        )
        pointer = code.let_first("ptr", f"alloca [{count} x {element}], align {ALIGNMENT}")
        code.call("void", "llvm.lifetime.start.p0", pointer)
        self.emit_with(buffer, pointer, statement.body)
        code.call("void", "llvm.lifetime.end.p0", pointer)

    def emit_with(self, buffer: Buffer, pointer: Value, body: Stmt) -> None:
        self.pointers[buffer] = pointer
        self.emit(body)
        self.forget(buffer)

    def loop(self, loop: For) -> None:
        runs = loop.start.range[1] < loop.stop.range[0]
        self.count(loop, self.value(loop.start), self.value(loop.stop), runs)

    def count(self, loop: For, start: Value, stop: Value, surely_runs: bool) -> None:
        code, written = self.code, _written(loop.body)
        enter, done = code.fresh("enter"), code.fresh("after")
        for buffer in written:
            self.forget(buffer)
        if not surely_runs:
            code.fork(code.compare("icmp slt", start, stop), enter, done)
            code.start(enter)
        with self.scope():
            for expr in _invariants(loop, written):
                self.value(expr)
            with code.loop(start, stop) as counter:
                self.bind(loop.var, counter)
                self.emit(loop.body)
        code.jump(done)
        code.start(done)

    def _assign(self, assign: Assign) -> None:
        pending = []
        for store in assign.stores:
            (offset,) = store.indices
            mask = None if store.mask is TRUE else self.value(store.mask, offset.lanes)
            value = self.value(store.value, offset.lanes)
            pending.append((self.place(store.buffer, offset, offset.lanes), value, mask))
        for store, (place, value, mask) in zip(assign.stores, pending):
            accesses.store(self.code, place, value, mask)
            self.forget(store.buffer)
            if mask is None and not store.indices[0].buffers:
                self.remember(build.load(store.buffer, store.indices), value)

    def _branch(self, statement: If) -> None:
        code = self.code
        then, otherwise, done = (code.fresh(stem) for stem in ("then", "else", "merge"))
        code.fork(self.value(statement.condition), then, otherwise)
        for label, side in ((then, statement.then), (otherwise, statement.otherwise)):
            code.start(label)
            with self.scope():
                self.emit(side)
            code.jump(done)
        code.start(done)
        for buffer in _written(statement):
            self.forget(buffer)

    def _repeat(self, statement: While) -> None:
        code = self.code
        test, body, done = (code.fresh(stem) for stem in ("while", "do", "after"))
        for buffer in _written(statement):
            self.forget(buffer)
        code.jump(test)
        code.start(test)
        with self.scope():
            code.fork(self.value(statement.condition), body, done)
            code.start(body)
            self.emit(statement.body)
        code.jump(test)
        code.start(done)


def _written(statement: Stmt) -> set[Buffer]:
    return {store.buffer for store in loops.stores(statement)}


def _invariants(loop: For, written: set[Buffer]) -> list[Expr]:
    """The values from memory that an innermost loop would work out again at every step."""
    inside = list(loops.descendants(loop.body))
    if not all(isinstance(statement, Assign | Block) for statement in inside):
        return []

    def moves(expr: Expr) -> bool:
        return loop.var in expr.variables or not written.isdisjoint(expr.buffers)

    def is_searched(expr: Expr) -> bool:
        is_conditional = expr.op is Op.FOLD or (expr.op is Op.SELECT and expr.attr is not None)
        return bool(expr.buffers) and moves(expr) and not is_conditional

    roots = (expr for statement in inside for expr in loops.own_expressions(statement))
    found = [expr for expr in walk(*roots, into=is_searched) if expr.buffers and not moves(expr)]
    return found if len(found) <= _MOST_HOISTED else []
