"""Statements as LLVM basic blocks."""

from tunewright.compiler.ir import build, loops
from tunewright.compiler.ir.expr import TRUE, Buffer
from tunewright.compiler.ir.loops import Allocate, Assign, Block, For, If, Prefetch, Stmt, While
from tunewright.compiler.llvm import accesses
from tunewright.compiler.llvm.text import Value
from tunewright.compiler.llvm.values import Values
from tunewright.compiler.lowering.memory import ALIGNMENT, room_for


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
            case Prefetch():
                self.prefetch(self.place(statement.buffer, statement.offset, 1).pointer)

    def prefetch(self, pointer: Value) -> None:
        """For reading, into the second cache."""
        self.code.call("void", "llvm.prefetch.p0", pointer, *(Value("i32", n) for n in "021"))

    def allocate(self, statement: Allocate) -> None:
        """On the stack. LLVM moves whatever is read only at fixed places to registers."""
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
        runs, dtype = (
            loop.start.range[1] < loop.stop.range[0],
            self.index_dtype(loop.start, loop.stop),
        )
        self.count(loop, self.index(loop.start, dtype), self.index(loop.stop, dtype), runs)

    def count(self, loop: For, start: Value, stop: Value, surely_runs: bool) -> None:
        code, written = self.code, _written(loop.body)
        enter, done = code.fresh("enter"), code.fresh("after")
        for buffer in written:
            self.forget(buffer)
        if not surely_runs:
            code.fork(code.compare("icmp slt", start, stop), enter, done)
            code.start(enter)
        with self.repeat(loop.var, start, stop, written):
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
