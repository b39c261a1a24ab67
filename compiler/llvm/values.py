"""Expressions as LLVM values.

Each is worked out once, for as long as it stays valid, and outside the loops that do not change
it. That leaves LLVM's loop passes, which are its slowest, with nothing to do.
"""

from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tunewright.compiler.ir import affine
from tunewright.compiler.ir.dtypes import I32, I64, INTEGER_RANGES, DType
from tunewright.compiler.ir.expr import LAZY, RARE, Buffer, Expr, Op, Var, lane, node
from tunewright.compiler.ir.lanes import lane_pattern
from tunewright.compiler.llvm import accesses, arithmetic
from tunewright.compiler.llvm.accesses import Place
from tunewright.compiler.llvm.text import (
    Function,
    InsertionPoint,
    Value,
    constant,
    constant_vector,
    type_of,
)

_INDEX_OPS = frozenset({Op.VAR, Op.LANE, Op.AFFINE, Op.FLOORDIV, Op.MOD})
_COMPARISONS = {Op.LT: "icmp slt", Op.LE: "icmp sle", Op.EQ: "icmp eq", Op.NE: "icmp ne"}
_MOST_HOISTED_READS = 16  # more would only be spilled

_Key = Expr | tuple[Expr, object]  # an expression, or another form of it


@dataclass
class _Frame:
    """A loop that is being written, and the place just before it."""

    var: Var
    written: Set[Buffer]
    insertion_point: InsertionPoint
    known: dict[_Key, Value]
    branches: int
    hoisted_reads: int = 0


class Values:
    """A target says where the buffers are, and may give operations its own instructions."""

    scalar_index: DType = I64  # for indices that are proven to fit 32 bits

    def __init__(self, code: Function) -> None:
        self.code = code
        self.pointers: dict[Buffer, Value] = {}
        self._known: dict[_Key, Value] = {}
        self._readers: dict[Buffer, list[_Key]] = {}
        self._frames: list[_Frame] = []
        self._branches = 0
        self._is_hoisting = False

    def pointer(self, buffer: Buffer) -> Value:
        return self.pointers[buffer]

    def alignment(self, buffer: Buffer, offset: Expr) -> int:
        return 0

    def operate(self, expr: Expr, operands: list[Value]) -> Value:
        return arithmetic.operate(self.code, expr, operands)

    def value(self, expr: Expr, lanes: int = 1) -> Value:
        """A scalar is broadcast to `lanes`."""
        if expr.lanes < lanes:
            key = (expr, lanes)
            return self._known.get(key) or self._make(
                key, expr, lambda: self.code.splat(self.value(expr), lanes)
            )
        return self._known.get(expr) or self._make(expr, expr, lambda: self._work_out(expr))

    def index(self, expr: Expr, dtype: DType, lanes: int = 1) -> Value:
        """An int64 expression worked out in `dtype`, which gives its low bits."""
        if expr.op is Op.CONST:
            return constant(expr.value, dtype, lanes)
        key = (expr, (dtype, max(lanes, expr.lanes)))
        if found := self._known.get(key):
            return found
        if expr.lanes < lanes:
            return self._make(key, expr, lambda: self.code.splat(self.index(expr, dtype), lanes))
        return self._make(key, expr, lambda: self._work_out_index(expr, dtype))

    def index_dtype(self, *indices: Expr) -> DType:
        low, high = INTEGER_RANGES[I32]
        if any(index.range[0] < low or index.range[1] >= high for index in indices):
            return I64
        return I32 if any(index.lanes > 1 for index in indices) else self.scalar_index

    def bind(self, var: Var, value: Value) -> None:
        self._known[var] = value

    def place(self, buffer: Buffer, offset: Expr, lanes: int) -> Place:
        code, element = self.code, accesses.element_of(buffer.dtype)
        base, steps = lane_pattern(offset) or (
            affine.partition(offset, lambda a: a.lanes > 1)[1],
            (),
        )
        moving, fixed = affine.without_constant(base)
        first = fixed + (steps[0] if steps else 0)
        pointer = accesses.advance(code, self._address(buffer, moving), element, first)
        if not steps:
            rest = affine.difference(offset, base)
            return Place(
                buffer.dtype, pointer, lanes, offsets=self.index(rest, self.index_dtype(rest))
            )
        steps = tuple([step - steps[0] for step in steps]) * (lanes // len(steps))
        return Place(buffer.dtype, pointer, lanes, steps, None, self.alignment(buffer, offset))

    def remember(self, expr: Expr, value: Value) -> None:
        self._keep(expr, expr, value)

    def forget(self, buffer: Buffer) -> None:
        """Drop what was read from a buffer that has been written."""
        for key in self._readers.pop(buffer, ()):
            self._known.pop(key, None)

    @contextmanager
    def scope(self, is_branch: bool = True) -> Iterator[None]:
        """Code that may not run, so that nothing worked out in it can be used after it."""
        known, readers = self._known, self._readers
        self._known, self._readers = dict(known), {b: list(keys) for b, keys in readers.items()}
        self._branches += is_branch
        yield
        self._branches -= is_branch
        self._known, self._readers = known, readers

    @contextmanager
    def repeat(
        self,
        var: Var,
        start: Value,
        stop: Value,
        written: Set[Buffer] = frozenset(),
        state: list[Value] | None = None,
    ) -> Iterator[None]:
        """A loop that runs at least once."""
        frame = _Frame(var, written, self.code.insertion_point, dict(self._known), self._branches)
        self._frames.append(frame)
        with self.scope(is_branch=False), self.code.loop(start, stop, state) as counter:
            self.bind(var, self.code.convert("sext", counter, "i64"))
            yield
        self._frames.pop()

    def _depth(self, expr: Expr) -> int:
        """How many of the open loops it has to stay in. A read leaves one at most."""
        depth = len(self._frames)
        while depth and (frame := self._frames[depth - 1]).var not in expr.variables:
            if expr.buffers:
                is_certain = expr.is_safe or frame.branches == self._branches
                has_room = frame.hoisted_reads < _MOST_HOISTED_READS and not self._is_hoisting
                return depth - (is_certain and has_room and frame.written.isdisjoint(expr.buffers))
            depth -= 1
        return depth

    def _make(self, key: _Key, expr: Expr, make: Callable[[], Value]) -> Value:
        if expr.op is Op.CONST or (depth := self._depth(expr)) == len(self._frames):
            return self._keep(key, expr, make())
        frame = self._frames[depth]
        if key not in frame.known:
            inside = self.code.insertion_point, self._known, self._frames, self._is_hoisting
            self.code.insertion_point, self._known, self._frames = (
                frame.insertion_point,
                frame.known,
                self._frames[:depth],
            )
            self._is_hoisting = True
            self._make(key, expr, make)
            self.code.insertion_point, self._known, self._frames, self._is_hoisting = inside
            frame.hoisted_reads += bool(expr.buffers)
        return self._keep(key, expr, frame.known[key])

    def _address(self, buffer: Buffer, offset: Expr) -> Value:
        """A step for each loop, so that the innermost adds only its own term to a pointer."""
        if offset.op is Op.CONST:
            return self.pointer(buffer)

        def make() -> Value:
            depth = self._depth(offset)
            inner, outer = affine.partition(
                offset, lambda atom: bool(atom.buffers) or self._depth(atom) >= depth
            )
            distance = self.index(inner, self.index_dtype(inner))
            return accesses.advance(
                self.code, self._address(buffer, outer), accesses.element_of(buffer.dtype), distance
            )

        key = (offset, self.pointer(buffer))
        return self._known.get(key) or self._make(key, offset, make)

    def _keep(self, key: _Key, expr: Expr, value: Value) -> Value:
        self._known[key] = value
        for buffer in expr.buffers:
            self._readers.setdefault(buffer, []).append(key)
        return value

    def _work_out(self, expr: Expr) -> Value:
        code, op, args = self.code, expr.op, expr.args
        if op is Op.LOAD:
            return accesses.load(code, self.place(expr.buffer, args[0], expr.lanes))
        if op is Op.CONST:
            return constant(expr.value, expr.dtype)
        if op in _INDEX_OPS:
            return self._work_out_index(expr, I64)
        if op is Op.MASKED_LOAD:
            place = self.place(expr.buffer, args[0], expr.lanes)
            return accesses.load(code, place, self.value(args[1], expr.lanes))
        if op is Op.SHUFFLE:
            width = max(arg.lanes for arg in args)
            return code.shuffle([self.value(arg, width) for arg in args], expr.picks)
        if op is Op.SELECT:
            return self._select(expr)
        if op is Op.FOLD:
            return self._fold(expr)
        if args[0].op in _INDEX_OPS and self.index_dtype(*args) == I32:
            if op in _COMPARISONS:
                return code.compare(
                    _COMPARISONS[op], *(self.index(a, I32, expr.lanes) for a in args)
                )
            if op is Op.CAST:
                return arithmetic.convert(
                    code, self.index(args[0], I32), I32, expr.dtype, expr.lanes
                )
        return self.operate(expr, [self.value(arg, expr.lanes) for arg in args])

    def _work_out_index(self, expr: Expr, dtype: DType) -> Value:
        code, lanes = self.code, expr.lanes
        if expr.op is Op.LANE:
            return constant_vector(type_of(dtype), range(lanes))
        if expr.op is Op.AFFINE:
            # The outermost variables come first, so that their sum can leave the inner loops.
            terms, offset = affine.terms_of(expr)
            last, factor = max(
                terms.items(), key=lambda term: (term[0].lanes, self._depth(term[0]))
            )
            del terms[last]
            rest = affine.linear(terms.items())
            if offset:
                rest, value = affine.plus(expr, -offset), constant(offset, dtype, lanes)
            else:
                value = code.binary("mul", self.index(last, dtype), constant(factor, dtype, lanes))
            return code.binary("add", self.index(rest, dtype, lanes), value)
        if expr.op in (Op.FLOORDIV, Op.MOD):
            narrow = (
                self.index_dtype(expr.args[0]) if expr.divisor < INTEGER_RANGES[I32][1] else I64
            )
            value = arithmetic.divide_index(code, expr, self.index(expr.args[0], narrow), narrow)
            return arithmetic.convert(code, value, narrow, dtype, lanes)
        assert expr.op is not Op.VAR or expr in self._known, f"{expr} is not bound"
        return arithmetic.convert(code, self.value(expr), I64, dtype, lanes)

    def _select(self, expr: Expr) -> Value:
        code, (condition, then, otherwise) = self.code, expr.args
        test, lanes = self.value(condition), expr.lanes
        if expr.mode is not RARE and (expr.mode is not LAZY or condition.lanes > 1 or expr.is_safe):
            return code.select(test, self.value(then, lanes), self.value(otherwise, lanes))
        taken, skipped, done = (code.fresh(stem) for stem in ("then", "else", "merge"))
        some = test
        if condition.lanes > 1:
            some = code.call("i1", f"llvm.vector.reduce.or.v{condition.lanes}i1", test)
        if expr.mode is RARE:
            self.value(otherwise, lanes)
        code.fork(some, taken, skipped, is_rare=expr.mode is RARE)
        arrivals = []
        for label, branch in ((taken, then), (skipped, otherwise)):
            code.start(label)
            with self.scope():
                value = self.value(branch, lanes)
                if label == taken and condition.lanes > 1:
                    value = code.select(test, value, self.value(otherwise, lanes))
            arrivals.append((value, code.jump(done)))
        code.start(done)
        return code.merge(arrivals)

    def _fold(self, expr: Expr) -> Value:
        reducer, terms, lanes = expr.reducer, expr.args, expr.lanes
        # A variable of each loop keeps the running totals from being hoisted out of it.
        places = tuple(
            node(Op.LOAD, term.dtype, (lane(lanes), *expr.axes), Buffer("total", (), term.dtype))
            for term in terms
        )
        totals = [self.value(neutral, lanes) for neutral in reducer.identity(terms)]
        with ExitStack() as nest:
            for axis in expr.axes:
                start, stop = constant(0, I64), constant(axis.extent, I64)
                nest.enter_context(self.repeat(axis, start, stop, state=totals))
            for place, total in zip(places, totals):
                self.remember(place, total)
            totals[:] = [self.value(total, lanes) for total in reducer.combine(places, terms)]
        return totals[expr.member]
