"""Expressions as LLVM values. Each is worked out once, for as long as it stays valid."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tunewright.compiler.dtypes import I32, I64, INTEGER_RANGES, DType
from tunewright.compiler.ir import affine
from tunewright.compiler.ir.expr import LAZY, RARE, Buffer, Expr, Op, Var
from tunewright.compiler.ir.lanes import lane_pattern
from tunewright.compiler.llvm import accesses, arithmetic
from tunewright.compiler.llvm.accesses import Place
from tunewright.compiler.llvm.text import Function, Value, constant, constant_vector, type_of

_INDEX_OPS = frozenset({Op.VAR, Op.LANE, Op.AFFINE, Op.FLOORDIV, Op.MOD})
_COMPARISONS = {Op.LT: "icmp slt", Op.LE: "icmp sle", Op.EQ: "icmp eq", Op.NE: "icmp ne"}

_Key = Expr | tuple[Expr, object]  # an expression, or another form of it


class Values:
    """A target says where the buffers are, and may give operations its own instructions."""

    scalar_index: DType = I64  # for indices that are proven to fit 32 bits

    def __init__(self, code: Function) -> None:
        self.code = code
        self.pointers: dict[Buffer, Value] = {}
        self._known: dict[_Key, Value] = {}
        self._readers: dict[Buffer, list[_Key]] = {}

    def pointer(self, buffer: Buffer) -> Value:
        return self.pointers[buffer]

    def alignment(self, buffer: Buffer, offset: Expr) -> int:
        return 0

    def operate(self, expr: Expr, operands: list[Value]) -> Value:
        return arithmetic.operate(self.code, expr, operands)

    def value(self, expr: Expr, lanes: int = 1) -> Value:
        """A scalar is broadcast to `lanes`."""
        if expr.lanes < lanes:
            spread = self._known.get((expr, lanes))
            return spread or self._keep(
                (expr, lanes), expr, self.code.splat(self.value(expr), lanes)
            )
        return self._known.get(expr) or self._keep(expr, expr, self._work_out(expr))

    def index(self, expr: Expr, dtype: DType, lanes: int = 1) -> Value:
        """An int64 expression worked out in `dtype`, which gives its low bits."""
        if expr.op is Op.CONST:
            return constant(expr.attr, dtype, max(lanes, 1))
        key = (expr, (dtype, max(lanes, expr.lanes)))
        if found := self._known.get(key):
            return found
        if expr.lanes < lanes:
            return self._keep(key, expr, self.code.splat(self.index(expr, dtype), lanes))
        return self._keep(key, expr, self._work_out_index(expr, dtype))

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
        moving, fixed = affine.partition(base, lambda _: True)
        if not (pointer := self._known.get((moving, self.pointer(buffer)))):
            pointer = self.pointer(buffer)
            if moving.op is not Op.CONST:
                distance = self.index(moving, self.index_dtype(moving))
                pointer = self._keep(
                    (moving, pointer), moving, accesses.advance(code, pointer, element, distance)
                )
        pointer = accesses.advance(code, pointer, element, fixed.attr + (steps[0] if steps else 0))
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
    def scope(self) -> Iterator[None]:
        """Code that may not run, so that nothing worked out in it can be used after it."""
        known, readers = self._known, self._readers
        self._known, self._readers = dict(known), {b: list(keys) for b, keys in readers.items()}
        yield
        self._known, self._readers = known, readers

    def _keep(self, key: _Key, expr: Expr, value: Value) -> Value:
        self._known[key] = value
        for buffer in expr.buffers:
            self._readers.setdefault(buffer, []).append(key)
        return value

    def _work_out(self, expr: Expr) -> Value:
        code, op, args = self.code, expr.op, expr.args
        if op is Op.LOAD:
            return accesses.load(code, self.place(expr.attr, args[0], expr.lanes))
        if op is Op.CONST:
            return constant(expr.attr, expr.dtype)
        if op in _INDEX_OPS:
            return self._work_out_index(expr, I64)
        if op is Op.MASKED_LOAD:
            place = self.place(expr.attr, args[0], expr.lanes)
            return accesses.load(code, place, self.value(args[1], expr.lanes))
        if op is Op.SHUFFLE:
            width = max(arg.lanes for arg in args)
            return code.shuffle([self.value(arg, width) for arg in args], expr.attr)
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
            last, factor = max(terms.items(), key=lambda term: (term[0].lanes, term[0].serial))
            del terms[last]
            rest = affine.linear(terms.items())
            if offset:
                rest, value = affine.plus(expr, -offset), constant(offset, dtype, lanes)
            else:
                value = code.binary("mul", self.index(last, dtype), constant(factor, dtype, lanes))
            return code.binary("add", self.index(rest, dtype, lanes), value)
        if expr.op in (Op.FLOORDIV, Op.MOD):
            narrow = self.index_dtype(expr.args[0]) if expr.attr < INTEGER_RANGES[I32][1] else I64
            value = arithmetic.divide_index(code, expr, self.index(expr.args[0], narrow), narrow)
            return arithmetic.convert(code, value, narrow, dtype, lanes)
        assert expr.op is not Op.VAR or expr in self._known, f"{expr} is not bound"
        return arithmetic.convert(code, self.value(expr), I64, dtype, lanes)

    def _select(self, expr: Expr) -> Value:
        code, (condition, then, otherwise) = self.code, expr.args
        test, lanes = self.value(condition), expr.lanes
        if expr.attr != RARE and (expr.attr != LAZY or condition.lanes > 1 or expr.is_safe):
            return code.select(test, self.value(then, lanes), self.value(otherwise, lanes))
        taken, skipped, done = (code.fresh(stem) for stem in ("then", "else", "merge"))
        some = test
        if condition.lanes > 1:
            some = code.call("i1", f"llvm.vector.reduce.or.v{condition.lanes}i1", test)
        if expr.attr == RARE:
            self.value(otherwise, lanes)
        code.fork(some, taken, skipped, is_rare=expr.attr == RARE)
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
        """A sum, the only kind that templates need."""
        (term,) = expr.args
        total = [constant(0, expr.dtype, expr.lanes)]
        with self.scope(), ExitStack() as nest:
            for axis in expr.attr.axes:
                ends = (constant(0, I64), constant(axis.extent, I64))
                self.bind(axis, nest.enter_context(self.code.loop(*ends, total)))
            total[0] = self.code.binary("fadd", total[0], self.value(term, expr.lanes))
        return total[0]
